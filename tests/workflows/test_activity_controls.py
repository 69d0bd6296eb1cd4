"""An operator pauses, resumes and resets a pending activity, or changes its options."""

from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import PendingActivityState

from tests.harness import eventually
from tests.workflows.commands import activity, cancel_activity, timer
from tests.workflows.wire import LATER, NEVER, SOON, decode, refused, retries

SLOW_RETRY = {"initial_interval": NEVER}


async def control(run, method, **fields):
    which = {} if {"type", "id", "unpause_all"} & fields.keys() else {"id": "a"}
    return await run.wire.call(method, execution=run.execution, **which, **fields)


async def set_options(run, *paths, **options):
    mask = {"paths": paths or list(options)}
    reply = await control(run, "UpdateActivityOptions", activity_options=options, update_mask=mask)
    return reply.activity_options


async def pending(run):
    return (await run.describe()).pending_activities[0]


async def states(run):
    return {
        each.activity_id: PendingActivityState.Name(each.state).partition("STATE_")[2]
        for each in (await run.describe()).pending_activities
    }


async def test_paused_activity_is_held_back_until_it_is_unpaused(wire):
    run = await wire.begin(activity(wire))

    await control(run, "PauseActivity", reason="the bank is down")
    await run.signal()
    await wire.step(activity(wire, "later"))

    assert (await wire.poll_activity()).activity_id == "later"
    assert await states(run) == {"a": "PAUSED", "later": "STARTED"}
    [paused] = [each for each in (await run.describe()).pending_activities if each.paused]
    by = paused.pause_info.manual
    assert (by.identity, by.reason) == ("tester", "the bank is down")
    await control(run, "UnpauseActivity")
    task = await wire.poll_activity()
    assert (task.activity_id, task.attempt) == ("a", 1)


async def test_running_attempt_hears_of_a_pause_and_may_still_finish(wire):
    run = await wire.begin(activity(wire))
    task = await wire.poll_activity()
    assert not (await wire.heartbeat(task)).activity_paused

    await control(run, "PauseActivity")

    assert await states(run) == {"a": "PAUSE_REQUESTED"}
    assert (await wire.heartbeat(task)).activity_paused
    await wire.complete_activity(task)
    await run.wait("ActivityTaskCompleted")


async def test_attempt_that_stops_for_a_pause_is_not_the_last(wire):
    run = await wire.begin(activity(wire, retry_policy={"maximum_attempts": 1}))
    task = await wire.poll_activity()
    await control(run, "PauseActivity")
    await wire.heartbeat(task, "half")

    await wire.fail_activity(task)

    assert await states(run) == {"a": "PAUSED"}
    await control(run, "UnpauseActivity")
    task = await wire.poll_activity()
    assert (task.attempt, decode(task.heartbeat_details)) == (2, ["half"])


async def test_unpause_ends_the_backoff_and_may_forget_attempts_and_progress(wire):
    run = await wire.begin(activity(wire, retry_policy=SLOW_RETRY))
    task = await wire.poll_activity()
    await wire.heartbeat(task, "half")
    await wire.fail_activity(task)
    await control(run, "PauseActivity")

    await control(run, "UnpauseActivity", reset_attempts=True, reset_heartbeat=True)

    task = await wire.poll_activity()
    assert (task.attempt, decode(task.heartbeat_details)) == (1, [])


@pytest.mark.perdure_only
async def test_paused_activity_does_not_time_out_in_its_queue(wire):
    run = await wire.begin(activity(wire, schedule_to_start_timeout=LATER), timer(LATER + SOON))

    await control(run, "PauseActivity")

    await run.wait("TimerFired")
    await control(run, "UnpauseActivity")
    assert (await wire.poll_activity()).attempt == 1


async def test_workflow_can_cancel_a_paused_activity(wire):
    run = await wire.begin(activity(wire))
    await control(run, "PauseActivity")
    await run.signal()

    await wire.step(cancel_activity(5))

    await run.wait("ActivityTaskCanceled")


