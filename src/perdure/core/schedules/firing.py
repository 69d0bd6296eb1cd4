"""What becomes of actions: the overlap policies, and what the schedule learns of its runs.

Whoever acts on a schedule may be repeating another process's work, so every report here changes
nothing the second time.
"""

from collections.abc import Iterable
from datetime import UTC, datetime
from typing import NamedTuple, Self

from msgspec.structs import replace
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflow.v1 import NewWorkflowExecutionInfo

from perdure.api import enums
from perdure.core import limits
from perdure.core.records import ScheduledRunClosed
from perdure.core.schedules import arrivals
from perdure.core.schedules.records import Action, Cause, Schedule
from perdure.core.time import SECOND, Instant

# The deadline of a schedule that has work to do, whatever the time.
AT_ONCE: Instant = 1
STARTS_AT_ONCE = 100
RECENT_ACTIONS = 10


class Started(NamedTuple):
    request_id: str
    workflow_id: str
    run_id: str
    at: Instant

    @classmethod
    def of(cls, workflow_id: str, report: ScheduledRunClosed) -> Self:
        origin = report.origin
        return cls(origin.request_id, workflow_id, report.first_run_id, origin.started_at)


class NotStarted(NamedTuple):
    request_id: str
    # Why the start has become invalid since it was defined. Or else another run has its ID.
    refusal: str = ""


def due_at(schedule: Schedule) -> Instant | None:
    """When the schedule next needs `advance`. If that depends on a run, its end will say so."""
    if (
        schedule.starting
        or any(action.stop != action.stopped for action in schedule.running)
        or any(not action.held for action in schedule.waiting)
        or (schedule.waiting and not schedule.blocker)
        or arrivals.wants_backfill(schedule)
    ):
        return AT_ONCE
    if not (schedule.is_ticking and arrivals.room_for_ticks(schedule)):
        return None
    nominal = next(schedule.timetable.times(schedule.cursor), None)
    return nominal and schedule.timetable.fires_at(nominal, schedule.uid)


def advance(schedule: Schedule, now: Instant, last_number: int) -> None:
    """Take in the times that have come, and decide which actions start.

    The caller has just made sure that the blocker is still open. Requests after `last_number` came
    later, perhaps from a client who had seen it close, so they are left for the next time.
    """
    undecided = [action for action in schedule.waiting if action.number > last_number]
    del schedule.waiting[len(schedule.waiting) - len(undecided) :]
    arrivals.take_ticks(schedule, now)
    arrivals.take_backfill(schedule, last_number)
    _apply_policies(schedule)
    schedule.waiting = sorted(schedule.waiting + undecided, key=lambda action: action.number)


def _apply_policies(schedule: Schedule) -> None:
    actions, schedule.waiting = schedule.waiting, []
    policies = [action.policy or schedule.overlap for action in actions]
    displacers = [a for a, p in zip(actions, policies, strict=True) if p in arrivals.DISPLACING]
    blocker, holding = schedule.blocker, False
    for action, policy in zip(actions, policies, strict=True):
        overlaps = policy == enums.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL
        displaces = policy in arrivals.DISPLACING
        if action.cause is Cause.TICK and not schedule.is_ticking:
            schedule.dropped += schedule.paused
        elif displaces and action is not displacers[-1]:
            schedule.skipped += 1  # It would be stopped as soon as it began.
        elif overlaps and len(schedule.starting) >= STARTS_AT_ONCE:
            schedule.waiting.append(action)
        elif overlaps or blocker is None:
            _intend(schedule, action, policy)
            blocker = blocker if overlaps else action
        elif policy == enums.SCHEDULE_OVERLAP_POLICY_SKIP or (
            policy == enums.SCHEDULE_OVERLAP_POLICY_BUFFER_ONE and holding
        ):
            schedule.skipped += 1
        else:
            action.held = holding = True
            schedule.waiting.append(action)
            if displaces and blocker.stop != enums.SCHEDULE_OVERLAP_POLICY_TERMINATE_OTHER:
                blocker.stop = policy


