"""Batch operations: one action for many runs, and how far it has come.

A batch stores each page of its targets before it acts on them. After a crash the page is acted on
again, and a receipt at each target makes that change nothing.
"""

import math
from contextlib import suppress

from temporalio.api.batch.v1 import BatchOperationInfo
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import BatchOperationType
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import InvalidArgument, NotFound, Unimplemented
from perdure.core import (
    activity_controls,
    deletions,
    endings,
    fields,
    limits,
    resets,
    run_options,
    signals,
)
from perdure.core.records import Receipt, Run, Value
from perdure.core.time import Instant, put
from perdure.core.workflow import WAIT, Wait, Workflow

DEFAULT_RATE = 200.0
MOST_AT_ONCE = 100

TYPES = {
    "termination_operation": enums.BATCH_OPERATION_TYPE_TERMINATE,
    "cancellation_operation": enums.BATCH_OPERATION_TYPE_CANCEL,
    "signal_operation": enums.BATCH_OPERATION_TYPE_SIGNAL,
    "deletion_operation": enums.BATCH_OPERATION_TYPE_DELETE,
    "reset_operation": enums.BATCH_OPERATION_TYPE_RESET,
    "update_workflow_options_operation": enums.BATCH_OPERATION_TYPE_UPDATE_EXECUTION_OPTIONS,
    "unpause_activities_operation": enums.BATCH_OPERATION_TYPE_UNPAUSE_ACTIVITY,
    "reset_activities_operation": enums.BATCH_OPERATION_TYPE_RESET_ACTIVITY,
    "update_activity_options_operation": enums.BATCH_OPERATION_TYPE_UPDATE_ACTIVITY_OPTIONS,
}

Request = api.StartBatchOperationRequest


class Target(Value, frozen=True):
    workflow_id: str
    # Empty if the list named a workflow that does not exist.
    run_id: str
    # The chain of a run that was open. The action follows it through continue-as-new.
    first_run_id: str = ""


class Progress(Value, frozen=True):
    # Makes receipts unique, as a job ID is free again after retention.
    uuid: str
    type: int
    total: int
    completed: int = 0
    failed: int = 0
    page: tuple[Target, ...] = ()
    # Where the page after that begins. None if there is none.
    cursor: bytes | None = None
    error: str = ""
    # Which of `batch_sweeps` the cursor is in.
    sweep: int = 0

    @property
    def is_over(self) -> bool:
        return not self.page and self.cursor is None


class Batch(Value, frozen=True):
    namespace_id: int
    job_id: str
    started_at: Instant
    progress: Progress
    closed_at: Instant | None = None
    stopped_by: str | None = None
    version: int = 0


def kind_of(request: Request) -> str:
    return request.WhichOneof("operation") or ""


def identity_of(request: Request) -> str:
    return str(getattr(request, kind_of(request)).identity)


def listed_in(request: Request) -> list[WorkflowExecution]:
    return [
        *request.executions,
        *(
            WorkflowExecution(workflow_id=each.business_id, run_id=each.run_id)
            for each in request.target_executions
        ),
    ]


def rate_of(request: Request) -> float:
    return request.max_operations_per_second or DEFAULT_RATE


def page_size(request: Request) -> int:
    """A tenth of a second's worth, so that the rate is even and a stop is prompt."""
    return max(1, min(MOST_AT_ONCE, int(rate_of(request) / 10)))


def check(request: Request) -> None:
    fields.check_id("job_id", request.job_id)
    fields.check_name("reason", request.reason)
    if not (kind := kind_of(request)):
        raise InvalidArgument("the batch's operation is not set")
    if kind not in TYPES:
        raise Unimplemented(f"Perdure does not support StartBatchOperationRequest.{kind}")
    fields.check_length("identity", identity_of(request))
    if not 0 <= request.max_operations_per_second < math.inf:
        raise InvalidArgument("max_operations_per_second must be a positive number")
    listed = listed_in(request)
    # A blank filter is a slip far more often than it means every run.
    if bool(request.visibility_query.strip()) == bool(listed):
        raise InvalidArgument("give a batch either a filter or a list of executions")
    if len(listed) > limits.BATCH_LISTED:
        raise InvalidArgument(
            f"the list has {len(listed)} executions; the limit is {limits.BATCH_LISTED}"
        )
    for execution in listed:
        fields.check_id("workflow_id", execution.workflow_id)
        fields.check_run_id(execution.run_id)
    if any(each.type > enums.EXECUTION_TYPE_WORKFLOW for each in request.target_executions):
        raise Unimplemented("Perdure supports only workflows as target_executions")
    _check_operation(request, kind)


def _check_operation(request: Request, kind: str) -> None:
    operation = getattr(request, kind)
    if kind == "signal_operation":
        signals.draft(_signal(request), operation.input)
    elif kind == "termination_operation":
        fields.check_size("the termination's details", operation.details)
    elif kind == "reset_operation":
        fields.refuse_unbuilt(operation.options, "build_id")
        if not (operation.options.WhichOneof("target") or operation.reset_type):
            raise InvalidArgument("say to which workflow task the batch resets")
        fields.check_enum(operation, "reset_type")
        resets.check(reset_request(request, "check"))
    elif "activit" in kind:
        if not (operation.type or operation.match_all):
            raise InvalidArgument("name the activities' type, or match all")
        if kind == "update_activity_options_operation":
            activity_controls.check_mask(operation.update_mask, restore=operation.restore_original)
        else:
            fields.check_span("jitter", operation.jitter)


def resolve(workflow: Workflow, run_id: str) -> Target:
    """Pin down a listed execution, so that a second attempt cannot reach a later one."""
    try:
        return target_of(workflow.id, workflow.find_run(run_id))
    except NotFound:
        return Target(workflow.id, "")


