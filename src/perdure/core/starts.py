"""A client starts a workflow: request IDs, and what happens when the workflow ID is taken."""

from typing import NamedTuple

from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    SignalWithStartWorkflowExecutionRequest,
    SignalWithStartWorkflowExecutionResponse,
    StartWorkflowExecutionRequest,
    StartWorkflowExecutionResponse,
    UpdateWorkflowExecutionRequest,
)

from perdure.api import enums
from perdure.api.errors import AlreadyExists, InvalidArgument, ServiceError
from perdure.core import (
    endings,
    fields,
    history,
    ranks,
    runs,
    signals,
    updates,
    versioning,
    workflow_tasks,
)
from perdure.core.records import Queue, QueueKind, Receipt, Run
from perdure.core.routing import NO_PIN
from perdure.core.time import put
from perdure.core.workflow import WAIT, Wait, Workflow

UNBUILT = (
    "completion_callbacks",
    "on_conflict_options",
    "time_skipping_config",
)
FAILED_STATUSES = (
    enums.WORKFLOW_EXECUTION_STATUS_FAILED,
    enums.WORKFLOW_EXECUTION_STATUS_CANCELED,
    enums.WORKFLOW_EXECUTION_STATUS_TERMINATED,
    enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT,
)


class Blame(NamedTuple):
    """Which of two joined operations was refused, and why."""

    operation: int
    error: ServiceError


def start(
    workflow: Workflow, request: StartWorkflowExecutionRequest, *, eager: bool = False
) -> tuple[StartWorkflowExecutionResponse, bool]:
    """Return the reply, and whether this very call began the run."""
    event = _draft(workflow, request)
    started = event.workflow_execution_started_event_attributes
    if request.HasField("continued_failure"):
        fields.cut_causes(request.continued_failure)
        started.continued_failure.CopyFrom(request.continued_failure)
    fields.copy_fields(request, started, "last_completion_result")
    if earlier := _earlier_start(workflow, request.request_id):
        return _reply(earlier, started=True), False
    conflict = request.workflow_id_conflict_policy or enums.WORKFLOW_ID_CONFLICT_POLICY_FAIL
    if not make_way(workflow, request.workflow_id_reuse_policy, conflict):
        return _reply(workflow.run, started=False), False
    if eager and not (request.cron_schedule or started.HasField("first_workflow_task_backoff")):
        started.eager_execution_accepted = True
    run = runs.begin_chain(workflow, event, request.request_id)
    workflow_tasks.wake(workflow)
    return _reply(run, started=True), True


def may_start_eagerly(
    workflow: Workflow, request: StartWorkflowExecutionRequest, version: str
) -> bool:
    """Whether the first workflow task may go to the caller's own worker, without being queued."""
    if request.HasField("priority"):
        fields.check_priority(request.priority)
        if not ranks.may_skip_queue(ranks.rank_of(request.priority.SerializeToString())):
            return False
    pin = NO_PIN
    if request.HasField("versioning_override"):
        override = versioning.read_override(request.versioning_override)
        pin = override.version if override else NO_PIN
    queue = Queue(workflow.namespace.id, QueueKind.WORKFLOW, request.task_queue.name)
    routing = workflow.environment.routing()
    return routing.passage(queue) is None and routing.target(queue, pin, workflow.id) == version


def signal_with_start(
    workflow: Workflow, request: SignalWithStartWorkflowExecutionRequest
) -> SignalWithStartWorkflowExecutionResponse | Wait:
    event = _draft(workflow, request)
    signal = signals.draft(request, request.signal_input)
    conflict = request.workflow_id_conflict_policy or enums.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING
    if conflict == enums.WORKFLOW_ID_CONFLICT_POLICY_FAIL:
        raise InvalidArgument("signal-with-start cannot have the conflict policy FAIL")
    key = signals.receipt_key(request.request_id)
    receipt = workflow.receipt(key) if request.request_id else None
    if receipt is None:
        if signals.must_wait(workflow):
            return WAIT
        if begins := make_way(workflow, request.workflow_id_reuse_policy, conflict):
            runs.begin_chain(workflow, event)
        else:
            history.check_room(workflow)
        signals.deliver(workflow, signal)
        receipt = Receipt(workflow.run.run_id, workflow.run.first_run_id, started=begins)
        if request.request_id:
            workflow.give_receipt(key, receipt)
    return SignalWithStartWorkflowExecutionResponse(
        run_id=receipt.run_id, first_execution_run_id=receipt.first_run_id, started=receipt.started
    )


