"""A handle on one workflow: its result, its messages and its fate."""

from datetime import timedelta
from typing import Any, cast, overload
from uuid import uuid4

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, HistoryEventFilterType
from temporalio.api.errordetails.v1 import QueryFailedFailure
from temporalio.api.failure.v1 import Failure as FailureMessage
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice import v1 as rpc
from temporalio.client import WorkflowHistory

from perdure.api.errors import DeadlineExceeded, InvalidArgument
from perdure.sdk import errors, interventions
from perdure.sdk.connection import LONG_POLL_S, Connection
from perdure.sdk.descriptions import Description, describe
from perdure.sdk.failures import wrap_failure
from perdure.sdk.messages import Query, Signal, Update, name_of, write_signal
from perdure.sdk.options import duration
from perdure.sdk.payloads import Signature
from perdure.sdk.steps import attributes_of
from perdure.sdk.updates import ACCEPTED, UpdateCall

QUERY_TIMEOUT = timedelta(seconds=30)

_CLOSE_EVENT = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT


class Handle[R = Any]:
    """It follows its workflow through continue-as-new, unless it was made for one run."""

    def __init__(
        self,
        connection: Connection,
        id: str,
        signature: Signature,
        *,
        started_run_id: str = "",
        first_run_id: str = "",
        pinned_run_id: str = "",
    ) -> None:
        self.id = id
        self.run_id = started_run_id or pinned_run_id or None
        """The run that was started or asked for, if any."""
        self._connection = connection
        self._signature = signature
        self._pinned_run_id = pinned_run_id
        # Names the chain of runs that was started, so that a later holder of the ID is spared.
        self._first_run_id = first_run_id

    def __repr__(self) -> str:
        return f"<workflow {self.id!r}>"

    @property
    def _execution(self) -> WorkflowExecution:
        return WorkflowExecution(workflow_id=self.id, run_id=self._pinned_run_id)

    async def result(self) -> R:
        """Wait for the end, through any continue-as-new. Raises `WorkflowFailed` or a subclass."""
        run_id = self.run_id or ""
        while True:
            event = await self._closing_event(run_id)
            ending = attributes_of(event)
            run_id = getattr(ending, "new_execution_run_id", "")
            if not run_id:
                break
        subject = f"workflow {self.id!r}"
        match event.event_type:
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED:
                result: R = self._signature.read_result(ending.result)
                return result
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED:
                raise errors.WorkflowCancelled(f"{subject} was cancelled")
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED:
                reason = ending.reason or "no reason was given"
                raise errors.WorkflowTerminated(f"{subject} was terminated: {reason}")
            case EventType.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT:
                raise errors.WorkflowTimedOut(f"{subject} timed out")
            case _:
                raise wrap_failure(errors.WorkflowFailed, f"{subject} failed", ending.failure)

    async def _closing_event(self, run_id: str) -> HistoryEvent:
        request = rpc.GetWorkflowExecutionHistoryRequest(
            namespace=self._connection.namespace,
            wait_new_event=True,
            history_event_filter_type=_CLOSE_EVENT,
        )
        request.execution.workflow_id, request.execution.run_id = self.id, run_id
        while True:
            try:
                page = await self._connection.call(
                    request, rpc.GetWorkflowExecutionHistoryResponse, LONG_POLL_S
                )
            except DeadlineExceeded:
                continue
            if events := page.history.events:
                return events[-1]
            request.next_page_token = page.next_page_token

    @overload
    async def signal(self, signal: Signal[None] | str) -> None: ...
    @overload
    async def signal[T](self, signal: Signal[T], value: T) -> None: ...
    @overload
    async def signal(self, signal: str, value: object) -> None: ...
    async def signal(self, signal: Signal[Any] | str, value: object = None) -> None:
        """Send a value, and return once it is durable."""
        request = rpc.SignalWorkflowExecutionRequest(
            namespace=self._connection.namespace,
            workflow_execution=self._execution,
            signal_name=name_of(signal),
            identity=self._connection.identity,
            request_id=str(uuid4()),
        )
        write_signal(signal, value, request.input)
        await self._connection.call(request, rpc.SignalWorkflowExecutionResponse)

    async def query[*Args, Answer = Any](
        self, query: Query[*Args, Answer] | str, *args: *Args, timeout: timedelta = QUERY_TIMEOUT
    ) -> Answer:
        """Ask the workflow, running or finished. A worker must be there to answer."""
        name = name_of(query)
        subject = f"query {name!r}"
        signature = query.signature if isinstance(query, Query) else Signature.untyped(subject)
        request = rpc.QueryWorkflowRequest(
            namespace=self._connection.namespace, execution=self._execution
        )
        request.query.query_type = name
        signature.write_arguments(args, None, request.query.query_args)
        timeout_s = duration("timeout", timeout).total_seconds()
        try:
            reply = await self._connection.call(request, rpc.QueryWorkflowResponse, timeout_s)
        except InvalidArgument as error:
            if not isinstance(error.detail, QueryFailedFailure):
                raise
            failure = FailureMessage(message=str(error))
            failure.MergeFrom(error.detail.failure)
            raise wrap_failure(errors.QueryFailed, f"{subject} failed", failure) from None
        return cast(Answer, signature.read_result(reply.query_result))

    async def update[*Args, Answer = Any](
        self, update: Update[*Args, Answer] | str, *args: *Args, id: str | None = None
    ) -> Answer:
        """Run an update and wait for its result. One with the same `id` runs only once."""
        return cast(Answer, await self._update_call(update, args, id).result())

    async def start_update[*Args](
        self, update: Update[*Args, Any] | str, *args: *Args, id: str | None = None
    ) -> str:
        """Wait only until it is accepted. `update` with the ID that this returns has its result."""
        call = self._update_call(update, args, id)
        await call.reach(ACCEPTED)
        return call.id

    def _update_call(self, update: Any, args: tuple[object, ...], id: str | None) -> UpdateCall:
        call = UpdateCall(self._connection, update, args, id)
        call.request.workflow_execution.CopyFrom(self._execution)
        call.request.first_execution_run_id = self._first_run_id
        return call

    async def cancel(self, reason: str = "") -> None:
        """Raise `CancelledError` in the workflow, which may clean up. This does not wait."""
        request = rpc.RequestCancelWorkflowExecutionRequest(
            namespace=self._connection.namespace,
            workflow_execution=self._execution,
            identity=self._connection.identity,
            request_id=str(uuid4()),
            first_execution_run_id=self._first_run_id,
            reason=reason,
        )
        await self._connection.call(request, rpc.RequestCancelWorkflowExecutionResponse)

    async def terminate(self, reason: str = "") -> None:
        """End the workflow now. None of its code runs again, not even `finally`."""
        request = rpc.TerminateWorkflowExecutionRequest(
            namespace=self._connection.namespace,
            workflow_execution=self._execution,
            identity=self._connection.identity,
            first_execution_run_id=self._first_run_id,
            reason=reason,
        )
        await self._connection.call(request, rpc.TerminateWorkflowExecutionResponse)

    async def reset(
        self, *, to: interventions.ResetPoint, reason: str = "", reapply: bool = True
    ) -> Handle[R]:
        """Go on from the "first" or "last" step, or from an event's ID, in a new run.

        What the workflow did after that, it does again. The signals and updates that it has had
        since are given to the new run too, unless `reapply` is false.
        """
        connection, first = self._connection, self._first_run_id
        execution = await interventions.find_run(connection, self._execution, first)
        run_id = await interventions.reset(connection, execution, to, reason, reapply)
        return Handle(
            connection, self.id, self._signature, started_run_id=run_id, first_run_id=first
        )

    async def delete(self) -> None:
        """Delete one run and its history for good, terminating it first if it is open."""
        execution = await interventions.find_run(
            self._connection, self._execution, self._first_run_id
        )
        request = rpc.DeleteWorkflowExecutionRequest(
            namespace=self._connection.namespace, workflow_execution=execution
        )
        await self._connection.call(request, rpc.DeleteWorkflowExecutionResponse)

    def activity(self, activity: interventions.ActivityName) -> interventions.PendingActivities:
        """The pending calls of this activity, to pause, reset or give other options."""
        return interventions.PendingActivities(self._connection, self._execution, activity)

    async def describe(self) -> Description:
        """Where the workflow stands, and what it is waiting for."""
        return await describe(self._connection, self._execution)

    async def history(self) -> str:
        """The history as JSON, for `perdure.testing.replay` and for Temporal's tools."""
        events = await self._connection.read_history(self._execution)
        return WorkflowHistory(self.id, events).to_json()