def target_of(workflow_id: str, run: Run) -> Target:
    return Target(workflow_id, run.run_id, "" if run.closed_at else run.first_run_id)


def still_owed(workflow: Workflow, request: Request, uuid: str, run: Run) -> Target | None:
    """For a run of a later sweep: its chain, unless that has ended or had its turn already."""
    target, kind = Target(workflow.id, run.run_id, run.first_run_id), kind_of(request)
    if kind == "deletion_operation":
        return target
    key = _receipt_key(uuid, target)
    if kind == "reset_operation":
        key = resets.receipt_key(reset_request(request, uuid))
    return target if _goes_on(workflow, target) and not workflow.receipt(key) else None


def act(workflow: Workflow, request: Request, uuid: str, target: Target) -> Wait | None:
    """Apply any operation but a reset. A target that has ended or gone needs nothing."""
    kind = kind_of(request)
    if kind == "deletion_operation":
        latest = [workflow.run.run_id] if _goes_on(workflow, target) else []
        # In one call, which loads both before it changes either.
        deletions.delete_all(workflow, list(dict.fromkeys([*latest, target.run_id])))
        return None
    key = _receipt_key(uuid, target)
    if not _goes_on(workflow, target) or workflow.receipt(key):
        return None
    operation, identity = getattr(request, kind), identity_of(request)
    if kind == "termination_operation":
        details = operation.details if operation.HasField("details") else None
        endings.terminate(workflow, request.reason, identity, details)
    elif kind == "cancellation_operation":
        cancellation = api.RequestCancelWorkflowExecutionRequest
        signals.cancel(workflow, cancellation(reason=request.reason, identity=identity))
    elif kind == "signal_operation":
        if signals.signal(workflow, _signal(request)) is WAIT:
            return WAIT
    elif kind == "update_workflow_options_operation":
        options = api.UpdateWorkflowExecutionOptionsRequest(identity=identity)
        fields.copy_fields(operation, options, "workflow_execution_options", "update_mask")
        run_options.update(workflow, options)
    else:
        with suppress(NotFound):  # It has no such activity.
            _steer_activities(workflow, request, kind)
    workflow.give_receipt(key, Receipt(workflow.run.run_id))
    return None


def _goes_on(workflow: Workflow, target: Target) -> bool:
    return workflow.is_open and workflow.run.first_run_id == target.first_run_id


def _receipt_key(uuid: str, target: Target) -> str:
    return f"batch:{uuid}:{target.first_run_id}"


def _signal(request: Request) -> api.SignalWorkflowExecutionRequest:
    operation = request.signal_operation
    signal = api.SignalWorkflowExecutionRequest(
        signal_name=operation.signal, identity=operation.identity
    )
    fields.copy_fields(operation, signal, "input", "header")
    return signal


def _steer_activities(workflow: Workflow, request: Request, kind: str) -> None:
    """These operations have the fields of the call for one run, but for a name or two."""
    given = {field.name: value for field, value in getattr(request, kind).ListFields()}
    if kind == "unpause_activities_operation":
        if given.pop("match_all", False):
            given["unpause_all"] = True
        activity_controls.unpause(workflow, api.UnpauseActivityRequest(**given))
    elif kind == "reset_activities_operation":
        given.pop("reset_attempts", None)  # A reset always does.
        activity_controls.reset(workflow, api.ResetActivityRequest(**given))
    else:
        activity_controls.update_options(workflow, api.UpdateActivityOptionsRequest(**given))


def reset_request(request: Request, uuid: str) -> api.ResetWorkflowExecutionRequest:
    """What the resets share. With one request ID, a workflow ID is reset only once."""
    operation = request.reset_operation
    return api.ResetWorkflowExecutionRequest(
        request_id=f"batch:{uuid}",
        reason=request.reason,
        identity=operation.identity,
        workflow_task_finish_event_id=operation.options.workflow_task_id,
        reset_reapply_type=operation.options.reset_reapply_type or operation.reset_reapply_type,
        reset_reapply_exclude_types=operation.options.reset_reapply_exclude_types,
        post_reset_operations=operation.post_reset_operations,
    )


def resets_to_first_task(request: Request) -> bool:
    operation = request.reset_operation
    if target := operation.options.WhichOneof("target"):
        return target == "first_workflow_task"
    return operation.reset_type == enums.RESET_TYPE_FIRST_WORKFLOW_TASK


def summarise(batch: Batch, info: BatchOperationInfo | api.DescribeBatchOperationResponse) -> None:
    info.job_id = batch.job_id
    info.operation_type = BatchOperationType.ValueType(batch.progress.type)
    put(info.start_time, batch.started_at)
    info.state = enums.BATCH_OPERATION_STATE_RUNNING
    if batch.closed_at:
        put(info.close_time, batch.closed_at)
        cut_short = batch.stopped_by is not None or batch.progress.error
        info.state = (
            enums.BATCH_OPERATION_STATE_FAILED
            if cut_short
            else enums.BATCH_OPERATION_STATE_COMPLETED
        )


def describe(batch: Batch, request: Request) -> api.DescribeBatchOperationResponse:
    progress = batch.progress
    reply = api.DescribeBatchOperationResponse(
        total_operation_count=progress.total,
        complete_operation_count=progress.completed,
        failure_operation_count=progress.failed,
        identity=identity_of(request),
        reason=request.reason,
        query=request.visibility_query,
    )
    if ending := batch.stopped_by or progress.error:
        reply.reason += f" ({ending})"
    for each in listed_in(request):
        reply.executions.add(
            type=enums.EXECUTION_TYPE_WORKFLOW, business_id=each.workflow_id, run_id=each.run_id
        )
    summarise(batch, reply)
    return reply
