"""The four timeouts of an activity."""

from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import RetryState, TimeoutType

from tests.harness import eventually
from tests.workflows.commands import activity, cancel_activity, timer
from tests.workflows.wire import LATER, NEVER, SOON, decode, failure, name, refused, retries


def timeout_type(error):
    return TimeoutType.Name(error.timeout_failure_info.timeout_type).removeprefix("TIMEOUT_TYPE_")


@pytest.mark.parametrize(
    ("run_s", "asked", "expected"),
    [
        # Schedule-to-close, schedule-to-start, start-to-close, heartbeat.
        (0, (0, 0, 60, 0), (0, 0, 60, 0)),
        (0, (60, 0, 0, 0), (60, 60, 60, 0)),
        (0, (60, 90, 90, 90), (60, 60, 60, 60)),
        (0, (0, 0, 60, 90), (0, 0, 60, 60)),
        (600, (0, 0, 60, 0), (600, 600, 60, 0)),
        (600, (900, 900, 900, 900), (600, 600, 600, 600)),
    ],
)
async def test_timeouts_default_and_cap_one_another(wire, run_s, asked, expected):
    fields = [
        "schedule_to_close_timeout",
        "schedule_to_start_timeout",
        "start_to_close_timeout",
        "heartbeat_timeout",
    ]
    timeouts = {field: {"seconds": value} for field, value in zip(fields, asked, strict=True)}

    run = await wire.begin(activity(wire, **timeouts), workflow_run_timeout={"seconds": run_s})

    scheduled = await run.wait("ActivityTaskScheduled")
    assert tuple(getattr(scheduled, field).seconds for field in fields) == expected


async def test_schedule_to_start_timeout_is_never_retried(wire):
    run = await wire.begin(activity(wire, schedule_to_start_timeout=SOON, retry_policy=retries()))

    timed_out = await run.wait("ActivityTaskTimedOut")

    assert timeout_type(timed_out.failure) == "SCHEDULE_TO_START"
    assert (timed_out.scheduled_event_id, timed_out.started_event_id) == (5, 0)
    assert (await run.names())[5:] == ["ActivityTaskTimedOut", "WorkflowTaskScheduled"]


async def test_start_to_close_timeout_is_retried_until_attempts_run_out(wire):
    run = await wire.begin(
        activity(wire, start_to_close_timeout=SOON, retry_policy=retries(maximum_attempts=2))
    )
    first = await wire.poll_activity()
    await wire.poll_activity()

    with refused("NOT_FOUND"):
        await wire.complete_activity(first)
    timed_out = await run.wait("ActivityTaskTimedOut")

    assert timeout_type(timed_out.failure) == "START_TO_CLOSE"
    assert timed_out.retry_state == RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED
    started = await run.wait("ActivityTaskStarted")
    assert (started.attempt, timeout_type(started.last_failure)) == (2, "START_TO_CLOSE")


async def test_policy_can_rule_out_retrying_a_timeout(wire):
    policy = retries(non_retryable_error_types=["TemporalTimeout:StartToClose"])
    run = await wire.begin(activity(wire, start_to_close_timeout=SOON, retry_policy=policy))

    await wire.poll_activity()

    timed_out = await run.wait("ActivityTaskTimedOut")
    assert timeout_type(timed_out.failure) == "START_TO_CLOSE"


async def test_schedule_to_close_timeout_spans_attempts_and_keeps_the_last_failure(wire):
    run = await wire.start()
    reply = await wire.respond(
        await wire.poll(),
        activity(
            wire,
            schedule_to_close_timeout=LATER,
            retry_policy=retries(),
            request_eager_execution=True,
        ),
    )
    await wire.fail_activity(reply.activity_tasks[0], failure("busy"))
    await wire.poll_activity()

    timed_out = await run.wait("ActivityTaskTimedOut")

    assert timeout_type(timed_out.failure) == "SCHEDULE_TO_CLOSE"
    assert timed_out.retry_state == RetryState.RETRY_STATE_TIMEOUT
    assert timed_out.failure.cause.message == "busy"


async def test_timeout_with_no_time_left_for_a_retry_is_schedule_to_close(wire):
    run = await wire.begin(
        activity(
            wire,
            start_to_close_timeout=SOON,
            schedule_to_close_timeout=NEVER,
            retry_policy={"initial_interval": 2 * NEVER},
        )
    )

    await wire.poll_activity()

    timed_out = await run.wait("ActivityTaskTimedOut")
    assert timeout_type(timed_out.failure) == "SCHEDULE_TO_CLOSE"
    assert timed_out.retry_state == RetryState.RETRY_STATE_TIMEOUT


async def test_heartbeat_timeout_counts_from_the_last_heartbeat(wire):
    run = await wire.begin(
        activity(wire, heartbeat_timeout=LATER, retry_policy={"maximum_attempts": 1}), timer(SOON)
    )
    task = await wire.poll_activity()
    await run.wait("TimerFired")

    await wire.heartbeat(task, "half")

    (beating,) = (await run.describe()).pending_activities
    timed_out = await run.wait("ActivityTaskTimedOut")
    assert timeout_type(timed_out.failure) == "HEARTBEAT"
    assert decode(timed_out.failure.timeout_failure_info.last_heartbeat_details) == ["half"]
    (ending,) = [event for event in await run.events() if name(event) == "ActivityTaskTimedOut"]
    assert ending.event_time.ToDatetime() - beating.last_heartbeat_time.ToDatetime() >= LATER


async def test_activity_that_never_heartbeats_is_retried(wire):
    await wire.begin(activity(wire, heartbeat_timeout=SOON, retry_policy=retries()))

    first, second = await wire.poll_activity(), await wire.poll_activity()

    assert second.attempt == 2
    assert second.started_time.ToDatetime() - first.started_time.ToDatetime() >= SOON


async def test_time_in_the_queue_counts_against_neither_attempt_nor_heartbeat(wire):
    run = await wire.begin(
        activity(wire, start_to_close_timeout=SOON, heartbeat_timeout=SOON), timer(2 * SOON)
    )

    await run.wait("TimerFired")

    assert (await wire.poll_activity()).attempt == 1


async def test_activity_with_only_a_total_timeout_times_out_in_the_queue(wire):
    run = await wire.begin(
        activity(wire, start_to_close_timeout=None, schedule_to_close_timeout=SOON)
    )

    timed_out = await run.wait("ActivityTaskTimedOut")

    assert timeout_type(timed_out.failure) == "SCHEDULE_TO_START"


async def test_activity_that_ignores_cancellation_times_out_for_good(wire):
    run = await wire.start()
    reply = await wire.respond(
        await wire.poll(),
        activity(wire, start_to_close_timeout=timedelta(seconds=1), request_eager_execution=True),
        force_create_new_workflow_task=True,
        return_new_workflow_task=True,
    )

    await wire.respond(reply.workflow_task, cancel_activity(5))

    async def has_ended():
        return not (await run.describe()).pending_activities

    await eventually(has_ended)
    assert await run.all("ActivityTaskTimedOut") or await run.all("ActivityTaskCanceled")
