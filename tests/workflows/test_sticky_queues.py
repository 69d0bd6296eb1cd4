"""A worker that has a run in its cache gets only the new events, and is never waited for long."""

import asyncio

import pytest

from tests.workflows.wire import NEVER, SOON, attributes


@pytest.fixture
def sticky(queue):
    return {"name": f"sticky-{queue}", "kind": "TASK_QUEUE_KIND_STICKY", "normal_name": queue}


async def stuck_run(wire, sticky, timeout=NEVER):
    """An idle run whose worker has it cached, and has just polled for it."""
    run = await wire.start()
    stick = {"worker_task_queue": sticky, "schedule_to_start_timeout": timeout}
    await wire.step(sticky_attributes=stick | {"schedule_to_start_timeout": NEVER})
    poll = asyncio.create_task(wire.poll(task_queue=sticky))
    # A poll that is waiting cannot be observed, and a sticky queue with none is passed over.
    await asyncio.sleep(0.3)
    await run.signal()
    task = await poll
    await wire.respond(task, sticky_attributes=stick)
    return run, task


async def test_sticky_task_has_only_the_new_events(wire, sticky):
    _, task = await stuck_run(wire, sticky)

    assert [event.event_id for event in task.history.events] == [4, 5, 6, 7]
    assert task.previous_started_event_id == 3
    assert task.workflow_execution_task_queue.name == wire.queue
    assert attributes(task.history.events[2]).task_queue.name == sticky["name"]


async def test_sticky_task_that_is_not_taken_goes_to_the_normal_queue_in_full(wire, sticky):
    run, _ = await stuck_run(wire, sticky, timeout=SOON)

    await run.signal()
    task = await wire.poll()

    assert task.attempt == 1
    assert list(task.history.events) == await run.events()


async def test_worker_that_never_polls_its_sticky_queue_is_not_waited_for(wire, sticky):
    run = await wire.start()
    await wire.step(
        sticky_attributes={"worker_task_queue": sticky, "schedule_to_start_timeout": NEVER}
    )

    await run.signal()

    assert list((await wire.poll()).history.events) == await run.events()


async def test_worker_that_shut_down_is_not_waited_for(wire, sticky):
    run, _ = await stuck_run(wire, sticky)

    await wire.call("ShutdownWorker", sticky_task_queue=sticky["name"])
    await run.signal()

    assert list((await wire.poll()).history.events) == await run.events()
    assert await run.all("WorkflowTaskTimedOut") == []


@pytest.mark.perdure_only
async def test_shutdown_hands_back_a_sticky_task_that_was_waiting(wire, sticky):
    run, _ = await stuck_run(wire, sticky)
    await run.signal()

    await wire.call("ShutdownWorker", sticky_task_queue=sticky["name"])

    assert list((await wire.poll()).history.events) == await run.events()


async def test_failed_sticky_task_is_retried_on_the_normal_queue(wire, sticky):
    run, _ = await stuck_run(wire, sticky)
    await run.signal()

    await wire.fail_task(await wire.poll(task_queue=sticky))

    assert (await wire.poll()).history.events[0].event_id == 1


async def test_answer_without_sticky_attributes_ends_stickiness(wire, sticky):
    run, _ = await stuck_run(wire, sticky)
    await run.signal()
    await wire.respond(await wire.poll(task_queue=sticky))

    await run.signal()

    assert list((await wire.poll()).history.events) == await run.events()


async def test_worker_can_say_that_it_evicted_a_run(wire, sticky):
    run, _ = await stuck_run(wire, sticky)

    await wire.call("ResetStickyTaskQueue", execution=run.execution)
    await run.signal()

    assert list((await wire.poll()).history.events) == await run.events()
