"""Activities: dispatch, results, retries, heartbeats and cancellation."""

from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import PendingActivityState, RetryState

from tests.workflows.commands import activity, cancel_activity, complete
from tests.workflows.wire import (
    NEVER,
    OPENING,
    SOON,
    TASK,
    decode,
    encode,
    failure,
    memo,
    refused,
    retries,
)


async def pending(run):
    (only,) = (await run.describe()).pending_activities
    return only


async def test_activity_runs_and_its_result_wakes_the_workflow(wire):
    elsewhere = wire.other_queue()
    run = await wire.begin(activity(elsewhere, input=encode(42), header=memo(trace="abc")))

    task = await elsewhere.poll_activity(identity="cashier")
    assert await run.names() == [*OPENING, "ActivityTaskScheduled"]
    await wire.complete_activity(task, "paid")

    assert (task.activity_id, task.activity_type.name, task.attempt) == ("a", "Charge", 1)
    assert (decode(task.input), list(task.header.fields)) == ([42], ["trace"])
    assert (task.workflow_namespace, task.workflow_type.name) == ("default", "Order")
    assert task.workflow_execution.run_id == run.run_id
    assert (await run.names())[5:] == ["ActivityTaskStarted", "ActivityTaskCompleted", TASK[0]]
    started = await run.wait("ActivityTaskStarted")
    assert (started.scheduled_event_id, started.identity, started.attempt) == (5, "cashier", 1)
    completed = await run.wait("ActivityTaskCompleted")
    assert (completed.scheduled_event_id, completed.started_event_id) == (5, 6)
    assert decode(completed.result) == ["paid"]


async def test_retry_policy_has_defaults(wire):
    await wire.begin(activity(wire))

    policy = (await wire.poll_activity()).retry_policy

    assert (policy.initial_interval.seconds, policy.maximum_interval.seconds) == (1, 100)
    assert (policy.backoff_coefficient, policy.maximum_attempts) == (2, 0)


async def test_second_answer_changes_nothing(wire):
    run = await wire.begin(activity(wire))
    task = await wire.poll_activity()
    await wire.complete_activity(task, "first")
    # The ID is free again, and the old token must not reach its new holder.
    await wire.step(activity(wire))
    await wire.poll_activity()
    before = await run.events()

    for answer in [wire.complete_activity, wire.fail_activity, wire.heartbeat]:
        with refused("NOT_FOUND"):
            await answer(task)

    assert await run.events() == before


async def test_retries_leave_only_the_last_attempt_in_history(wire):
    run = await wire.begin(activity(wire, retry_policy=retries()))
    first = await wire.poll_activity()
    await wire.fail_activity(first, failure("first"))
    await wire.fail_activity(await wire.poll_activity(), failure("second"))
    third = await wire.poll_activity()

    with refused("NOT_FOUND"):
        await wire.complete_activity(first)
    await wire.complete_activity(third)

    assert third.scheduled_time == first.scheduled_time
    assert third.current_attempt_scheduled_time.ToDatetime() > first.started_time.ToDatetime()
    assert (await run.names())[5:] == ["ActivityTaskStarted", "ActivityTaskCompleted", TASK[0]]
    started = await run.wait("ActivityTaskStarted")
    assert (started.attempt, started.last_failure.message) == (3, "second")


@pytest.mark.parametrize(
    ("policy", "error", "state"),
    [
        ({"maximum_attempts": 1}, {}, "MAXIMUM_ATTEMPTS_REACHED"),
        ({}, {"non_retryable": True}, "NON_RETRYABLE_FAILURE"),
        (
            {"non_retryable_error_types": ["Declined"]},
            {"type": "Declined"},
            "NON_RETRYABLE_FAILURE",
        ),
        ({"initial_interval": 3 * NEVER}, {}, "TIMEOUT"),
    ],
)
async def test_failure_says_why_it_is_final(wire, policy, error, state):
    run = await wire.begin(activity(wire, retry_policy=policy, schedule_to_close_timeout=NEVER))

    await wire.fail_activity(await wire.poll_activity(), failure("no funds", **error))

    (failed,) = await run.all("ActivityTaskFailed")
    assert failed.retry_state == RetryState.Value(f"RETRY_STATE_{state}")
    assert (failed.failure.message, failed.started_event_id) == ("no funds", 6)


