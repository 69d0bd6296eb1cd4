"""What happens to a run while a worker holds its task is kept back until that task ends."""

import asyncio

import pytest

from tests.harness import eventually
from tests.workflows.commands import (
    activity,
    cancel_activity,
    cancel_timer,
    child,
    complete,
    confirm_cancel,
    continue_as_new,
    fail,
    marker,
    timer,
)
from tests.workflows.wire import SOON, TASK, attributes, cause, decode, name, new_id, refused


async def hold_task(run):
    await run.signal("wake")
    return await run.wire.poll()


async def names_after(run, task):
    return (await run.names())[task.started_event_id :]


async def test_buffered_events_follow_the_commands_in_order_of_arrival(wire):
    run = await wire.start()
    task = await wire.poll()

    await run.signal("first")
    await run.cancel()
    await run.signal("second")
    assert await names_after(run, task) == []
    await wire.respond(task, timer())

    assert await names_after(run, task) == [
        "WorkflowTaskCompleted",
        "TimerStarted",
        "WorkflowExecutionSignaled",
        "WorkflowExecutionCancelRequested",
        "WorkflowExecutionSignaled",
        "WorkflowTaskScheduled",
    ]
    signals = await run.all("WorkflowExecutionSignaled")
    assert [signal.signal_name for signal in signals] == ["first", "second"]
    assert [event.event_id for event in await run.events()] == list(range(1, 10))


async def test_buffered_activity_results_point_at_their_own_starts(wire):
    run = await wire.begin(activity(wire, "a"), activity(wire, "b"))
    task = await hold_task(run)

    for _ in "ab":
        work = await wire.poll_activity()
        await wire.complete_activity(work, work.activity_id)
    await wire.respond(task, marker())

    events = {event.event_id: event for event in await run.events()}
    results = await run.all("ActivityTaskCompleted")
    assert len(results) == 2
    for result in results:
        started = events[result.started_event_id]
        assert name(started) == "ActivityTaskStarted"
        assert attributes(started).scheduled_event_id == result.scheduled_event_id
        assert [attributes(events[result.scheduled_event_id]).activity_id] == decode(result.result)


@pytest.mark.parametrize("closing", [complete(), fail(), confirm_cancel(), continue_as_new()])
async def test_run_cannot_close_over_a_signal_that_it_has_not_seen(wire, closing):
    run = await wire.start()
    task = await wire.poll()
    await run.signal()

    with refused("INVALID_ARGUMENT", "UnhandledCommand"):
        await wire.respond(task, timer(), closing)

    assert await names_after(run, task) == [
        "WorkflowTaskFailed",
        "WorkflowExecutionSignaled",
        "WorkflowTaskScheduled",
    ]
    assert cause(await run.wait("WorkflowTaskFailed")) == "UNHANDLED_COMMAND"
    assert (await wire.step(closing)).attempt == 1
    assert await run.status() != "RUNNING"


async def test_failed_task_releases_its_buffer(wire):
    run = await wire.start()
    task = await wire.poll()
    await run.signal()

    await wire.fail_task(task)

    assert await names_after(run, task) == [
        "WorkflowTaskFailed",
        "WorkflowExecutionSignaled",
        "WorkflowTaskScheduled",
    ]


async def test_terminating_keeps_a_buffered_signal(wire):
    run = await wire.start()
    task = await wire.poll()
    await run.signal()

    await run.terminate()

    assert await names_after(run, task) == [
        "WorkflowTaskFailed",
        "WorkflowExecutionSignaled",
        "WorkflowExecutionTerminated",
    ]
    assert cause(await run.wait("WorkflowTaskFailed")) == "FORCE_CLOSE_COMMAND"
    with refused("NOT_FOUND"):
        await wire.respond(task, complete())


async def test_cancelling_a_timer_removes_its_buffered_firing(wire):
    run = await wire.start()
    reply = await wire.respond(
        await wire.poll(),
        timer(SOON),
        force_create_new_workflow_task=True,
        return_new_workflow_task=True,
    )
    # A buffered firing cannot be seen, so wait for a later timer of another run.
    witness = await wire.other_queue().begin(timer(2 * SOON))
    await witness.wait("TimerFired")

    await wire.respond(reply.workflow_task, cancel_timer())

    assert (await names_after(run, reply.workflow_task))[:2] == [TASK[2], "TimerCanceled"]
    assert (await run.wait("TimerCanceled")).started_event_id == 5
    assert await run.all("TimerFired") == []


async def test_cancelling_an_activity_whose_result_is_buffered_keeps_the_result(wire):
    run = await wire.begin(activity(wire))
    task = await hold_task(run)
    await wire.complete_activity(await wire.poll_activity())

    await wire.respond(task, cancel_activity(5))

    assert await names_after(run, task) == [
        "WorkflowTaskCompleted",
        "ActivityTaskCancelRequested",
        "ActivityTaskStarted",
        "ActivityTaskCompleted",
        "WorkflowTaskScheduled",
    ]


@pytest.mark.parametrize("ends_while_buffered", [True, False])
async def test_child_result_points_at_a_start_that_was_buffered(wire, ends_while_buffered):
    shipment = wire.other_queue().run(new_id())
    run = await wire.start()
    reply = await wire.respond(
        await wire.poll(),
        child(shipment),
        force_create_new_workflow_task=True,
        return_new_workflow_task=True,
    )
    child_task = await shipment.wire.poll()

    async def has_no_children():
        return not (await run.describe()).pending_children

    if ends_while_buffered:
        await shipment.wire.respond(child_task, complete())
        await eventually(has_no_children)
        await wire.respond(reply.workflow_task, marker())
    else:
        await wire.respond(reply.workflow_task, marker())
        await shipment.wire.respond(child_task, complete())

    completed = await run.wait("ChildWorkflowExecutionCompleted")
    assert (await run.names())[completed.started_event_id - 1] == "ChildWorkflowExecutionStarted"


async def test_flood_of_signals_during_one_task_loses_none(wire):
    run = await wire.start()
    await wire.poll()
    sent = [str(number) for number in range(120)]

    for signal_name in sent:
        await run.signal(signal_name)
    await run.terminate()

    assert [signal.signal_name for signal in await run.all("WorkflowExecutionSignaled")] == sent


@pytest.mark.perdure_only
async def test_stream_of_signals_cannot_keep_a_run_from_continuing_as_new(wire):
    first = await wire.start()
    task = await wire.poll()
    await first.signal("in time")
    with refused("INVALID_ARGUMENT", "UnhandledCommand"):
        await wire.respond(task, continue_as_new())
    task = await wire.poll()

    late = asyncio.create_task(first.current.signal("late"))
    await first.describe()
    await wire.respond(task, continue_as_new())
    await late

    assert (await (await first.successor()).wait("WorkflowExecutionSignaled")).signal_name == "late"
