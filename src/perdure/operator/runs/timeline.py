"""A run's history as steps: each activity, timer, child or message once, with its outcome.

Pages go back from the newest event. A step is on the page where it ended, and one that has not
ended is on the first.
"""

from typing import Any

from msgspec.structs import replace
from temporalio.api.history.v1 import History, HistoryEvent

from perdure.api import enums
from perdure.core import mishaps
from perdure.core.ledger import attributes_of
from perdure.core.records import Activity, Child, Run, Timer
from perdure.operator.desk import Desk
from perdure.operator.reports import moment, moment_if_any
from perdure.operator.reports.histories import Kind, Step, Timeline
from perdure.operator.reports.runs import RunLink
from perdure.operator.runs.details import MOST_PENDING, state_of
from perdure.operator.runs.history import Bookmark, PageSize, name_of, read_page, time_of
from perdure.operator.runs.lookup import Snapshot, take_snapshot
from perdure.operator.runs.payloads import result_of, values_of
from perdure.operator.runs.summaries import report_errors, report_failure
from perdure.store import workflows
from perdure.store.database import Plan

# The events that end a step: the field that names its first event, and how it came out.
_ENDINGS = {
    "ActivityTaskCompleted": ("scheduled_event_id", "completed"),
    "ActivityTaskFailed": ("scheduled_event_id", "failed"),
    "ActivityTaskTimedOut": ("scheduled_event_id", "timed_out"),
    "ActivityTaskCancelled": ("scheduled_event_id", "cancelled"),
    "TimerFired": ("started_event_id", "fired"),
    "TimerCancelled": ("started_event_id", "cancelled"),
    "StartChildWorkflowFailed": ("initiated_event_id", "failed"),
    "ChildWorkflowCompleted": ("initiated_event_id", "completed"),
    "ChildWorkflowFailed": ("initiated_event_id", "failed"),
    "ChildWorkflowTimedOut": ("initiated_event_id", "timed_out"),
    "ChildWorkflowCancelled": ("initiated_event_id", "cancelled"),
    "ChildWorkflowTerminated": ("initiated_event_id", "terminated"),
    "WorkflowUpdateCompleted": ("accepted_event_id", "completed"),
}
# The events that are a step by themselves.
_MOMENTS: dict[str, tuple[Kind, str]] = {
    "WorkflowStarted": ("workflow", "started"),
    "WorkflowCancelRequested": ("workflow", "cancel_requested"),
    "WorkflowCompleted": ("workflow", "completed"),
    "WorkflowFailed": ("workflow", "failed"),
    "WorkflowTimedOut": ("workflow", "timed_out"),
    "WorkflowCancelled": ("workflow", "cancelled"),
    "WorkflowTerminated": ("workflow", "terminated"),
    "WorkflowContinuedAsNew": ("workflow", "continued_as_new"),
    "WorkflowTaskFailed": ("workflow_task", "failed"),
    "WorkflowTaskTimedOut": ("workflow_task", "timed_out"),
    "WorkflowSignaled": ("signal", "received"),
}


async def read_timeline(
    desk: Desk,
    workflow_id: str,
    run_id: str = "",
    page_size: PageSize = 200,
    next_page_token: str | None = None,
) -> Timeline:
    """Read the steps in a run's latest `page_size` events, and those still under way."""
    bookmark = Bookmark.read(next_page_token, run_id)
    snapshot = await take_snapshot(desk, workflow_id, bookmark.run_id)
    run, is_first_page = snapshot.run, not bookmark.event_id
    page, token = await read_page(desk, run, bookmark.event_id, "desc", page_size)
    endings = {
        getattr(attributes_of(event), _ENDINGS[name][0]): event
        for event in page
        if (name := name_of(event)) in _ENDINGS
    }
    waiting = _waiting(snapshot) if is_first_page else []
    events = {event.event_id: event for event in page}
    wanted = {*endings, *(item.id for item in waiting)}
    wanted |= {getattr(attributes_of(end), "started_event_id", 0) for end in endings.values()}
    events |= await desk.node.database.read(_read_each(run, wanted - events.keys() - {0}))

    steps = {e.event_id: step for e in page if (step := _moment(e, run))}
    for first_id, ending in endings.items():
        if step := _begun(events[first_id]):
            steps[first_id] = _ended(step, ending, events)
    for item in waiting:
        if step := _begun(events[item.id]):
            steps[item.id] = _under_way(step, item, snapshot.now)
    if is_first_page:
        unfinished = "abandoned" if run.closed_at else "running"
        for event in page:
            if event.event_id not in steps and (step := _begun(event)):
                steps[event.event_id] = replace(step, status=unfinished)
    return Timeline(workflow_id, run.run_id, [steps[each] for each in sorted(steps)], token)


