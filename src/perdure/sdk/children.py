"""Other workflows, as workflow code sees them: children, and any workflow by its ID."""

import asyncio
from collections.abc import Mapping, Sequence
from typing import Any, overload

from temporalio.api.enums.v1 import (
    EventType,
    ParentClosePolicy,
    StartChildWorkflowExecutionFailedCause,
)
from temporalio.api.failure.v1 import Failure as FailureMessage
from temporalio.api.history.v1 import HistoryEvent

from perdure.api.errors import AlreadyExists, InvalidArgument, NotFound
from perdure.sdk import steps
from perdure.sdk.attributes import write_attributes
from perdure.sdk.failures import decode_failure
from perdure.sdk.messages import Signal, name_of, write_signal
from perdure.sdk.options import ChildOptions, choice, duration, refuse_unknown, text, write_priority
from perdure.sdk.payloads import Signature
from perdure.sdk.run import Run
from perdure.sdk.steps import Step

_ON_PARENT_CLOSE = {
    "cancel": ParentClosePolicy.PARENT_CLOSE_POLICY_REQUEST_CANCEL,
    "terminate": ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE,
    "abandon": ParentClosePolicy.PARENT_CLOSE_POLICY_ABANDON,
}
_Cause = StartChildWorkflowExecutionFailedCause
_ID_TAKEN = _Cause.START_CHILD_WORKFLOW_EXECUTION_FAILED_CAUSE_WORKFLOW_ALREADY_EXISTS


class External:
    """Another workflow. Requests raise `NotFound` when it is not running."""

    def __init__(self, run: Run, workflow_id: str) -> None:
        self._run = run
        self.id = workflow_id

    @overload
    async def signal(self, signal: Signal[None] | str) -> None: ...
    @overload
    async def signal[T](self, signal: Signal[T], value: T) -> None: ...
    @overload
    async def signal(self, signal: str, value: object) -> None: ...
    async def signal(self, signal: Signal[Any] | str, value: object = None) -> None:
        step = Step(steps.SIGNAL_OTHER)
        step.attributes.execution.workflow_id = self.id
        step.attributes.signal_name = name_of(signal)
        write_signal(signal, value, step.attributes.input)
        await self._send(step, EventType.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED)

    async def cancel(self) -> None:
        """Ask the workflow to stop. This does not wait until it has."""
        delivered = EventType.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED
        await self._send(self._cancellation(), delivered)

    def _cancellation(self) -> Step:
        step = Step(steps.CANCEL_OTHER)
        step.attributes.workflow_id = self.id
        return step

    async def _send(self, step: Step, delivered: EventType.ValueType) -> None:
        # A later workflow may have taken the ID of a child that has finished.
        step.attributes.child_workflow_only = isinstance(self, Child)
        self._run.take(step)
        outcome = await step.wait(self._run.loop)
        if outcome.event_type != delivered:
            raise NotFound(f"workflow {self.id!r} is not running")


class Child[R](External):
    """A child workflow that has started."""

    def __init__(self, run: Run, workflow_id: str, end: Step, signature: Signature) -> None:
        super().__init__(run, workflow_id)
        self._end = end
        self._signature = signature

    async def result(self) -> R:
        """Wait for the child. As with a task, cancelling the wait cancels the child."""
        try:
            outcome = await self._end.wait(self._run.loop)
        except asyncio.CancelledError:
            await self._stop()
            raise
        if outcome.event_type != EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_COMPLETED:
            raise decode_failure(_failure(outcome))
        result: R = self._signature.read_result(steps.attributes_of(outcome).result)
        return result

    async def _stop(self) -> None:
        if self._run.loop.evicted:
            return
        if self._end.ended:
            self._run.steps.was_cancelled_too_late = True
        else:
            step = self._cancellation()
            step.attributes.child_workflow_only = True
            self._run.take(step)
            await self._run.see_out(self._end)


async def start(
    run: Run,
    name: str,
    signature: Signature,
    args: Sequence[object],
    kwargs: Mapping[str, object],
    options: ChildOptions,
) -> Child[Any]:
    step = _start_step(run, name, options)
    signature.write_arguments(args, kwargs, step.attributes.input)
    if options.get("match_arguments", True):
        step.signature = signature
    end = step.then = Step(steps.CHILD)
    run.take(step)

    def child_from(outcome: HistoryEvent) -> Child[Any] | None:
        if outcome.event_type != EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
            return None
        # History's ID, not the command's: a reset has changed the run ID that it was made from.
        workflow_id = steps.attributes_of(outcome).workflow_execution.workflow_id
        return Child(run, workflow_id, end, signature)

    try:
        outcome = await step.wait(run.loop)
    except asyncio.CancelledError:
        sent = not (run.loop.evicted or run.steps.withdraw(step))
        if sent and (child := child_from(await run.see_out(step))):
            await child._stop()
        raise
    if child := child_from(outcome):
        return child
    refusal = outcome.start_child_workflow_execution_failed_event_attributes
    if refusal.cause == _ID_TAKEN:
        raise AlreadyExists(f"workflow {refusal.workflow_id!r} is already running")
    raise InvalidArgument(f"{refusal.workflow_id!r} did not start: {_Cause.Name(refusal.cause)}")


async def call(
    run: Run, name: str, signature: Signature, args: Sequence[object], kwargs: Mapping[str, object]
) -> Any:
    child = await start(run, name, signature, args, kwargs, {})
    return await child.result()


def _start_step(run: Run, name: str, options: ChildOptions) -> Step:
    refuse_unknown(options, ChildOptions.__annotations__)
    run.children_started += 1
    step = Step(steps.CHILD)
    child = step.attributes
    child.workflow_type.name = name
    child.workflow_id = text("id", options.get("id", f"{run.run_id}-child-{run.children_started}"))
    child.task_queue.name = text("queue", options.get("queue", run.queue))
    child.parent_close_policy = choice(
        "on_parent_close", options.get("on_parent_close", "cancel"), _ON_PARENT_CLOSE
    )
    write_priority(options, child.priority)
    if "attributes" in options:
        write_attributes(options["attributes"], child.search_attributes)
    if "timeout" in options:
        child.workflow_execution_timeout.FromTimedelta(duration("timeout", options["timeout"]))
    return step


def _failure(outcome: HistoryEvent) -> FailureMessage:
    ending = steps.attributes_of(outcome)
    failure = FailureMessage(message=f"child workflow {ending.workflow_type.name!r} failed")
    info = failure.child_workflow_execution_failure_info
    info.workflow_execution.CopyFrom(ending.workflow_execution)
    info.workflow_type.CopyFrom(ending.workflow_type)
    match outcome.event_type:
        case EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_CANCELED:
            failure.cause.canceled_failure_info.SetInParent()
        case EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TERMINATED:
            failure.cause.terminated_failure_info.SetInParent()
        case EventType.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_TIMED_OUT:
            failure.cause.timeout_failure_info.SetInParent()
        case _:
            failure.cause.CopyFrom(ending.failure)
    return failure
