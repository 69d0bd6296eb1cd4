"""A workflow signals or cancels another, and learns how that went."""

from temporalio.api.command.v1 import Command, SignalExternalWorkflowExecutionCommandAttributes
from temporalio.api.history.v1 import (
    ExternalWorkflowExecutionCancelRequestedEventAttributes,
    ExternalWorkflowExecutionSignaledEventAttributes,
    HistoryEvent,
    RequestCancelExternalWorkflowExecutionFailedEventAttributes,
    RequestCancelExternalWorkflowExecutionInitiatedEventAttributes,
    SignalExternalWorkflowExecutionFailedEventAttributes,
    SignalExternalWorkflowExecutionInitiatedEventAttributes,
)

from perdure.api import enums
from perdure.core import fields, letters, workflow_tasks
from perdure.core.commands import Apply, Completion, check_namespace
from perdure.core.records import CancelExternal, Receipt, Run, SignalExternal
from perdure.core.workflow import Workflow

Outcome = (
    ExternalWorkflowExecutionSignaledEventAttributes
    | SignalExternalWorkflowExecutionFailedEventAttributes
    | ExternalWorkflowExecutionCancelRequestedEventAttributes
    | RequestCancelExternalWorkflowExecutionFailedEventAttributes
)
Initiated = (
    SignalExternalWorkflowExecutionInitiatedEventAttributes
    | RequestCancelExternalWorkflowExecutionInitiatedEventAttributes
)


def plan_signal(completion: Completion, command: Command) -> Apply:
    workflow = completion.workflow
    asked = command.signal_external_workflow_execution_command_attributes
    check_namespace(workflow, asked.namespace)
    target = fields.check_id("workflow_id", asked.execution.workflow_id)
    fields.check_run_id(asked.execution.run_id)
    fields.check_name("signal_name", asked.signal_name)
    fields.check_size("the signal's input", asked.input)

    def apply() -> None:
        event = completion.record(
            enums.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED, command
        )
        letter = SignalExternal(
            asked.execution.run_id,
            asked.child_workflow_only,
            draft_signal(workflow, workflow.run, asked),
            asked.control,
            target=target,
            run_id=workflow.run.run_id,
            event_id=event.event_id,
        )
        initiated = event.signal_external_workflow_execution_initiated_event_attributes
        initiated.signal_name = asked.signal_name
        fields.copy_fields(asked, initiated, "input", "header")
        _initiate(completion, initiated, letter)

    return apply


def draft_signal(
    workflow: Workflow, sender: Run, asked: SignalExternalWorkflowExecutionCommandAttributes
) -> bytes:
    """The event that the target will get."""
    signal = HistoryEvent()
    signaled = signal.workflow_execution_signaled_event_attributes
    signaled.signal_name = asked.signal_name
    signaled.identity = "history-service"
    workflow.identify(signaled.external_workflow_execution, sender)
    fields.copy_fields(asked, signaled, "input", "header")
    return signal.SerializeToString()


def plan_cancel(completion: Completion, command: Command) -> Apply:
    workflow = completion.workflow
    asked = command.request_cancel_external_workflow_execution_command_attributes
    check_namespace(workflow, asked.namespace)
    target = fields.check_id("workflow_id", asked.workflow_id)
    fields.check_run_id(asked.run_id)

    def apply() -> None:
        event = completion.record(
            enums.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED, command
        )
        letter = CancelExternal(
            asked.run_id,
            asked.child_workflow_only,
            asked.reason,
            asked.control,
            target=target,
            run_id=workflow.run.run_id,
            event_id=event.event_id,
        )
        initiated = event.request_cancel_external_workflow_execution_initiated_event_attributes
        initiated.reason = asked.reason
        _initiate(completion, initiated, letter)

    return apply


def record_signal(workflow: Workflow, letter: SignalExternal, receipt: Receipt) -> None:
    if receipt.refused:
        event = workflow.arrive(enums.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED)
        failed = event.signal_external_workflow_execution_failed_event_attributes
        failed.control = letter.control
        failed.cause = (
            enums.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_SIGNAL_COUNT_LIMIT_EXCEEDED
            if receipt.full
            else enums.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_EXTERNAL_WORKFLOW_EXECUTION_NOT_FOUND  # noqa: E501
        )
        _conclude(workflow, failed, letter)
    else:
        event = workflow.arrive(enums.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED)
        signaled = event.external_workflow_execution_signaled_event_attributes
        signaled.control = letter.control
        _conclude(workflow, signaled, letter)


def record_cancel(workflow: Workflow, letter: CancelExternal, receipt: Receipt) -> None:
    if receipt.refused:
        event = workflow.arrive(enums.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED)
        failed = event.request_cancel_external_workflow_execution_failed_event_attributes
        failed.control = letter.control
        failed.cause = enums.CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_EXTERNAL_WORKFLOW_EXECUTION_NOT_FOUND  # noqa: E501
        _conclude(workflow, failed, letter)
    else:
        event = workflow.arrive(enums.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED)
        requested = event.external_workflow_execution_cancel_requested_event_attributes
        _conclude(workflow, requested, letter)


def _initiate(
    completion: Completion, initiated: Initiated, letter: SignalExternal | CancelExternal
) -> None:
    initiated.workflow_task_completed_event_id = completion.event_id
    initiated.child_workflow_only = letter.child_only
    initiated.control = letter.control  # The Go SDK matches outcomes to commands by this.
    _name_target(completion.workflow, initiated, letter)
    letters.post(completion.workflow, letter)


def _conclude(
    workflow: Workflow, outcome: Outcome, letter: SignalExternal | CancelExternal
) -> None:
    outcome.initiated_event_id = letter.event_id
    _name_target(workflow, outcome, letter)
    workflow_tasks.wake(workflow)


def _name_target(
    workflow: Workflow, attributes: Initiated | Outcome, letter: SignalExternal | CancelExternal
) -> None:
    attributes.namespace = workflow.namespace.name
    attributes.namespace_id = workflow.namespace.uuid
    attributes.workflow_execution.workflow_id = letter.target
    attributes.workflow_execution.run_id = letter.target_run_id
