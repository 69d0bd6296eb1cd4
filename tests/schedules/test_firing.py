"""What a schedule does as time passes and its runs end."""

from datetime import UTC, datetime, timedelta

import pytest
from temporalio.api.operatorservice import v1 as messages

from perdure.core import limits
from tests.schedules.conftest import HOUR, HOURLY, hour, job_at, nanos
from tests.workflows.commands import complete, confirm_cancel, continue_as_new, fail, timer
from tests.workflows.wire import decode, encode, refused, retries

SECONDLY = {"interval": [{"interval": timedelta(seconds=1)}]}


def jobs(*hours):
    return [job_at(hour(each)) for each in hours]


def start_of(task):
    return task.history.events[0].workflow_execution_started_event_attributes


async def test_tick_starts_the_workflow_and_says_which_schedule_did(stage):
    await stage.create()
    assert await stage.engine.next_deadline() == nanos(hour(13))
    await stage.go_to(hour(13) - timedelta(minutes=1))
    assert await stage.started() == []

    await stage.go_to(hour(13))
    assert [each.workflow_id for each in (await stage.info()).running_workflows] == jobs(13)
    task = await stage.work(complete())

    assert decode(start_of(task).input) == ["report"]
    query = "TemporalScheduledById = 's' AND TemporalScheduledStartTime = '2025-01-06T13:00:00Z'"
    assert (await stage.wire.call("CountWorkflowExecutions", query=query)).count == 1
    info = await stage.info()
    [action] = info.recent_actions
    assert (info.action_count, len(info.running_workflows)) == (1, 0)
    assert action.start_workflow_result == task.workflow_execution
    assert action.schedule_time.ToDatetime(UTC) == hour(13)
    assert action.start_workflow_status == (await stage.wire.run(*jobs(13)).info()).status
    future = [each.ToDatetime(UTC) for each in info.future_action_times]
    assert future == [hour(number) for number in range(14, 24)]


@pytest.mark.parametrize(
    ("overlap", "at_once", "in_the_end"),
    [
        ("SKIP", [13], [13]),
        ("BUFFER_ONE", [13], [13, 14]),
        ("BUFFER_ALL", [13], [13, 14, 15]),
        ("CANCEL_OTHER", [13], [13, 15]),
        ("TERMINATE_OTHER", [13, 14, 15], [13, 14, 15]),
        ("ALLOW_ALL", [13, 14, 15], [13, 14, 15]),
    ],
)
async def test_overlap_policy(stage, overlap, at_once, in_the_end):
    await stage.create(overlap=overlap)
    for number in (13, 14, 15):
        await stage.go_to(hour(number))
    first = stage.wire.run(*jobs(13))

    assert await stage.started() == jobs(*at_once)
    assert await first.status() == ("TERMINATED" if overlap == "TERMINATE_OTHER" else "RUNNING")
    assert len(await first.all("WorkflowExecutionCancelRequested")) == (overlap == "CANCEL_OTHER")

    while (info := await stage.info()).running_workflows:
        await stage.work(confirm_cancel() if overlap == "CANCEL_OTHER" else complete())
    assert await stage.started() == jobs(*in_the_end)
    assert (info.action_count, info.overlap_skipped) == (len(in_the_end), 3 - len(in_the_end))


async def test_schedule_that_waits_for_its_run_has_no_deadline(stage):
    await stage.create({}, overlap="BUFFER_ALL")
    await stage.trigger()
    await stage.trigger()

    assert (await stage.info()).buffer_size == 1
    assert await stage.engine.next_deadline() is None


async def test_run_stays_open_through_retries_continue_as_new_and_reset(stage):
    await stage.create(pause_on_failure=True, start={"retry_policy": retries()})
    await stage.go_to(hour(13))
    await stage.work(fail())
    await stage.work(continue_as_new())
    await stage.work(timer(100 * HOUR))
    await stage.wire.call(
        "ResetWorkflowExecution",
        workflow_execution={"workflow_id": job_at(hour(13))},
        workflow_task_finish_event_id=4,
    )
    await stage.go_to(hour(14))
    await stage.work(complete("at last"))
    await stage.go_to(hour(15))

    assert await stage.started() == jobs(13, 15)
    assert decode(start_of(await stage.wire.poll()).last_completion_result) == ["at last"]


async def test_deleted_run_does_not_hold_up_the_next(stage):
    await stage.create(overlap="BUFFER_ONE")
    await stage.go_to(hour(13))
    await stage.go_to(hour(14))
    execution = {"workflow_id": job_at(hour(13))}
    await stage.wire.call("DeleteWorkflowExecution", workflow_execution=execution)
    await stage.rest()

    assert await stage.started() == jobs(14)