def _waiting(snapshot: Snapshot) -> list[Activity | Timer | Child]:
    calls = sorted(snapshot.all(Activity), key=lambda activity: not activity.mishaps)
    timers, children = snapshot.all(Timer), snapshot.all(Child)
    return [*calls[:MOST_PENDING], *timers[:MOST_PENDING], *children[:MOST_PENDING]]


def _read_each(run: Run, event_ids: set[int]) -> Plan[dict[int, HistoryEvent]]:
    found: dict[int, HistoryEvent] = {}
    for event_id in sorted(event_ids):
        if event_id not in found:
            chunk = yield from workflows.read_events(run.run_id, event_id, event_id)
            found |= {event.event_id: event for event in History.FromString(chunk).events}
    return found


def _moment(event: HistoryEvent, run: Run) -> Step | None:
    if not (known := _MOMENTS.get(name_of(event))):
        return None
    told, at = attributes_of(event), time_of(event)
    name = getattr(told, "signal_name", run.type)
    step = Step(event_id=event.event_id, kind=known[0], name=name, scheduled_at=at, ended_at=at)
    arguments = values_of(told.input) if hasattr(told, "input") else []
    return _with_outcome(replace(step, status=known[1], input=arguments), told)


def _begun(event: HistoryEvent) -> Step | None:
    told = attributes_of(event)
    step = Step(event_id=event.event_id, kind="activity", name="", scheduled_at=time_of(event))
    match event.event_type:
        case enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
            return replace(step, name=told.activity_type.name, input=values_of(told.input))
        case enums.EVENT_TYPE_TIMER_STARTED:
            due_at = step.scheduled_at + told.start_to_fire_timeout.ToTimedelta()
            return replace(step, kind="timer", name=told.timer_id, due_at=due_at)
        case enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED:
            name, child = told.workflow_type.name, RunLink(told.workflow_id, "")
            return replace(step, kind="child", name=name, input=values_of(told.input), child=child)
        case enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED:
            asked = told.accepted_request.input
            return replace(step, kind="update", name=asked.name, input=values_of(asked.args))
    return None


def _ended(step: Step, ending: HistoryEvent, events: dict[int, HistoryEvent]) -> Step:
    told = attributes_of(ending)
    step = replace(step, status=_ENDINGS[name_of(ending)][1], ended_at=time_of(ending))
    if step.kind == "activity" and (started := events.get(told.started_event_id)):
        last = attributes_of(started)
        errors = report_errors(mishaps.attached_to(started))
        step = replace(step, started_at=time_of(started), attempt=last.attempt, errors=errors)
        step = replace(step, worker=last.identity)
    elif execution := getattr(told, "workflow_execution", None):
        step = replace(step, child=RunLink(execution.workflow_id, execution.run_id))
    elif step.kind == "update":
        if told.outcome.HasField("failure"):
            return replace(step, status="failed", failure=report_failure(told.outcome.failure))
        return replace(step, output=result_of(told.outcome.success))
    return _with_outcome(step, told)


def _with_outcome(step: Step, told: Any) -> Step:
    if hasattr(told, "failure") and told.HasField("failure"):
        return replace(step, failure=report_failure(told.failure))
    return replace(step, output=result_of(told.result)) if hasattr(told, "result") else step


def _under_way(step: Step, item: Activity | Timer | Child, now: int) -> Step:
    if isinstance(item, Child):
        return replace(step, child=RunLink(item.workflow_id, item.run_id))
    if isinstance(item, Timer):
        return step
    state = state_of(item, now)
    return replace(
        step,
        status=state,
        attempt=item.attempt,
        started_at=moment_if_any(item.started_at),
        due_at=moment(item.attempt_scheduled_at) if state == "backing_off" else None,
        worker=item.worker or None,
        errors=report_errors(item.mishaps),
    )
