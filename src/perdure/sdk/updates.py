"""Sending an update, alone or with a start, and waiting until it has come far enough."""

from contextlib import suppress
from typing import Any
from uuid import uuid4

from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import DeadlineExceeded
from perdure.sdk.connection import LONG_POLL_S, Connection
from perdure.sdk.errors import UpdateFailed
from perdure.sdk.failures import wrap_failure
from perdure.sdk.messages import Update, name_of
from perdure.sdk.payloads import Signature

ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED


class UpdateCall:
    """Its maker names the workflow in `request`, and may put a `start` in front of it."""

    def __init__(
        self,
        connection: Connection,
        update: Update[*tuple[Any, ...]] | str,
        args: tuple[object, ...],
        id: str | None,
    ) -> None:
        self.id = id or str(uuid4())
        self.start: rpc.StartWorkflowExecutionRequest | None = None
        self.request = rpc.UpdateWorkflowExecutionRequest(namespace=connection.namespace)
        self._connection = connection
        self._subject = f"update {name_of(update)!r}"
        self._signature = (
            update.signature if isinstance(update, Update) else Signature.untyped(self._subject)
        )
        asked = self.request.request
        asked.meta.update_id, asked.meta.identity = self.id, connection.identity
        asked.input.name = name_of(update)
        self._signature.write_arguments(args, None, asked.input.args)

    async def result(self) -> Any:
        return self._signature.read_result((await self.reach(COMPLETED)).outcome.success)

    async def reach(self, stage: Stage.ValueType) -> rpc.UpdateWorkflowExecutionResponse:
        self.request.wait_policy.lifecycle_stage = stage
        reply = rpc.UpdateWorkflowExecutionResponse()
        while reply.stage < stage and not reply.HasField("outcome"):
            if reply.stage == ACCEPTED:
                # Asking again must reach the run that accepted it, or the next would run it too.
                self.request.workflow_execution.CopyFrom(reply.update_ref.workflow_execution)
                self.start = None
            with suppress(DeadlineExceeded):
                reply = await self._send()
        if reply.outcome.HasField("failure"):
            raise wrap_failure(UpdateFailed, f"{self._subject} failed", reply.outcome.failure)
        return reply

    async def _send(self) -> rpc.UpdateWorkflowExecutionResponse:
        call = self._connection.call
        if self.start is None:
            return await call(self.request, rpc.UpdateWorkflowExecutionResponse, LONG_POLL_S)
        both = rpc.ExecuteMultiOperationRequest(namespace=self.request.namespace)
        both.operations.add(start_workflow=self.start)
        both.operations.add(update_workflow=self.request)
        reply = await call(both, rpc.ExecuteMultiOperationResponse, LONG_POLL_S)
        return reply.responses[1].update_workflow
