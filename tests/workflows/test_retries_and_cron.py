"""Runs that the server starts by itself: retries of a failed workflow, and cron."""

from datetime import UTC, datetime, timedelta
from zoneinfo import ZoneInfo

import pytest
from temporalio.api.enums.v1 import ContinueAsNewInitiator, RetryState

from tests.workflows.commands import command, complete, confirm_cancel, fail
from tests.workflows.wire import NEVER, SOON, decode, encode, memo, retries

EVERY_SECOND = "@every 1s"


async def test_failed_workflow_is_retried_as_a_new_run(wire):
    first = await wire.begin(
        fail("busy"), input=encode(1), memo=memo(a=1), retry_policy=retries(maximum_attempts=2)
    )
    second = await first.successor()
    await wire.step(fail("still busy"))

    assert [await run.status() for run in (first, second)] == ["FAILED", "FAILED"]
    retried = await first.wait("WorkflowExecutionFailed")
    assert retried.retry_state == RetryState.RETRY_STATE_IN_PROGRESS
    started = await second.wait("WorkflowExecutionStarted")
    assert (started.attempt, started.continued_failure.message) == (2, "busy")
    assert started.initiator == ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_RETRY
    assert started.continued_execution_run_id == started.first_execution_run_id == first.run_id
    assert (decode(started.input), list(started.memo.fields)) == ([1], ["a"])
    final = await second.wait("WorkflowExecutionFailed")
    assert final.retry_state == RetryState.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED
    assert final.new_execution_run_id == ""


@pytest.mark.parametrize(
    ("policy", "error", "state"),
    [
        ({}, {"non_retryable": True}, "NON_RETRYABLE_FAILURE"),
        (
            {"non_retryable_error_types": ["Declined"]},
            {"type": "Declined"},
            "NON_RETRYABLE_FAILURE",
        ),
        ({"initial_interval": 2 * NEVER}, {}, "TIMEOUT"),
    ],
)
async def test_failure_says_why_it_is_final(wire, policy, error, state):
    run = await wire.begin(
        fail(**error), retry_policy=retries(**policy), workflow_execution_timeout=NEVER
    )

    failed = await run.wait("WorkflowExecutionFailed")

    assert failed.retry_state == RetryState.Value(f"RETRY_STATE_{state}")
    assert failed.new_execution_run_id == ""


async def test_retry_waits_out_its_backoff_even_when_signalled(wire):
    first = await wire.begin(fail(), retry_policy={"initial_interval": NEVER})
    second = await first.successor()

    await second.signal()

    assert await second.names() == ["WorkflowExecutionStarted", "WorkflowExecutionSignaled"]
    started = await second.wait("WorkflowExecutionStarted")
    assert started.first_workflow_task_backoff.ToTimedelta() == NEVER


async def test_run_timeout_is_retried(wire):
    first = await wire.start(workflow_run_timeout=SOON, retry_policy={"initial_interval": NEVER})

    second = await first.successor()

    assert await first.status() == "TIMED_OUT"
    started = await second.wait("WorkflowExecutionStarted")
    assert started.attempt == 2
    assert started.continued_failure.HasField("timeout_failure_info")


@pytest.mark.parametrize(
    "again", [{"retry_policy": retries()}, {"cron_schedule": "0 0 1 1 *"}], ids=["retry", "cron"]
)
async def test_execution_timeout_is_final(wire, again):
    run = await wire.start(workflow_execution_timeout=SOON, **again)

    timed_out = await run.wait("WorkflowExecutionTimedOut")

    assert timed_out.new_execution_run_id == ""


@pytest.mark.parametrize(
    "again", [{"retry_policy": retries()}, {"cron_schedule": EVERY_SECOND}], ids=["retry", "cron"]
)
async def test_cancellation_and_termination_are_final(wire, again):
    terminated = await wire.start(**again)
    await terminated.terminate()
    cancelled = await wire.start(**again)
    await cancelled.cancel()
    await wire.step(confirm_cancel())

    assert await terminated.current.status() == "TERMINATED"
    assert await cancelled.current.status() == "CANCELED"


async def test_cron_passes_on_the_last_result_and_the_last_failure(wire):
    first = await wire.begin(complete("Monday"), cron_schedule=EVERY_SECOND, input=encode(1))
    second = await first.successor()
    await wire.step(fail("Tuesday"))
    third = await second.successor()

    after_success = await second.wait("WorkflowExecutionStarted")
    after_failure = await third.wait("WorkflowExecutionStarted")
    await third.terminate()

    assert [await run.status() for run in (first, second)] == ["COMPLETED", "FAILED"]
    for started in (after_success, after_failure):
        assert started.initiator == ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
        assert (started.cron_schedule, started.attempt) == (EVERY_SECOND, 1)
        assert (decode(started.input), decode(started.last_completion_result)) == ([1], ["Monday"])
    assert not after_success.HasField("continued_failure")
    assert after_failure.continued_failure.message == "Tuesday"


async def test_cron_run_uses_up_its_retries_before_the_next_turn(wire):
    first = await wire.begin(
        fail(), cron_schedule=EVERY_SECOND, retry_policy=retries(maximum_attempts=2)
    )
    await wire.step(fail())

    retry = await first.successor()
    next_turn = await retry.successor()
    await next_turn.terminate()

    starts = [await run.wait("WorkflowExecutionStarted") for run in (retry, next_turn)]
    assert [(started.attempt, started.initiator) for started in starts] == [
        (2, ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_RETRY),
        (1, ContinueAsNewInitiator.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE),
    ]


@pytest.mark.parametrize(
    ("schedule", "zone", "expected"),
    [
        ("30 4 29 2 *", "UTC", (2, 29, 4, 30)),
        ("30 4 29 FEB *", "UTC", (2, 29, 4, 30)),
        ("@yearly", "UTC", (1, 1, 0, 0)),
        ("CRON_TZ=Asia/Tokyo 0 9 1 7 *", "Asia/Tokyo", (7, 1, 9, 0)),
    ],
)
async def test_first_cron_run_waits_for_its_turn(wire, schedule, zone, expected):
    run = await wire.start(cron_schedule=schedule)

    due = (await run.info()).execution_time.ToDatetime(ZoneInfo(zone))

    assert (due.month, due.day, due.hour, due.minute) == expected
    assert await run.names() == ["WorkflowExecutionStarted"]


async def test_cron_run_that_timed_out_is_followed_by_the_next(wire):
    first = await wire.start(cron_schedule=EVERY_SECOND, workflow_run_timeout=SOON)

    second = await first.successor()
    await first.current.terminate()

    started = await second.wait("WorkflowExecutionStarted")
    assert started.continued_failure.HasField("timeout_failure_info")


async def test_retry_begins_with_the_memo_of_the_start(wire):
    upsert = command("ModifyWorkflowProperties", upserted_memo=memo(stage="late"))

    first = await wire.begin(upsert, fail(), memo=memo(stage="early"), retry_policy=retries())

    info = await (await first.successor()).info()
    assert dict(info.memo.fields) == memo(stage="early")["fields"]


@pytest.mark.parametrize("template", ["0 0 */30 * {weekday}", "0 0 {day} * */7"])
async def test_cron_with_both_days_restricted_fires_on_either(wire, template):
    soon = datetime.now(UTC) + timedelta(days=2)
    run = await wire.start(
        cron_schedule=template.format(day=soon.day, weekday=soon.isoweekday() % 7)
    )

    assert (await run.info()).execution_time.ToDatetime(UTC) <= soon