@pytest.mark.parametrize(
    ("policy", "expected"),
    [
        ({"backoff_coefficient": 100_000, "maximum_interval": NEVER}, timedelta(seconds=2000)),
        ({"backoff_coefficient": 1e300, "maximum_interval": NEVER}, NEVER),
    ],
)
async def test_backoff_grows_up_to_its_maximum(wire, policy, expected):
    run = await wire.begin(activity(wire, retry_policy=retries(**policy)))

    await wire.fail_activity(await wire.poll_activity())
    await wire.fail_activity(await wire.poll_activity())

    waiting = await pending(run)
    due = waiting.next_attempt_schedule_time.ToDatetime()
    backoff = due - waiting.last_attempt_complete_time.ToDatetime()
    assert abs(backoff - expected) < timedelta(seconds=5)


async def test_failure_can_choose_the_next_delay(wire):
    await wire.begin(activity(wire, retry_policy={"initial_interval": NEVER}))
    first = await wire.poll_activity()

    await wire.fail_activity(first, failure(next_retry_delay=SOON))

    second = await wire.poll_activity()
    assert second.started_time.ToDatetime() - first.started_time.ToDatetime() >= SOON


async def test_heartbeat_details_reach_the_next_attempt(wire):
    await wire.begin(activity(wire, retry_policy=retries()))
    first = await wire.poll_activity()
    await wire.heartbeat(first, 1)
    await wire.heartbeat(first, 2)
    await wire.fail_activity(first)

    second = await wire.poll_activity()
    await wire.fail_activity(second, last_heartbeat_details=encode(3))
    third = await wire.poll_activity()

    assert [decode(task.heartbeat_details) for task in (first, second, third)] == [[], [2], [3]]


async def test_describe_follows_an_activity_through_its_states(wire):
    policy = {"initial_interval": NEVER, "maximum_attempts": 5}
    run = await wire.begin(activity(wire, retry_policy=policy))

    scheduled = await pending(run)
    task = await wire.poll_activity(identity="cashier")
    await wire.heartbeat(task, "half")
    started = await pending(run)
    await wire.fail_activity(task, failure("busy"))
    backing_off = await pending(run)

    assert [
        PendingActivityState.Name(each.state) for each in (scheduled, started, backing_off)
    ] == [
        "PENDING_ACTIVITY_STATE_SCHEDULED",
        "PENDING_ACTIVITY_STATE_STARTED",
        "PENDING_ACTIVITY_STATE_SCHEDULED",
    ]
    assert (scheduled.activity_id, scheduled.activity_type.name) == ("a", "Charge")
    assert (scheduled.attempt, scheduled.maximum_attempts) == (1, 5)
    assert (decode(started.heartbeat_details), started.last_worker_identity) == (
        ["half"],
        "cashier",
    )
    assert started.last_started_time == task.started_time
    assert started.HasField("last_heartbeat_time")
    assert (backing_off.attempt, backing_off.last_failure.message) == (2, "busy")


async def test_activity_that_has_not_started_is_cancelled_at_once(wire):
    run = await wire.begin(activity(wire))
    await run.signal()

    await wire.step(cancel_activity(5), activity(wire, "next"))

    assert (await run.names())[9:] == [
        "ActivityTaskCancelRequested",
        "ActivityTaskScheduled",
        "ActivityTaskCanceled",
        "WorkflowTaskScheduled",
    ]
    cancelled = await run.wait("ActivityTaskCanceled")
    assert (cancelled.scheduled_event_id, cancelled.latest_cancel_requested_event_id) == (5, 10)
    assert (await wire.poll_activity()).activity_id == "next"


async def test_activity_between_attempts_is_cancelled_at_once(wire):
    run = await wire.begin(activity(wire, retry_policy={"initial_interval": NEVER}))
    await wire.fail_activity(await wire.poll_activity())
    await run.signal()

    await wire.step(cancel_activity(5))

    assert (await run.names())[9:] == [
        "ActivityTaskCancelRequested",
        "ActivityTaskCanceled",
        TASK[0],
    ]


async def asked_to_cancel(wire):
    run = await wire.begin(activity(wire, retry_policy=retries()))
    task = await wire.poll_activity()
    assert not (await wire.heartbeat(task)).cancel_requested
    await run.signal()
    await wire.step(cancel_activity(5))
    return run, task


async def test_running_activity_learns_of_cancellation_by_heartbeat(wire):
    run, task = await asked_to_cancel(wire)

    assert (await wire.heartbeat(task)).cancel_requested
    assert (
        await pending(run)
    ).state == PendingActivityState.PENDING_ACTIVITY_STATE_CANCEL_REQUESTED
    await wire.call("RespondActivityTaskCanceled", task_token=task.task_token, details=encode("ok"))

    (cancelled,) = await run.all("ActivityTaskCanceled")
    assert (cancelled.latest_cancel_requested_event_id, cancelled.started_event_id) == (10, 11)
    assert decode(cancelled.details) == ["ok"]