def update_with_start(
    workflow: Workflow,
    request: StartWorkflowExecutionRequest,
    update: UpdateWorkflowExecutionRequest,
) -> StartWorkflowExecutionResponse | Blame:
    """Start the workflow unless it runs, and send it the update: both, or neither."""
    update_id, run = update.request.meta.update_id, workflow.current
    if run and updates.was_taken(workflow, update_id):
        reply = _reply(
            run, started=bool(request.request_id) and request.request_id == run.request_id
        )
    else:
        try:
            reply, began = start(workflow, request)
        except ServiceError as error:
            return Blame(0, error)
        if began:
            updates.enqueue(workflow, update)
            return reply
    if workflow.find_run(reply.run_id).first_run_id != workflow.run.first_run_id:
        return reply  # A late retry. Its update belongs to that earlier chain, not to this one.
    try:
        updates.admit(workflow, update)
    except ServiceError as error:
        return Blame(1, error)
    return reply


def make_way(workflow: Workflow, reuse: int, conflict: int) -> bool:
    """Apply the ID policies. Return whether a new run may begin, or else the open one serves."""
    run = workflow.current
    if run is None:
        return True
    if not run.closed_at:
        if (
            conflict == enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
            or reuse == enums.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING
        ):
            endings.terminate(
                workflow, "TerminateIfRunning WorkflowIdReusePolicy", "history-service"
            )
            return True
        if conflict == enums.WORKFLOW_ID_CONFLICT_POLICY_USE_EXISTING:
            return False
        why = "is already running"
    elif reuse == enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE:
        why = "already finished, and the ID reuse policy rejects duplicates"
    elif (
        reuse == enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE_FAILED_ONLY
        and run.status not in FAILED_STATUSES
    ):
        why = "already finished successfully, and the ID reuse policy allows only failed ones again"
    else:
        return True
    raise AlreadyExists(
        f"Workflow execution {why}. WorkflowId: {workflow.id}, RunId: {run.run_id}.",
        WorkflowExecutionAlreadyStartedFailure(
            start_request_id=run.request_id,
            run_id=run.run_id,
            first_execution_run_id=run.first_run_id,
        ),
    )


def _draft(
    workflow: Workflow,
    request: StartWorkflowExecutionRequest | SignalWithStartWorkflowExecutionRequest,
) -> HistoryEvent:
    fields.refuse_unbuilt(request, *UNBUILT)
    fields.check_id("request_id", request.request_id, required=False)
    _check_policies(request)
    timeout = fields.span_in(request, "workflow_execution_timeout")
    event = runs.draft(workflow, request, timeout)
    started = event.workflow_execution_started_event_attributes
    started.identity = fields.check_length("identity", request.identity)
    if delay := fields.span_in(request, "workflow_start_delay"):
        if request.cron_schedule:
            raise InvalidArgument("cron_schedule and workflow_start_delay may not be used together")
        put(started.first_workflow_task_backoff, delay)
    if request.HasField("priority"):
        fields.check_priority(request.priority)
        started.priority.CopyFrom(request.priority)
    if request.HasField("versioning_override"):
        override = versioning.read_override(request.versioning_override)
        versioning.put_override(started.versioning_override, override)
    fields.copy_fields(request, event, "user_metadata")
    if request.links:
        event.links.extend(request.links)
    return event


def _check_policies(
    request: StartWorkflowExecutionRequest | SignalWithStartWorkflowExecutionRequest,
) -> None:
    reuse, conflict = request.workflow_id_reuse_policy, request.workflow_id_conflict_policy
    if reuse:
        fields.check_enum(request, "workflow_id_reuse_policy")
    if not conflict:
        return
    fields.check_enum(request, "workflow_id_conflict_policy")
    if reuse == enums.WORKFLOW_ID_REUSE_POLICY_TERMINATE_IF_RUNNING:
        raise InvalidArgument("the reuse policy TERMINATE_IF_RUNNING excludes a conflict policy")
    if (
        reuse == enums.WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE
        and conflict == enums.WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING
    ):
        raise InvalidArgument(
            "the reuse policy REJECT_DUPLICATE excludes the conflict policy TERMINATE_EXISTING"
        )


def _earlier_start(workflow: Workflow, request_id: str) -> Run | None:
    """The run that this request began when it was first sent."""
    if not request_id or workflow.current is None:
        return None
    if workflow.current.request_id == request_id:
        return workflow.current
    receipt = workflow.receipt(runs.start_receipt_key(request_id))
    if receipt and workflow.has_run(receipt.run_id):
        return workflow.find_run(receipt.run_id)
    return None


def _reply(run: Run, *, started: bool) -> StartWorkflowExecutionResponse:
    return StartWorkflowExecutionResponse(
        run_id=run.run_id,
        first_execution_run_id=run.first_run_id,
        started=started,
        status=enums.WorkflowExecutionStatus.ValueType(run.status),
    )
