"""The standard library's tools, inside workflows."""

import asyncio
from datetime import timedelta

import pytest

import perdure
from tests.sdk.conftest import MOMENT, events, reaches


@perdure.activity
async def echo(text: str) -> str:
    return text


@perdure.activity
async def hang() -> None:
    await asyncio.Event().wait()


async def test_sleep_is_a_durable_timer_and_moves_the_clock(app):
    @perdure.workflow
    async def nap() -> timedelta:
        began = perdure.now()
        await asyncio.sleep(0)
        await asyncio.sleep(0.02)
        await perdure.sleep(MOMENT)
        await perdure.sleep(perdure.now() + MOMENT)
        await perdure.sleep(began)
        return perdure.now() - began

    await app.work(nap)
    run = await app.start(nap)
    assert await run.result() >= 3 * MOMENT
    assert (await events(run)).count("timer_fired") == 3


async def test_timeouts_cancel_what_they_guard_and_their_own_timers(app):
    @perdure.workflow
    async def guarded() -> list[str]:
        outcomes = [await asyncio.wait_for(echo("in time"), 3600)]
        try:
            await asyncio.wait_for(hang(), 0.05)
        except TimeoutError:
            outcomes.append("wait_for")
        try:
            async with asyncio.timeout(0.02):
                await asyncio.sleep(3600)
        except TimeoutError:
            outcomes.append("timeout")
        return outcomes

    await app.work(guarded, echo, hang)
    run = await app.start(guarded)
    assert await run.result() == ["in time", "wait_for", "timeout"]
    history = await events(run)
    assert (history.count("timer_canceled"), history.count("activity_task_canceled")) == (2, 1)


async def test_a_task_group_cancels_the_rest_when_one_fails(app):
    @perdure.workflow
    async def group() -> list[str]:
        log = []

        async def sleeper(name):
            try:
                await asyncio.sleep(3600)
            finally:
                log.append(await echo(name))

        async def fail():
            raise ValueError(await echo("boom"))

        try:
            async with asyncio.TaskGroup() as tasks:
                for name in "abcdef":
                    tasks.create_task(sleeper(name))
                tasks.create_task(fail())
        except* ValueError as errors:
            log.append(str(errors.exceptions[0]))
        return log

    await app.work(group, echo)
    *cleaned, error = await app.run(group)
    assert (sorted(cleaned), error) == (list("abcdef"), "boom")


async def test_locks_events_and_queues_coordinate_tasks(app):
    @perdure.workflow
    async def coordinated() -> list[str]:
        lock, go, log = asyncio.Lock(), asyncio.Event(), asyncio.Queue()

        async def member(name):
            await go.wait()
            async with lock:
                log.put_nowait(f"{name} in")
                log.put_nowait(f"{await echo(name)} out")

        members = asyncio.gather(member("a"), member("b"))
        await asyncio.sleep(0.01)
        go.set()
        await members
        return [await log.get() for _ in range(4)]

    await app.work(coordinated, echo)
    assert await app.run(coordinated) == ["a in", "a out", "b in", "b out"]


async def test_wait_and_as_completed_keep_one_order_in_every_replay(app):
    @perdure.workflow
    async def unordered() -> list[str]:
        done, _ = await asyncio.wait([asyncio.create_task(echo(text)) for text in "abcdefgh"])
        order = await echo("".join(task.result() for task in done))
        again = "".join([await each for each in asyncio.as_completed(done)])
        return [order, await echo(again), await echo("end")]

    await app.work(unordered, echo)
    order, again, _ = await app.run(unordered)
    assert sorted(order) == sorted(again) == list("abcdefgh")


async def test_as_completed_refuses_gathers_only_if_they_have_already_ended(app):
    @perdure.workflow
    async def collect(is_late: bool) -> list[list[str]]:
        gathers = [asyncio.gather(echo(text)) for text in "ab"]
        if is_late:
            await asyncio.gather(*gathers)
        return sorted([await each for each in asyncio.as_completed(gathers)])

    await app.work(collect, echo)
    assert await app.run(collect, False) == [["a"], ["b"]]
    with pytest.raises(perdure.WorkflowFailed, match="as_completed would order a gather"):
        await app.run(collect, True)


@pytest.mark.parametrize("tool", ["as_completed", "wait"])
@pytest.mark.filterwarnings("ignore:coroutine .* was never awaited")
async def test_what_would_be_ordered_by_address_is_refused(local, tool):
    @perdure.workflow
    async def shuffled() -> None:
        if tool == "wait":
            await asyncio.wait([asyncio.gather(echo("a")), asyncio.gather(echo("b"))])
        else:
            for each in asyncio.as_completed([echo("a"), echo("b")]):
                await each

    await local.work(shuffled, echo)
    with pytest.raises(perdure.WorkflowFailed, match=f"NotDurable: asyncio.{tool}"):
        await local.run(shuffled)


async def test_leaving_memory_runs_no_activity_from_finally_blocks(app):
    undone = []

    @perdure.activity
    def undo(what: str) -> None:
        undone.append(what)

    async def generate():
        try:
            yield
        finally:
            await undo("generator")

    @perdure.workflow
    async def parked() -> None:
        generator = generate()
        await anext(generator)
        try:
            await echo("first")
            await perdure.wait_for_signal("go")
        finally:
            await undo("function")
            await generator.aclose()

    worker = await app.work(parked, echo, undo)
    run = await app.start(parked)
    await reaches(run, "workflow_task_completed", 2)
    await worker.stop()
    assert undone == []
    await app.work(parked, echo, undo)
    await run.signal("go")
    await run.result()
    assert undone == ["function", "generator"]


async def test_continue_as_new_gets_out_of_nested_task_groups(local):
    @perdure.workflow
    async def nested(depth: int) -> str:
        async def descend(left):
            if not left:
                perdure.continue_as_new(nested, 0)
            async with asyncio.TaskGroup() as group:
                group.create_task(descend(left - 1))

        if depth:
            await descend(depth)
        return "continued"

    await local.work(nested)
    assert await local.run(nested, 3) == "continued"
