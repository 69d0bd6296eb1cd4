"""Signals and cancellation requests, from a client or another workflow."""

from collections.abc import Iterable

from temporalio.api.common.v1 import Link, Payloads
from temporalio.api.history.v1 import (
    HistoryEvent,
    WorkflowExecutionCancelRequestedEventAttributes,
)
from temporalio.api.workflowservice.v1 import (
    RequestCancelWorkflowExecutionRequest,
    SignalWithStartWorkflowExecutionRequest,
    SignalWorkflowExecutionRequest,
)

from perdure.api import enums
from perdure.api.errors import NotFound
from perdure.core import fields, history, runs, workflow_tasks
from perdure.core.records import FirstTaskDelay, Receipt
from perdure.core.workflow import WAIT, Wait, Workflow


def signal(workflow: Workflow, request: SignalWorkflowExecutionRequest) -> Wait | None:
    event = draft(request, request.input)
    key = receipt_key(request.request_id)
    run = workflow.find_run(request.workflow_execution.run_id)
    receipt = workflow.receipt(key) if request.request_id else None
    if receipt and receipt.first_run_id == run.first_run_id:
        return None
    workflow.open_run(run.run_id)
    if must_wait(workflow):
        return WAIT
    history.check_room(workflow)
    deliver(workflow, event)
    if request.request_id:
        workflow.give_receipt(key, Receipt(run.run_id, run.first_run_id))
    return None


def draft(
    request: SignalWorkflowExecutionRequest | SignalWithStartWorkflowExecutionRequest,
    arguments: Payloads,
) -> HistoryEvent:
    fields.check_id("request_id", request.request_id, required=False)
    fields.check_size("the signal's input", arguments)
    event = HistoryEvent()
    signaled = event.workflow_execution_signaled_event_attributes
    signaled.signal_name = fields.check_name("signal_name", request.signal_name)
    signaled.identity = fields.check_length("identity", request.identity)
    signaled.request_id = request.request_id
    if arguments.payloads:
        signaled.input.CopyFrom(arguments)
    fields.copy_fields(request, signaled, "header")
    if request.links:
        event.links.extend(request.links)
    return event


def receipt_key(request_id: str) -> str:
    return f"signal:{request_id}"


def receipt_keys(request_id: str) -> list[str]:
    """The receipts that a signal reads. The ID is checked, as they may be read ahead of it."""
    is_given = fields.check_id("request_id", request_id, required=False)
    return [receipt_key(request_id)] if is_given else []


def must_wait(workflow: Workflow) -> bool:
    """Hold signals back for one task once a run has tried to close, or a stream would starve it."""
    task = workflow.task
    return task is not None and task.started_id > 0 and workflow.run.closing


def deliver(workflow: Workflow, event: HistoryEvent) -> None:
    workflow.arrive(enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED).MergeFrom(event)
    workflow_tasks.wake(workflow)


def cancel(workflow: Workflow, request: RequestCancelWorkflowExecutionRequest) -> None:
    first_run_id = request.first_execution_run_id
    # Naming the chain means its latest run, whichever run the caller last heard of.
    run = workflow.find_run("" if first_run_id else request.workflow_execution.run_id)
    if first_run_id and first_run_id != run.first_run_id:
        raise NotFound("workflow execution not found")
    if not run.closed_at:
        requested = WorkflowExecutionCancelRequestedEventAttributes(
            cause=request.reason, identity=fields.check_length("identity", request.identity)
        )
        request_cancel(workflow, requested, request.links)


def request_cancel(
    workflow: Workflow,
    requested: WorkflowExecutionCancelRequestedEventAttributes,
    links: Iterable[Link] = (),
) -> None:
    if workflow.run.cancel_requested:
        return
    workflow.run.cancel_requested = True
    workflow.touch_run()
    event = workflow.arrive(enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED)
    event.workflow_execution_cancel_requested_event_attributes.CopyFrom(requested)
    event.links.extend(links)
    for delay in list(workflow.all(FirstTaskDelay).values()):  # It need not wait to be cancelled.
        runs.end_delay(workflow, delay)
    workflow_tasks.wake(workflow)