async def test_activity_may_finish_in_spite_of_cancellation(wire):
    run, task = await asked_to_cancel(wire)

    await wire.complete_activity(task, "too late to stop")

    assert decode((await run.wait("ActivityTaskCompleted")).result) == ["too late to stop"]


async def test_activity_that_was_asked_to_cancel_is_not_retried(wire):
    run, task = await asked_to_cancel(wire)

    await wire.fail_activity(task)

    failed = await run.wait("ActivityTaskFailed")
    assert failed.retry_state == RetryState.RETRY_STATE_CANCEL_REQUESTED


async def test_activity_cannot_report_a_cancellation_that_nobody_asked_for(wire):
    run = await wire.begin(activity(wire))
    task = await wire.poll_activity()

    with refused("INVALID_ARGUMENT"):
        await wire.call("RespondActivityTaskCanceled", task_token=task.task_token)

    await wire.complete_activity(task)
    assert await run.all("ActivityTaskCanceled") == []


@pytest.mark.parametrize(
    ("outcome", "fields"),
    [
        ("Completed", {"result": encode("done")}),
        ("Failed", {"failure": failure()}),
        ("Canceled", {"details": encode("stopped")}),
    ],
)
@pytest.mark.parametrize("names_the_run", [True, False])
async def test_activity_is_answered_by_id(wire, outcome, fields, names_the_run):
    run, _ = await asked_to_cancel(wire)
    target = {"activity_id": "a", **(run if names_the_run else run.current).execution}

    heartbeat = await wire.call("RecordActivityTaskHeartbeatById", **target)
    await wire.call(f"RespondActivityTask{outcome}ById", **target, **fields)

    assert heartbeat.cancel_requested
    assert (await run.names())[-3:] == ["ActivityTaskStarted", f"ActivityTask{outcome}", TASK[0]]
    with refused("NOT_FOUND"):
        await wire.call(f"RespondActivityTask{outcome}ById", **target, **fields)


async def test_activity_that_no_worker_holds_can_be_completed_by_id(wire):
    run = await wire.begin(activity(wire))

    await wire.call("RespondActivityTaskCompletedById", activity_id="a", **run.execution)

    assert (await run.names())[5:] == ["ActivityTaskStarted", "ActivityTaskCompleted", TASK[0]]


async def test_activities_end_with_their_run(wire):
    run = await wire.begin(activity(wire, "running"))
    task = await wire.poll_activity()
    await run.signal()
    await wire.step(activity(wire, "waiting"))

    await run.terminate()

    for answer in [wire.heartbeat, wire.complete_activity]:
        with refused("NOT_FOUND"):
            await answer(task)
    await wire.begin(activity(wire, "another run's"))
    assert (await wire.poll_activity()).activity_id == "another run's"


async def test_eager_activity_comes_back_in_the_reply(wire):
    run = await wire.start()

    reply = await wire.respond(
        await wire.poll(),
        activity(wire, "eager", input=encode(1), request_eager_execution=True),
        activity(wire, "queued"),
    )

    (task,) = reply.activity_tasks
    assert (task.activity_id, task.attempt, decode(task.input)) == ("eager", 1, [1])
    assert (task.workflow_namespace, task.workflow_execution.run_id) == ("default", run.run_id)
    assert (await wire.poll_activity()).activity_id == "queued"
    await wire.complete_activity(task)
    assert (await run.wait("ActivityTaskCompleted")).scheduled_event_id == 5


async def test_dropped_eager_activity_is_retried_through_the_queue(wire):
    await wire.begin(
        activity(
            wire, request_eager_execution=True, start_to_close_timeout=SOON, retry_policy=retries()
        )
    )

    assert (await wire.poll_activity()).attempt == 2


@pytest.mark.parametrize("undoing", [cancel_activity(5), complete()], ids=["cancel", "close"])
async def test_eager_activity_is_not_handed_out_if_the_same_task_ends_it(wire, undoing):
    await wire.start()

    reply = await wire.respond(
        await wire.poll(), activity(wire, request_eager_execution=True), undoing
    )

    assert not reply.activity_tasks


@pytest.mark.parametrize("eager", [False, True])
async def test_large_input_and_header_reach_every_attempt(wire, eager):
    sent = {"input": encode("x" * 100_000), "header": memo(trace="y" * 5000)}
    await wire.start()
    reply = await wire.respond(
        await wire.poll(),
        activity(wire, retry_policy=retries(), request_eager_execution=eager, **sent),
    )

    first = reply.activity_tasks[0] if eager else await wire.poll_activity()
    await wire.fail_activity(first)
    second = await wire.poll_activity()

    for task in (first, second):
        assert (task.input, dict(task.header.fields)) == (sent["input"], sent["header"]["fields"])
