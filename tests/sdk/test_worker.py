import asyncio
import json
import subprocess
import sys
import threading
from dataclasses import dataclass
from datetime import timedelta
from types import ModuleType

import pytest

import perdure
from tests.harness import eventually
from tests.sdk.conftest import HOUR, events


@perdure.activity(retry=perdure.Retry(attempts=1))
async def work() -> str:
    return "done"


@perdure.workflow
async def job() -> str:
    return await work()


async def test_an_activity_that_finishes_within_the_grace_period_is_kept(app):
    started, release = asyncio.Event(), asyncio.Event()

    async def slow() -> str:
        started.set()
        await release.wait()
        return "by the first worker"

    worker = await app.work(job, work.implemented_by(slow), grace=HOUR)
    run = await app.start(job)
    await started.wait()
    stopping = asyncio.create_task(worker.stop())
    waiting = await app.start(job, delay=timedelta(milliseconds=100))
    await asyncio.sleep(0.2)
    assert not stopping.done()
    assert "workflow_task_started" not in await events(waiting)
    release.set()
    await stopping
    await app.work(job, work)
    assert (await run.result(), await waiting.result()) == ("by the first worker", "done")


async def test_an_unfinished_activity_is_handed_back_even_on_its_last_attempt(app):
    started = asyncio.Event()

    async def endless() -> str:
        perdure.heartbeat("half")
        started.set()
        await asyncio.Event().wait()

    worker = await app.work(job, work.implemented_by(endless))
    run = await app.start(job)
    await started.wait()
    await worker.stop()
    assert (await run.describe()).status == "running"
    await app.work(job, work.implemented_by(lambda: f"from {perdure.last_progress()}"))
    assert await run.result() == "from half"


async def test_a_thread_that_ignores_shutdown_does_not_hold_it_up(local):
    started, release = threading.Event(), threading.Event()

    def deaf() -> str:
        started.set()
        release.wait(60)
        return "too late"

    worker = await local.work(job, work.implemented_by(deaf))
    run = await local.start(job)
    await eventually(started.is_set)
    await worker.stop()
    await local.work(job, work)
    assert await run.result() == "done"
    release.set()


async def test_cancelling_the_block_cuts_the_grace_period_short(local):
    started = asyncio.Event()

    async def endless() -> str:
        started.set()
        await asyncio.Event().wait()

    worker = await local.work(job, work.implemented_by(endless), grace=HOUR)
    run = await local.start(job)
    await started.wait()
    with pytest.raises(TimeoutError):
        await asyncio.wait_for(worker.stop(), 0.05)
    await local.work(job, work)
    assert await run.result() == "done"


async def test_workers_come_and_go_under_load_and_no_step_repeats(app):
    calls = []

    @perdure.activity
    async def step(name: int, number: int) -> None:
        calls.append((name, number))

    @perdure.workflow
    async def steps(name: int) -> None:
        for number in range(5):
            await step(name, number)

    runs = [await app.start(steps, name) for name in range(10)]
    for goal in (10, 20, 30):
        worker = await app.work(steps, step, grace=HOUR)
        await eventually(lambda goal=goal: len(calls) >= goal)
        await worker.stop()
    await app.work(steps, step)
    for run in runs:
        await run.result()
        # The engine may take back a task that it had not sent yet, but no worker fails one.
        assert "WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC" not in await run.history()
        assert "WORKFLOW_WORKER_UNHANDLED_FAILURE" not in await run.history()
        assert "workflow_task_timed_out" not in await events(run)
    assert sorted(calls) == [(name, number) for name in range(10) for number in range(5)]


async def test_the_build_id_is_recorded_and_a_module_stands_for_its_definitions(app):
    await app.work(sys.modules[__name__], build_id="release-7")
    run = await app.start(job)
    await run.result()
    builds = [
        event["workflowTaskCompletedEventAttributes"]["workerVersion"]["buildId"]
        for event in json.loads(await run.history())["events"]
        if "workflowTaskCompletedEventAttributes" in event
    ]
    assert builds == ["release-7"] * 2


async def test_a_module_stands_for_what_it_imports_lazily(app):
    module = ModuleType("shop")
    exec(f"lazy import not_installed\nlazy from {__name__} import job, work", vars(module))
    await app.work(module)
    assert await app.run(job) == "done"


