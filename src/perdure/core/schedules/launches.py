"""A schedule's dealings with a workflow: rules that start its run, look at it and stop it."""

from temporalio.api.history.v1 import WorkflowExecutionCancelRequestedEventAttributes
from temporalio.api.workflow.v1 import NewWorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import StartWorkflowExecutionRequest

from perdure.api import enums
from perdure.api.errors import AlreadyExists
from perdure.core import attributes, endings, signals, starts
from perdure.core.attributes import Type
from perdure.core.records import TO_SCHEDULE, Origin, Receipt, ScheduledRunClosed
from perdure.core.schedules.firing import Started
from perdure.core.schedules.records import Action, Cause, Schedule
from perdure.core.time import SECOND
from perdure.core.workflow import Workflow

IDENTITY = "scheduler"


def workflow_ids(schedule: Schedule, action: Action) -> list[str]:
    """The IDs to try in turn. Two triggers in one second, say, would both want the first."""
    # An open run with a backfill's ID is already doing the work of that time.
    if action.cause is Cause.BACKFILL or (schedule.keep_workflow_id and not action.overlaps):
        return [action.workflow_id]
    return [action.workflow_id, f"{action.workflow_id}-{action.number}"]


def request_for(
    schedule: Schedule, start: NewWorkflowExecutionInfo, action: Action
) -> StartWorkflowExecutionRequest:
    request = StartWorkflowExecutionRequest(
        **{field.name: value for field, value in start.ListFields()},
        identity=IDENTITY,
        request_id=schedule.request_id_of(action),
    )
    fields = request.search_attributes.indexed_fields
    fields["TemporalScheduledById"].CopyFrom(attributes.encode(Type.Keyword, schedule.id))
    nominal_at = action.nominal_at // SECOND * SECOND
    fields["TemporalScheduledStartTime"].CopyFrom(attributes.encode(Type.Datetime, nominal_at))
    if not action.overlaps:
        if schedule.cargo.last_result:
            request.last_completion_result.MergeFromString(schedule.cargo.last_result)
        if schedule.cargo.last_failure:
            request.continued_failure.MergeFromString(schedule.cargo.last_failure)
    return request


def start(
    workflow: Workflow, request: StartWorkflowExecutionRequest, schedule_id: str
) -> Started | None:
    """Return None if another run has the ID. However often this is asked, the answer is one."""
    refusal_key = f"schedule:{request.request_id}"
    if workflow.receipt(refusal_key):
        return None
    for report in workflow.all(ScheduledRunClosed).values():
        if report.origin.request_id == request.request_id:  # The run itself may be deleted.
            return Started.of(workflow.id, report)
    try:
        reply, began = starts.start(workflow, request)
    except AlreadyExists:
        # Or a slower process could succeed here later, when the action has run under its next ID.
        workflow.give_receipt(refusal_key, Receipt(workflow.run.run_id, refused=True))
        return None
    run = workflow.find_run(reply.run_id)
    if began:
        run.origin = Origin(schedule_id, request.request_id, run.started_at)
    return Started(request.request_id, workflow.id, run.run_id, run.started_at)


def look(workflow: Workflow, origin: Origin, first_run_id: str) -> ScheduledRunClosed | None:
    """How the chain of runs ended, or None if it is still open."""
    if _is_open(workflow, first_run_id):
        return None
    for report in workflow.all(ScheduledRunClosed).values():
        if report.first_run_id == first_run_id:
            return report
    # The schedule has just had the report, and will ignore this one. Failing that, the run has
    # vanished, and must not hold the schedule up.
    status = enums.WORKFLOW_EXECUTION_STATUS_UNSPECIFIED
    return ScheduledRunClosed(
        origin, first_run_id, status, b"", target=TO_SCHEDULE, run_id=first_run_id, event_id=0
    )


def stop(workflow: Workflow, first_run_id: str, policy: int) -> None:
    if not _is_open(workflow, first_run_id):
        return
    reason = "the schedule's overlap policy"
    if policy == enums.SCHEDULE_OVERLAP_POLICY_TERMINATE_OTHER:
        endings.terminate(workflow, reason, IDENTITY)
    else:
        requested = WorkflowExecutionCancelRequestedEventAttributes(cause=reason, identity=IDENTITY)
        signals.request_cancel(workflow, requested)


def _is_open(workflow: Workflow, first_run_id: str) -> bool:
    return workflow.is_open and workflow.run.first_run_id == first_run_id
