"""Workflow tasks: leases, failures and their retries."""

import asyncio
from datetime import timedelta

from temporalio.api.enums.v1 import TimeoutType

from tests.workflows.commands import complete, fail, marker, timer
from tests.workflows.wire import (
    OPENING,
    SOON,
    TASK,
    attributes,
    cause,
    decode,
    encode,
    failure,
    names,
    refused,
)

FAILED_ONCE = [*OPENING[:3], "WorkflowTaskFailed"]


async def test_task_carries_the_history_and_where_the_last_one_ended(wire):
    run = await wire.start()
    first = await wire.step(sdk_metadata={"lang_used_flags": [1], "sdk_name": "by-hand"})
    await run.signal()

    second = await wire.poll(identity="second worker")

    assert (first.previous_started_event_id, first.started_event_id, first.attempt) == (0, 3, 1)
    assert (second.previous_started_event_id, second.started_event_id) == (3, 7)
    assert second.workflow_type.name == "Order"
    assert second.workflow_execution_task_queue.name == wire.queue
    assert list(second.history.events) == await run.events()
    started = attributes(second.history.events[-1])
    assert (started.scheduled_event_id, started.identity) == (6, "second worker")
    assert started.history_size_bytes > 0
    completed = await run.wait("WorkflowTaskCompleted")
    assert (completed.scheduled_event_id, completed.started_event_id) == (2, 3)
    assert list(completed.sdk_metadata.lang_used_flags) == [1]


async def test_each_task_goes_to_one_poller(wire):
    polls = [asyncio.create_task(wire.poll()) for _ in range(10)]

    runs = await asyncio.gather(*(wire.start() for _ in polls))

    served = [task.workflow_execution.run_id for task in await asyncio.gather(*polls)]
    assert sorted(served) == sorted(run.run_id for run in runs)


async def test_polls_of_an_empty_queue_end_empty_before_their_deadline(wire):
    await wire.other_queue().start()
    poll = {"task_queue": {"name": wire.queue}, "timeout": timedelta(seconds=3)}

    replies = await asyncio.gather(
        wire.call("PollWorkflowTaskQueue", **poll), wire.call("PollActivityTaskQueue", **poll)
    )

    assert [reply.task_token for reply in replies] == [b"", b""]


async def test_second_answer_to_a_task_changes_nothing(wire):
    run = await wire.start()
    task = await wire.step(timer())
    await run.signal()
    await wire.poll()
    before = await run.events()

    with refused("NOT_FOUND"):
        await wire.respond(task, complete())
    with refused("NOT_FOUND"):
        await wire.fail_task(task)

    assert await run.events() == before


async def test_task_that_is_not_answered_in_time_goes_to_another_worker(wire):
    run = await wire.start(workflow_task_timeout=SOON)
    abandoned = await wire.poll()

    retry = await wire.poll()

    assert retry.attempt == 2
    assert names(retry.history.events) == [*OPENING[:3], "WorkflowTaskTimedOut", *TASK[:2]]
    timed_out = await run.wait("WorkflowTaskTimedOut")
    assert (timed_out.scheduled_event_id, timed_out.started_event_id) == (2, 3)
    assert timed_out.timeout_type == TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE
    with refused("NOT_FOUND"):
        await wire.respond(abandoned, complete())
    assert await run.status() == "RUNNING"


async def test_failed_task_records_why_and_leaves_the_run_open(wire):
    run = await wire.start()

    await wire.fail_task(
        await wire.poll(), cause="WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR"
    )

    failed = await run.wait("WorkflowTaskFailed")
    assert (cause(failed), failed.failure.message) == ("NON_DETERMINISTIC_ERROR", "a bug")
    assert (failed.scheduled_event_id, failed.started_event_id, failed.identity) == (2, 3, "tester")
    assert await run.status() == "RUNNING"
    assert (await run.describe()).pending_workflow_task.attempt == 2


async def test_repeated_failures_leave_one_trace_in_history(wire):
    run = await wire.start()
    await wire.fail_task(await wire.poll())
    second = await wire.poll()
    await wire.fail_task(second)

    third = await wire.poll()

    assert (second.attempt, third.attempt) == (2, 3)
    assert second.started_event_id == third.started_event_id == 6
    assert names(third.history.events) == [*FAILED_ONCE, *TASK[:2]]
    assert (await run.info()).history_length == len(FAILED_ONCE)
    with refused("NOT_FOUND"):
        await wire.respond(second, fail())
    await wire.respond(third, complete())
    events = await run.events()
    assert names(events) == [*FAILED_ONCE, *TASK, "WorkflowExecutionCompleted"]
    assert attributes(events[4]).attempt == 3
    # The workflow's clock is this event's time, so replay must see what the worker saw.
    assert events[5].event_time == third.history.events[5].event_time


async def test_signal_between_retries_reaches_the_next_one(wire):
    run = await wire.start()
    await wire.fail_task(await wire.poll())

    await run.signal()
    task = await wire.step(complete())

    expected = [*FAILED_ONCE, "WorkflowExecutionSignaled", *TASK]
    assert names(task.history.events) == expected[:-1]
    assert await run.names() == [*expected, "WorkflowExecutionCompleted"]


async def test_signal_during_a_retry_follows_its_completion(wire):
    run = await wire.start()
    await wire.fail_task(await wire.poll())
    retry = await wire.poll()

    await run.signal()
    await wire.respond(retry)

    assert await run.names() == [*FAILED_ONCE, *TASK, "WorkflowExecutionSignaled", TASK[0]]


async def test_signal_during_a_retry_survives_its_failure(wire):
    run = await wire.start()
    await wire.fail_task(await wire.poll())
    retry = await wire.poll()

    await run.signal()
    await wire.fail_task(retry)

    task = await wire.poll()
    assert names(task.history.events) == [*FAILED_ONCE, "WorkflowExecutionSignaled", *TASK[:2]]


async def test_terminating_during_a_retry_leaves_no_half_task(wire):
    run = await wire.start()
    await wire.fail_task(await wire.poll())
    await wire.poll()

    await run.terminate()

    assert await run.names() == [*FAILED_ONCE, "WorkflowExecutionTerminated"]


async def test_worker_can_ask_for_a_new_task_to_outlast_the_timeout(wire):
    run = await wire.start()

    reply = await wire.respond(
        await wire.poll(), force_create_new_workflow_task=True, return_new_workflow_task=True
    )

    assert reply.workflow_task.started_event_id == 6
    assert names(reply.workflow_task.history.events)[-3:] == [TASK[2], *TASK[:2]]
    await wire.respond(reply.workflow_task, complete())
    assert await run.names() == [*OPENING, *TASK, "WorkflowExecutionCompleted"]


async def test_completion_returns_the_next_task_only_when_there_is_one(wire):
    run = await wire.start()
    first = await wire.poll()
    await run.signal()

    second = (await wire.respond(first, return_new_workflow_task=True)).workflow_task
    last = await wire.respond(second, return_new_workflow_task=True)

    assert names(second.history.events)[-3:] == ["WorkflowExecutionSignaled", *TASK[:2]]
    assert not last.HasField("workflow_task")


async def test_marker_is_recorded_and_wakes_nothing(wire):
    run = await wire.begin(marker(details={"data": encode(1)}, failure=failure("why")))

    assert await run.names() == [*OPENING, "MarkerRecorded"]
    recorded = await run.wait("MarkerRecorded")
    assert (recorded.marker_name, decode(recorded.details["data"])) == ("note", [1])
    assert (recorded.failure.message, recorded.workflow_task_completed_event_id) == ("why", 4)