async def test_a_stopped_worker_leaves_no_task_or_thread_behind(local):
    tasks, threads = asyncio.all_tasks(), set(threading.enumerate())
    worker = await local.work(job, work.implemented_by(lambda: "on a thread"))
    await local.run(job)
    await worker.stop()
    await eventually(lambda: asyncio.all_tasks() <= tasks and set(threading.enumerate()) <= threads)


def test_a_worker_that_is_never_stopped_performs_no_compensation_as_python_exits():
    program = """
import asyncio, perdure

@perdure.activity
def refund() -> None:
    print("refunded")

@perdure.workflow
async def order() -> None:
    perdure.on_query("state", lambda: "parked")
    try:
        await perdure.wait_for_signal("never")
    finally:
        await refund()

async def main():
    client = await perdure.connect(":memory:")
    await perdure.Worker(client, "q", [order, refund]).start()
    print(await (await client.start(order, queue="q")).query("state"))

asyncio.run(main())
"""
    output = subprocess.check_output([sys.executable, "-c", program], text=True, timeout=120)
    assert output == "parked\n"


def test_a_loop_that_ends_under_a_worker_neither_hangs_nor_fails_the_workflow(target, queue):
    started = asyncio.Event()

    async def endless() -> str:
        started.set()
        await asyncio.Event().wait()

    async def in_background():
        async with (
            perdure.connect(target) as client,
            perdure.Worker(client, queue, [job, work.implemented_by(endless)]),
        ):
            await (await client.start(job, id=queue, queue=queue)).result()

    async def main():
        task = asyncio.create_task(in_background())
        await started.wait()
        return task

    assert asyncio.run(main()).cancelled()
    with perdure.connect_blocking(target) as client:
        assert "ACTIVITY_TASK_FAILED" not in client.handle(queue).history()


@dataclass
class Yes: ...


@dataclass
class No: ...


async def undecided(answer: Yes | No): ...


async def unknown(thing: Missing): ...  # noqa: F821


async def variadic(*things): ...


@pytest.mark.parametrize(
    ("definitions", "options", "complaint"),
    [
        ([], {}, "no workflow or activity"),
        ([variadic], {}, "needs @perdure.workflow or @perdure.activity"),
        ([job, perdure.workflow(name="job")(variadic)], {}, "workflow 'job' is defined twice"),
        ([perdure.activity(variadic)], {}, r"cannot take \*things"),
        ([perdure.activity(unknown)], {}, "name 'Missing' is not defined"),
        ([perdure.activity(undecided)], {}, "cannot be read from JSON"),
        ([perdure.activity(lambda self: None)], {}, "is a method"),
        ([job], {"max_activities": 0}, "at least 1"),
        ([job], {"grace": 5}, "must be a timedelta"),
        ([job], {"concurrency": 5}, "no option 'concurrency'"),
    ],
    ids=range(10),
)
async def test_a_worker_that_could_not_work_is_refused(local, definitions, options, complaint):
    with pytest.raises(perdure.DefinitionError, match=complaint):
        perdure.Worker(local.client, "q", definitions, **options)


@pytest.mark.parametrize(
    ("declare", "complaint"),
    [
        (lambda: perdure.workflow(len), "must be an `async def`"),
        (lambda: perdure.activity("name"), "options are keywords"),
        (lambda: perdure.activity(timeout=30)(variadic), "must be a timedelta"),
        (lambda: perdure.activity(retries=3)(variadic), "no option 'retries'"),
        (lambda: work.options(retry=3), r"perdure.Retry\(attempts=3\)"),
        (lambda: perdure.Retry(attempts=0), "at least 1"),
        (lambda: perdure.Retry(backoff=0.5), "at least 1"),
        (lambda: perdure.Signal("bare").converter, r"as in Signal\[int\]"),
    ],
    ids=range(8),
)
def test_a_bad_declaration_names_the_cause(declare, complaint):
    with pytest.raises(perdure.DefinitionError, match=complaint):
        declare()


async def test_the_application_may_start_its_tasks_eagerly(target, queue):
    @perdure.workflow
    async def parent() -> str:
        await asyncio.sleep(0.01)
        return await job()

    loop = asyncio.get_running_loop()
    loop.set_task_factory(asyncio.eager_task_factory)
    try:
        async with (
            asyncio.timeout(10),
            perdure.connect(target) as client,
            perdure.Worker(client, queue, [parent, job, work]),
        ):
            run = await client.start(parent, queue=queue)
            assert await run.result() == "done"
    finally:
        loop.set_task_factory(None)