async def test_runs_are_told_the_last_result_and_the_last_failure(stage):
    await stage.create()
    seen = []
    for number, ending in enumerate([complete(1), fail("no disk"), complete(3), complete()], 13):
        await stage.go_to(hour(number))
        started = start_of(await stage.work(ending))
        seen.append((decode(started.last_completion_result), started.continued_failure.message))

    assert seen == [([], ""), ([1], ""), ([1], "no disk"), ([3], "")]


@pytest.mark.parametrize(("overlap", "ending"), [("ALLOW_ALL", "no disk"), ("SKIP", "timeout")])
async def test_failure_pauses_at_once(stage, overlap, ending):
    start = {"workflow_run_timeout": HOUR / 6}
    await stage.create(overlap=overlap, pause_on_failure=True, start=start)
    await stage.go_to(hour(13))
    await (stage.go_to(hour(13.5)) if ending == "timeout" else stage.work(fail(ending)))

    state = (await stage.describe()).schedule.state
    assert state.paused and ending in state.notes and job_at(hour(13)) in state.notes
    await stage.go_to(hour(14))
    assert await stage.started() == jobs(13)


@pytest.mark.parametrize("keep_id", [False, True])
async def test_ticks_go_on_after_a_failed_run_is_started_again_by_hand(stage, keep_id):
    await stage.create(keep_original_workflow_id=keep_id)
    await stage.go_to(hour(13))
    workflow_id = (await stage.work(fail())).workflow_execution.workflow_id
    by_hand = await stage.wire.other_queue().start(workflow_id=workflow_id)

    await stage.go_to(hour(14))
    if keep_id:  # The ID is taken for as long as that run is open.
        assert (await stage.info()).overlap_skipped == 1
    else:
        await stage.work(complete())
    await by_hand.terminate()
    await stage.go_to(hour(15))

    assert await stage.started() == (["job"] * 3 if keep_id else jobs(13, 13, 14, 15))


async def test_outage_is_made_up_for_within_the_window_and_counted_beyond_it(stage):
    await stage.create(overlap="ALLOW_ALL", catchup_window=2.5 * HOUR)
    await stage.go_to(hour(20))

    assert await stage.started() == jobs(18, 19, 20)
    assert (await stage.info()).missed_catchup_window == 5


async def test_long_outage_of_a_dense_schedule_accounts_for_every_time(stage):
    two_years = {**SECONDLY, "start_time": hour(13), "end_time": hour(13 + 730 * 24)}
    await stage.create(two_years)
    await stage.go_to(hour(14 + 730 * 24))

    info = await stage.info()
    assert info.action_count == 1
    assert info.overlap_skipped + info.missed_catchup_window == 730 * 86_400
    assert await stage.engine.next_deadline() is None


async def test_ticks_beyond_the_buffer_wait_their_turn(stage, monkeypatch):
    monkeypatch.setattr(limits, "SCHEDULE_BUFFER", 2)
    await stage.create(overlap="BUFFER_ALL")
    await stage.go_to(hour(18))

    order = [(await stage.work(complete())).workflow_execution.workflow_id for _ in range(6)]
    assert order == jobs(13, 14, 15, 16, 17, 18)


async def test_clock_that_steps_back_repeats_no_tick(stage):
    await stage.create(overlap="ALLOW_ALL")
    await stage.go_to(hour(13))
    await stage.work(complete())
    await stage.go_to(hour(12.9))
    await stage.patch(pause="hold on")
    await stage.patch(unpause="go on")
    await stage.update({"cron_string": ["@hourly"]}, overlap="ALLOW_ALL")
    await stage.go_to(hour(14))

    assert await stage.started() == jobs(13, 14)


async def test_daily_schedules_run_once_a_day_across_both_clock_changes(stage):
    spec = {"cron_string": ["30 1,2 * * *"], "timezone_name": "America/New_York"}
    await stage.create(spec, overlap="ALLOW_ALL", state={"paused": True})
    for eve in (datetime(2025, 3, 8, tzinfo=UTC), datetime(2025, 11, 1, tzinfo=UTC)):
        await stage.go_to(eve)
        await stage.patch(unpause="the clocks change tomorrow")
        for _ in range(6):
            await stage.go_to(datetime.fromtimestamp(await stage.engine.next_deadline() / 1e9, UTC))
        await stage.patch(pause="enough")

    assert [each[9:20] for each in await stage.started()] == [
        *("03-08T06:30", "03-08T07:30", "03-09T06:30", "03-09T07:30", "03-10T05:30", "03-10T06:30"),
        *("11-01T05:30", "11-01T06:30", "11-02T05:30", "11-02T07:30", "11-03T06:30", "11-03T07:30"),
    ]


