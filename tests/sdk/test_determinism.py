"""Generated workflows: whatever a run decided as it happened, its replay decides again."""

import asyncio
import logging
from contextlib import asynccontextmanager, suppress
from datetime import timedelta

from hypothesis import given, settings
from hypothesis import strategies as st

import perdure
from perdure.testing import environment, replay

SIGNALS = ["a", "b"]
MINUTES = st.integers(1, 4)

programs = st.recursive(
    st.one_of(
        st.tuples(st.just("activity"), st.sampled_from(["quick", "slow", "failing"])),
        st.tuples(st.just("timer"), MINUTES),
        st.tuples(st.just("signal"), st.sampled_from(SIGNALS), MINUTES),
        st.tuples(st.just("child"), MINUTES),
        st.tuples(st.just("draw")),
    ),
    lambda part: st.one_of(
        st.tuples(
            st.sampled_from(["sequence", "gather", "race", "group", "as_completed", "locked"]),
            st.lists(part, min_size=2, max_size=4),
        ),
        st.tuples(st.sampled_from(["timeout", "wait_for"]), MINUTES, part),
        st.tuples(st.just("finally"), part, part),
    ),
    max_leaves=10,
)
interventions = st.lists(
    st.tuples(st.integers(0, 2), st.sampled_from([*SIGNALS, "update", "rejected", "cancel"])),
    max_size=5,
)


@perdure.activity(retry=perdure.Retry(attempts=1))
async def act(manner: str, path: str) -> str:
    if manner == "failing":
        raise ValueError(path)
    await asyncio.sleep(0.003 if manner == "slow" else 0)
    return path


@perdure.workflow
async def child(minutes: int) -> None:
    await asyncio.sleep(60 * minutes)


async def perform(node, path, trace):
    """Run one node of a program, and note how and when it ended."""
    outcome = None
    try:
        outcome = await interpret(node, path, trace)
    except BaseException as error:
        outcome = type(error).__name__
        raise
    finally:
        trace.append((path, outcome, perdure.now()))


async def interpret(node, path, trace):
    def part(index, inner):
        return perform(inner, f"{path}.{index}", trace)

    def tasks(nodes, create=asyncio.create_task):
        return [create(part(index, each), name=str(index)) for index, each in enumerate(nodes)]

    match node:
        case "activity", manner:
            # The trace's length shows the order of all earlier decisions in the history too.
            return await act(manner, f"{path} after {len(trace)}")
        case "timer", minutes:
            await asyncio.sleep(60 * minutes)
        case "signal", name, minutes:
            return await perdure.wait_for_signal(name, int, timeout=timedelta(minutes=minutes))
        case "child", minutes:
            await child(minutes)
        case ["draw"]:
            return perdure.random().random(), perdure.uuid()
        case "sequence", nodes:
            for index, each in enumerate(nodes):
                with suppress(perdure.ActivityFailed, TimeoutError):
                    await part(index, each)
        case "gather", nodes:
            await asyncio.gather(*tasks(nodes), return_exceptions=True)
        case "race", nodes:
            done, pending = await asyncio.wait(tasks(nodes), return_when=asyncio.FIRST_COMPLETED)
            for task in pending:
                task.cancel()
            await asyncio.gather(*done, *pending, return_exceptions=True)
            return [task.get_name() for task in done]
        case "group", nodes:
            async with asyncio.TaskGroup() as group:
                tasks(nodes, group.create_task)
        case "as_completed", nodes:
            for each in asyncio.as_completed(tasks(nodes)):
                with suppress(Exception):
                    await each
        case "locked", nodes:
            lock = asyncio.Lock()

            async def alone(index, inner):
                async with lock:
                    await part(index, inner)

            await asyncio.gather(*(alone(*each) for each in enumerate(nodes)))
        case "timeout", minutes, inner:
            async with asyncio.timeout(60 * minutes):
                await part(0, inner)
        case "wait_for", minutes, inner:
            await asyncio.wait_for(part(0, inner), 60 * minutes)
        case "finally", body, cleanup:
            try:
                await part(0, body)
            finally:
                await part(1, cleanup)
    return None


def workflow_of(program, endings):
    @perdure.workflow
    async def generated() -> None:
        trace = []
        perdure.on_update("update", lambda: perform(("activity", "quick"), "update", trace))
        perdure.on_update("rejected", trace.clear, validator=lambda: 1 / 0)
        perdure.on_query("trace", lambda: len(trace))
        try:
            await perform(program, "root", trace)
        finally:
            endings.append(list(trace))

    return generated


@asynccontextmanager
async def failing_on_mismatch():
    """A run that meets a mismatch would wait for a fix for ever."""

    def alarm(record):
        if "waiting for a fix" in record.getMessage():
            task.cancel(record.getMessage())
        return True

    task, log = asyncio.current_task(), logging.getLogger("perdure.worker")
    log.addFilter(alarm)
    try:
        yield
    except asyncio.CancelledError as error:
        raise AssertionError(error) from None
    finally:
        log.removeFilter(alarm)


async def run_and_replay(program, script, cached):
    live, replayed = [], []
    async with environment() as env, failing_on_mismatch():
        workflow = workflow_of(program, live)
        await env.work("q", [workflow, child, act], max_cached_runs=cached)
        run = await env.client.start(workflow, queue="q")
        for number, (minutes, action) in enumerate(script):
            if minutes:
                await env.skip(timedelta(minutes=minutes))
            with suppress(perdure.NotFound, perdure.UpdateFailed):
                if action in SIGNALS:
                    await run.signal(action, number)
                else:
                    await (run.cancel() if action == "cancel" else run.update(action))
        with suppress(perdure.WorkflowFailed):
            await run.result()
        # Being evicted unwinds a run too, so only the last ending is the real one.
        ending, history = live[-1], await run.history()
    replay(history, [workflow_of(program, replayed)])
    assert replayed == [ending]


@settings(max_examples=80, derandomize=True, deadline=None, database=None)
@given(programs, interventions, st.sampled_from([1000, 1000, 0]))
def test_replay_makes_the_same_decisions(program, script, cached):
    asyncio.run(run_and_replay(program, script, cached))