async def test_activities_are_chosen_by_type(wire):
    other = activity(wire, "c", activity_type={"name": "Email"})
    run = await wire.begin(activity(wire, "a"), activity(wire, "b"), other)

    await control(run, "PauseActivity", type="Charge")

    assert await states(run) == {"a": "PAUSED", "b": "PAUSED", "c": "SCHEDULED"}
    for unknown in ({"id": "z"}, {"type": "Refund"}):
        with refused("NOT_FOUND"):
            await control(run, "PauseActivity", **unknown)


async def test_reset_during_a_backoff_begins_again_at_once(wire):
    run = await wire.begin(activity(wire, retry_policy=SLOW_RETRY))
    task = await wire.poll_activity()
    await wire.heartbeat(task, "half")
    await wire.fail_activity(task)

    await control(run, "ResetActivity", reset_heartbeat=True)

    task = await wire.poll_activity()
    assert (task.attempt, decode(task.heartbeat_details)) == (1, [])


@pytest.mark.perdure_only
async def test_running_attempt_hears_of_a_reset_and_counts_as_the_first(wire):
    run = await wire.begin(activity(wire, retry_policy=retries(maximum_attempts=2)))
    await wire.fail_activity(await wire.poll_activity())
    task = await wire.poll_activity()

    await control(run, "ResetActivity", reset_heartbeat=True)

    assert (await wire.heartbeat(task, "stale")).activity_reset
    await wire.fail_activity(task)
    task = await wire.poll_activity()
    assert (task.attempt, decode(task.heartbeat_details)) == (2, [])
    assert not (await wire.heartbeat(task)).activity_reset


async def test_reset_unpauses_unless_told_not_to(wire):
    run = await wire.begin(activity(wire))
    await control(run, "PauseActivity")

    await control(run, "ResetActivity", keep_paused=True)
    assert await states(run) == {"a": "PAUSED"}
    await control(run, "ResetActivity")
    assert await states(run) == {"a": "SCHEDULED"}


@pytest.mark.perdure_only
async def test_jitter_spreads_activities_out(wire):
    run = await wire.begin(*(activity(wire, str(number)) for number in range(5)))
    await control(run, "PauseActivity", type="Charge")

    await control(run, "UnpauseActivity", unpause_all=True, jitter=timedelta(days=365))

    waiting = (await run.describe()).pending_activities
    assert len({each.next_attempt_schedule_time.ToNanoseconds() for each in waiting}) == 5


async def test_activity_moves_to_another_queue_and_back(wire):
    other = wire.other_queue()
    run = await wire.begin(activity(wire, retry_policy=retries()))

    options = await set_options(run, "task_queue.name", task_queue={"name": other.queue})

    assert (options.task_queue.name, options.start_to_close_timeout.seconds) == (other.queue, 3600)
    task = await other.poll_activity()
    await control(run, "UpdateActivityOptions", restore_original=True)
    await other.fail_activity(task)
    assert (await wire.poll_activity()).attempt == 2


async def test_shorter_retry_interval_ends_the_backoff(wire):
    run = await wire.begin(activity(wire, retry_policy=SLOW_RETRY))
    await wire.fail_activity(await wire.poll_activity())

    policy = {"initial_interval": SOON}
    await set_options(run, "retry_policy.initial_interval", retry_policy=policy)

    assert (await wire.poll_activity()).attempt == 2


async def test_new_timeout_applies_to_the_running_attempt(wire):
    run = await wire.begin(activity(wire, retry_policy=SLOW_RETRY))
    await wire.poll_activity()

    await set_options(run, start_to_close_timeout=SOON)

    async def timed_out():
        return (await pending(run)).last_failure.HasField("timeout_failure_info")

    await eventually(timed_out)


@pytest.mark.perdure_only
@pytest.mark.parametrize(
    ("path", "options", "message"),
    [
        ("colour", {}, "colour"),
        ("task_queue.name", {}, "task_queue"),
        ("start_to_close_timeout", {}, "needs a start_to_close_timeout"),
        ("heartbeat_timeout", {"heartbeat_timeout": -SOON}, "negative"),
        ("retry_policy", {"retry_policy": {"backoff_coefficient": 0.5}}, "backoff_coefficient"),
    ],
)
async def test_bad_options_are_refused_and_change_nothing(wire, path, options, message):
    run = await wire.begin(activity(wire))
    before = await pending(run)

    with refused("INVALID_ARGUMENT", message):
        await set_options(run, path, **options)

    assert await pending(run) == before