async def test_pause_drops_its_times_but_takes_triggers(stage):
    await stage.create(overlap="ALLOW_ALL")
    await stage.patch(pause="maintenance")
    assert await stage.engine.next_deadline() is None
    await stage.go_to(hour(15.5))
    await stage.trigger(scheduled_time=hour(1))
    await stage.patch(unpause="done")
    await stage.go_to(hour(16))

    assert await stage.started() == jobs(1, 16)


async def test_limit_counts_only_the_ticks_that_ran(stage):
    await stage.create(state={"limited_actions": True, "remaining_actions": 2})
    assert len((await stage.info()).future_action_times) == 2
    await stage.trigger(scheduled_time=hour(1))
    for number in (13, 14, 15, 16):  # The first of these overlaps the trigger's run.
        await stage.go_to(hour(number))
        if number < 16:
            await stage.work(complete())

    assert await stage.started() == jobs(1, 14, 15)
    assert (await stage.describe()).schedule.state.remaining_actions == 0
    assert await stage.engine.next_deadline() is None


async def test_new_spec_applies_from_now_on(stage):
    await stage.create({"cron_string": ["@yearly"]}, overlap="ALLOW_ALL")
    await stage.go_to(hour(15.5))
    await stage.update(HOURLY, overlap="ALLOW_ALL", start={"input": encode("new")})
    await stage.go_to(hour(16))

    assert await stage.started() == jobs(16)
    assert decode(start_of(await stage.wire.poll()).input) == ["new"]


async def test_time_that_jitter_holds_back_survives_an_update(stage):
    await stage.create({"cron_string": ["0 13 1 7 *"], "jitter": 300 * 24 * HOUR})
    nominal = datetime(2025, 7, 1, 13, tzinfo=UTC)
    fires_at = (await stage.info()).future_action_times[0].ToNanoseconds()
    assert await stage.engine.next_deadline() == fires_at > nanos(nominal)
    await stage.go_to(nominal)
    await stage.update({"cron_string": ["0 13 1 7 *"]})

    assert await stage.started() == [job_at(nominal)]


@pytest.mark.parametrize("overlap", ["ALLOW_ALL", "BUFFER_ALL"])
async def test_two_triggers_in_one_second_both_run(stage, overlap):
    await stage.create({})
    await stage.trigger(overlap, scheduled_time=hour(1))
    await stage.trigger(overlap, scheduled_time=hour(1))
    await stage.work(complete())
    await stage.work(complete())

    assert len(await stage.started()) == (await stage.info()).action_count == 2


async def test_trigger_beyond_the_buffer_is_refused(stage, monkeypatch):
    monkeypatch.setattr(limits, "SCHEDULE_BUFFER", 2)
    await stage.create({}, overlap="BUFFER_ALL")
    for _ in range(3):
        await stage.trigger()

    with refused("FAILED_PRECONDITION", "this one was not added"):
        await stage.trigger()


async def test_backfill_skips_a_time_whose_run_is_still_open(stage):
    await stage.create(overlap="ALLOW_ALL")
    await stage.go_to(hour(13))
    await stage.backfill(hour(12), hour(13), "ALLOW_ALL")

    assert await stage.started() == jobs(12, 13)
    assert (await stage.info()).overlap_skipped == 1


async def test_backfill_larger_than_any_buffer_runs_every_time(stage):
    await stage.create(state={"paused": True})
    await stage.backfill(hour(-1200), hour(0), "ALLOW_ALL")

    assert await stage.started() == jobs(*range(-1200, 1))
    info = await stage.info()
    assert (info.action_count, info.buffer_size, info.buffer_dropped) == (1201, 0, 0)


async def test_backfill_of_years_of_seconds_goes_one_by_one_in_order(stage):
    await stage.create(SECONDLY, state={"paused": True})
    start = datetime(2015, 1, 1, tzinfo=UTC)
    await stage.backfill(start, hour(0), "BUFFER_ALL")

    order = [(await stage.work(complete())).workflow_execution.workflow_id for _ in range(3)]
    assert order == [job_at(start + timedelta(seconds=each)) for each in range(3)]


async def test_start_that_has_become_invalid_is_counted_and_explained(stage):
    operator = stage.wire.client.operator_service
    add = messages.AddSearchAttributesRequest(namespace="default", search_attributes={"Team": 2})
    await operator.add_search_attributes(add)
    attributes = {"indexed_fields": {"Team": encode("billing").payloads[0]}}
    await stage.create(start={"search_attributes": attributes})
    await operator.remove_search_attributes(
        messages.RemoveSearchAttributesRequest(namespace="default", search_attributes=["Team"])
    )
    await stage.go_to(hour(13))

    described = await stage.describe()
    assert described.info.buffer_dropped == 1
    assert "Team is not defined" in described.schedule.state.notes
