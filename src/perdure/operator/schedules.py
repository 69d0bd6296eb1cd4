"""Schedules: their next and recent runs; pausing, resuming and triggering them."""

from typing import Annotated, Literal

from msgspec import Meta
from temporalio.api.schedule import v1 as messages
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.core.time import put
from perdure.operator.desk import Desk
from perdure.operator.page_tokens import token_bytes, token_text
from perdure.operator.reports import moment
from perdure.operator.reports.schedules import ScheduledRun, ScheduleList, ScheduleReport, Triggered
from perdure.operator.timetables import in_words

Overlap = Literal[
    "skip", "buffer_one", "buffer_all", "cancel_other", "terminate_other", "allow_all"
]


async def list_schedules(
    desk: Desk,
    query: str = "",
    page_size: Annotated[int, Meta(ge=1, le=1000)] = 50,
    next_page_token: str = "",
) -> ScheduleList:
    """List schedules by ID, each with its next times and its latest runs."""
    request = api.ListSchedulesRequest(
        namespace=desk.namespace.name,
        query=query,
        maximum_page_size=page_size,
        next_page_token=token_bytes(next_page_token),
    )
    page = await desk.call(request, api.ListSchedulesResponse)
    return ScheduleList(
        [_report(each.schedule_id, each.info) for each in page.schedules],
        token_text(page.next_page_token),
    )


async def describe_schedule(desk: Desk, schedule_id: str) -> ScheduleReport:
    """Give one schedule, with its next times and its latest runs."""
    found = await _describe(desk, schedule_id)
    info = messages.ScheduleListInfo(
        spec=found.schedule.spec,
        workflow_type=found.schedule.action.start_workflow.workflow_type,
        notes=found.schedule.state.notes,
        paused=found.schedule.state.paused,
        recent_actions=found.info.recent_actions,
        future_action_times=found.info.future_action_times,
    )
    return _report(schedule_id, info)


async def pause_schedule(desk: Desk, schedule_id: str, note: str = "") -> ScheduleReport:
    """Start no more runs. Those that are open go on."""
    await _patch(desk, schedule_id, messages.SchedulePatch(pause=note or f"paused by {desk.actor}"))
    return await describe_schedule(desk, schedule_id)


async def resume_schedule(desk: Desk, schedule_id: str, note: str = "") -> ScheduleReport:
    """Go on from now. The times that passed during the pause are not made up."""
    patch = messages.SchedulePatch(unpause=note or f"resumed by {desk.actor}")
    await _patch(desk, schedule_id, patch)
    return await describe_schedule(desk, schedule_id)


async def trigger_schedule(
    desk: Desk, schedule_id: str, overlap_policy: Overlap = "buffer_all"
) -> Triggered:
    """Start a run now, even if paused. By default it waits for one that is open to end."""
    before = await _describe(desk, schedule_id)
    patch = messages.SchedulePatch()
    trigger = patch.trigger_immediately
    name = f"SCHEDULE_OVERLAP_POLICY_{overlap_policy.upper()}"
    trigger.overlap_policy = enums.ScheduleOverlapPolicy.Value(name)
    put(trigger.scheduled_time, desk.node.clock.now())
    await _patch(desk, schedule_id, patch)
    after = (await _describe(desk, schedule_id)).info
    for action in after.recent_actions:
        if action.schedule_time == trigger.scheduled_time:
            run = action.start_workflow_result
            return Triggered(schedule_id, "triggered", run.workflow_id, run.run_id)
    may_skip = overlap_policy in ("skip", "buffer_one")
    skipped = may_skip and after.overlap_skipped > before.info.overlap_skipped
    return Triggered(schedule_id, "skipped" if skipped else "buffered")


async def delete_schedule(desk: Desk, schedule_id: str) -> ScheduleReport:
    """Delete a schedule, and give it as it was. Its runs go on."""
    last = await describe_schedule(desk, schedule_id)
    request = api.DeleteScheduleRequest(
        namespace=desk.namespace.name, schedule_id=schedule_id, identity=desk.actor
    )
    await desk.call(request, api.DeleteScheduleResponse)
    return last


async def _describe(desk: Desk, schedule_id: str) -> api.DescribeScheduleResponse:
    request = api.DescribeScheduleRequest(namespace=desk.namespace.name, schedule_id=schedule_id)
    return await desk.call(request, api.DescribeScheduleResponse)


async def _patch(desk: Desk, schedule_id: str, patch: messages.SchedulePatch) -> None:
    request = api.PatchScheduleRequest(
        namespace=desk.namespace.name, schedule_id=schedule_id, patch=patch, identity=desk.actor
    )
    await desk.call(request, api.PatchScheduleResponse)


def _report(schedule_id: str, info: messages.ScheduleListInfo) -> ScheduleReport:
    runs = [_run(each) for each in reversed(info.recent_actions)]
    times = [] if info.paused else [moment(t.ToNanoseconds()) for t in info.future_action_times]
    has_times = info.spec.interval or info.spec.structured_calendar
    return ScheduleReport(
        schedule_id=schedule_id,
        workflow_type=info.workflow_type.name,
        status="paused" if info.paused else "finished" if has_times and not times else "active",
        timetable=in_words(info.spec),
        note=info.notes or None,
        next_fire_at=times[0] if times else None,
        last_fired_at=runs[0].started_at if runs else None,
        next_fires=times,
        recent_runs=runs,
    )


def _run(action: messages.ScheduleActionResult) -> ScheduledRun:
    status = enums.WorkflowExecutionStatus.Name(action.start_workflow_status)
    return ScheduledRun(
        workflow_id=action.start_workflow_result.workflow_id,
        run_id=action.start_workflow_result.run_id,
        status=status.removeprefix("WORKFLOW_EXECUTION_STATUS_").lower(),
        due_at=moment(action.schedule_time.ToNanoseconds()),
        started_at=moment(action.actual_time.ToNanoseconds()),
    )
