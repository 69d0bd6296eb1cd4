"""One run in full: its input and outcome, and what it waits for."""

from msgspec.structs import asdict, replace
from temporalio.api.common.v1 import Payloads
from temporalio.api.failure.v1 import Failure

from perdure.core import activities, contracts, runs
from perdure.core.ledger import attributes_of
from perdure.core.records import Activity, Child, Timer, WorkflowTask
from perdure.core.time import SECOND, Instant
from perdure.operator.desk import Desk
from perdure.operator.reports import moment, moment_if_any
from perdure.operator.reports.runs import (
    Actions,
    Pending,
    PendingActivity,
    PendingChild,
    PendingTimer,
    PendingWorkflowTask,
    RunDetail,
    TaskState,
)
from perdure.operator.runs.lookup import Snapshot, read_events, take_snapshot
from perdure.operator.runs.payloads import result_of, values_of
from perdure.operator.runs.summaries import link_to, report_errors, report_failure, summarise

# Of each kind of pending item. `pending.total` counts them all.
MOST_PENDING = 100


async def describe_run(desk: Desk, workflow_id: str, run_id: str = "") -> RunDetail:
    """Describe a workflow's current run, or the named one."""
    snapshot = await take_snapshot(desk, workflow_id, run_id)
    run, is_open = snapshot.run, not snapshot.run.closed_at
    started = attributes_of((await read_events(desk, run, 1, 1))[0])
    ending, last_id = None, run.next_event_id - 1
    if run.closed_at:
        ending = attributes_of((await read_events(desk, run, last_id, last_id))[0])
    failure = getattr(ending, "failure", None)
    summary = summarise(desk.namespace.name, workflow_id, run, snapshot.now)
    return RunDetail(
        **asdict(replace(summary, is_current_run=snapshot.is_current)),
        input=values_of(started.input),
        output=result_of(getattr(ending, "result", Payloads())),
        failure=report_failure(failure) if failure and failure.ByteSize() else None,
        closed_reason=None if is_open else getattr(ending, "reason", "") or summary.status,
        cancel_requested=run.cancel_requested,
        attempt=run.attempt,
        first_run_id=run.first_run_id,
        previous_run_id=started.continued_execution_run_id or None,
        next_run_id=run.reset_run_id or getattr(ending, "new_execution_run_id", "") or None,
        root=link_to(run.root),
        schedule_id=run.origin.schedule_id if run.origin else None,
        execution_timeout_seconds=run.execution_timeout / SECOND or None,
        run_timeout_seconds=run.run_timeout / SECOND or None,
        execution_deadline_at=moment_if_any(run.execution_expires_at),
        run_deadline_at=moment_if_any(runs.run_expires_at(run)),
        pending=report_pending(snapshot),
        contract=contracts.of(run),
        actions=Actions(
            can_signal=is_open,
            can_query=is_open or run.seen_event_id > 0,
            can_update=is_open,
            can_cancel=is_open and not run.cancel_requested,
            can_terminate=is_open,
            can_repair=is_open,
            can_reset=last_id > 1,
            can_archive=not is_open and not summary.archived_at,
        ),
    )


def report_pending(snapshot: Snapshot) -> Pending:
    """Where there are too many to show, those that fail or come due first are chosen."""
    calls = sorted(snapshot.all(Activity), key=lambda activity: not activity.mishaps)
    timers = sorted(snapshot.all(Timer), key=lambda timer: timer.due_at)
    children, task = snapshot.all(Child), None
    for each in snapshot.all(WorkflowTask):
        task = PendingWorkflowTask(
            "running" if each.started_at else "queued" if each.ready_at else "backing_off",
            each.attempt,
            moment(each.scheduled_at),
            moment_if_any(each.started_at),
            report_errors(snapshot.run.task_mishaps),
        )
    return Pending(
        task,
        [_report_activity(activity, snapshot.now) for activity in calls[:MOST_PENDING]],
        [PendingTimer(timer.name, moment(timer.due_at)) for timer in timers[:MOST_PENDING]],
        [PendingChild(c.workflow_id, c.run_id or None, c.type) for c in children[:MOST_PENDING]],
        len(calls) + len(timers) + len(children),
    )


def state_of(activity: Activity, now: Instant) -> TaskState:
    if activity.started_at:
        return "running"
    if activity.pause:
        return "paused"
    if activity.is_held:  # By a circuit breaker.
        return "held"
    return "backing_off" if activity.attempt_scheduled_at > now else "queued"


def _report_activity(activity: Activity, now: Instant) -> PendingActivity:
    definition, state = activities.definition_of(activity), state_of(activity, now)
    failure = Failure.FromString(activity.failure)
    return PendingActivity(
        activity_id=activity.name,
        activity_type=definition.activity_type.name,
        scheduled_event_id=activity.id,
        task_queue=activity.queue,
        state=state,
        attempt=activity.attempt,
        maximum_attempts=definition.retry_policy.maximum_attempts or None,
        scheduled_at=moment(activity.scheduled_at),
        started_at=moment_if_any(activity.started_at),
        next_attempt_at=moment(activity.attempt_scheduled_at) if state == "backing_off" else None,
        worker=activity.worker or None,
        last_heartbeat_at=moment_if_any(activity.heartbeat_at),
        heartbeat_details=values_of(Payloads.FromString(activity.heartbeat)),
        cancel_requested=bool(activity.cancel_requested_id),
        last_failure=report_failure(failure) if activity.failure else None,
        errors=report_errors(activity.mishaps),
    )