def _intend(schedule: Schedule, action: Action, policy: int) -> None:
    action.policy, action.held = policy, False
    # Fixed now, as a repeated start is only recognised under the same workflow ID.
    action.workflow_id = NewWorkflowExecutionInfo.FromString(schedule.cargo.start).workflow_id
    if action.overlaps or not schedule.keep_workflow_id:
        action.workflow_id += f"-{timestamp(action.nominal_at)}"
    schedule.starting.append(action)
    if action.cause is Cause.TICK and schedule.limited:
        schedule.remaining -= 1
        schedule.revision += 1


def timestamp(instant: Instant) -> str:
    return f"{datetime.fromtimestamp(instant // SECOND, UTC):%Y-%m-%dT%H:%M:%SZ}"


def record_starts(schedule: Schedule, outcomes: Iterable[Started | NotStarted]) -> None:
    for outcome in outcomes:
        action = _find(schedule, schedule.starting, outcome.request_id)
        if action is None:
            continue
        schedule.starting.remove(action)
        if isinstance(outcome, Started):
            _, action.workflow_id, action.run_id, action.started_at = outcome
            schedule.started += 1
            schedule.running.append(action)
            schedule.recent = [*schedule.recent, action][-RECENT_ACTIONS:]
            if len(schedule.running) > limits.SCHEDULE_FOLLOWED_RUNS:
                schedule.running.remove(next(each for each in schedule.running if each.overlaps))
            continue
        if outcome.refusal:
            schedule.dropped += 1
            _explain(schedule, f"{action.workflow_id} could not start: {outcome.refusal}")
        else:
            schedule.skipped += 1
        if action.cause is Cause.TICK and schedule.limited:
            schedule.remaining += 1
            schedule.revision += 1


def record_stop(schedule: Schedule, request_id: str, policy: int) -> None:
    if action := _find(schedule, schedule.running, request_id):
        action.stopped = policy


def record_end(schedule: Schedule, workflow_id: str, report: ScheduledRunClosed) -> None:
    origin = report.origin
    # A short run's report can overtake the record of its start.
    record_starts(schedule, [Started.of(workflow_id, report)])
    action = _find(schedule, schedule.running, origin.request_id)
    if action is None:
        return
    schedule.running.remove(action)
    if recent := _find(schedule, schedule.recent, origin.request_id):
        recent.status = report.status
    event = HistoryEvent.FromString(report.close_event)
    if report.status == enums.WORKFLOW_EXECUTION_STATUS_COMPLETED and not action.overlaps:
        result = event.workflow_execution_completed_event_attributes.result.SerializeToString()
        schedule.cargo = replace(schedule.cargo, last_result=result or None, last_failure=None)
    elif report.status == enums.WORKFLOW_EXECUTION_STATUS_FAILED:
        _record_failure(schedule, action, event.workflow_execution_failed_event_attributes.failure)
    elif report.status == enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT:
        failure = Failure(message="workflow timeout", source="Server")
        failure.timeout_failure_info.timeout_type = enums.TIMEOUT_TYPE_START_TO_CLOSE
        _record_failure(schedule, action, failure)


def _record_failure(schedule: Schedule, action: Action, failure: Failure) -> None:
    if not action.overlaps:
        schedule.cargo = replace(schedule.cargo, last_failure=failure.SerializeToString())
    if schedule.pause_on_failure and not schedule.paused:
        schedule.paused = True
        _explain(schedule, f"paused because {action.workflow_id} failed: {failure.message}")


def _explain(schedule: Schedule, notes: str) -> None:
    # Within the limit, or a caller could not describe the schedule and send it back as an update.
    schedule.notes = notes.encode()[: limits.ID_BYTES].decode(errors="ignore")
    schedule.revision += 1


def _find(schedule: Schedule, actions: list[Action], request_id: str) -> Action | None:
    uid, _, number = request_id.partition("/")
    wanted = int(number) if uid == schedule.uid else 0
    return next((action for action in actions if action.number == wanted), None)
