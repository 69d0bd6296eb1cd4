"""`client.batches`: one operation on every run that matches a filter, carried out by the engine."""

import asyncio
from dataclasses import dataclass
from typing import Any, Literal, TypedDict, Unpack
from uuid import uuid4

from temporalio.api.enums.v1 import BatchOperationState as State
from temporalio.api.workflowservice import v1 as rpc

from perdure.sdk.connection import Connection
from perdure.sdk.interventions import MESSAGES
from perdure.sdk.messages import Signal, name_of, write_signal
from perdure.sdk.options import choice, refuse_unknown, text

LOOK_S = 0.2


class BatchOptions(TypedDict, total=False):
    per_second: float
    """How many runs a second. 200 by default."""


@dataclass(frozen=True)
class BatchProgress:
    status: Literal["running", "completed", "stopped"]
    total: int
    completed: int
    failed: int


class Batches:
    """Each operation returns its job's ID once that is durable. It goes on if this client stops."""

    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def cancel(self, query: str, *, reason: str, **options: Unpack[BatchOptions]) -> str:
        return await self._start(self._request(query, reason, options, "cancellation"))

    async def terminate(self, query: str, *, reason: str, **options: Unpack[BatchOptions]) -> str:
        return await self._start(self._request(query, reason, options, "termination"))

    async def delete(self, query: str, *, reason: str, **options: Unpack[BatchOptions]) -> str:
        return await self._start(self._request(query, reason, options, "deletion"))

    async def signal(
        self,
        query: str,
        signal: Signal[Any] | str,
        value: object = None,
        *,
        reason: str,
        **options: Unpack[BatchOptions],
    ) -> str:
        request = self._request(query, reason, options, "signal")
        request.signal_operation.signal = name_of(signal)
        write_signal(signal, value, request.signal_operation.input)
        return await self._start(request)

    async def reset(
        self,
        query: str,
        *,
        to: Literal["first", "last"],
        reason: str,
        reapply: bool = True,
        **options: Unpack[BatchOptions],
    ) -> str:
        request = self._request(query, reason, options, "reset")
        how = request.reset_operation.options
        targets = {"first": how.first_workflow_task, "last": how.last_workflow_task}
        choice("to", to, targets).SetInParent()
        how.reset_reapply_exclude_types.extend(() if reapply else MESSAGES)
        return await self._start(request)

    async def progress(self, id: str) -> BatchProgress:
        request = rpc.DescribeBatchOperationRequest(namespace=self._connection.namespace, job_id=id)
        reply = await self._connection.call(request, rpc.DescribeBatchOperationResponse)
        status: Literal["running", "completed", "stopped"] = "stopped"
        if reply.state == State.BATCH_OPERATION_STATE_RUNNING:
            status = "running"
        elif reply.state == State.BATCH_OPERATION_STATE_COMPLETED:
            status = "completed"
        done = reply.complete_operation_count, reply.failure_operation_count
        return BatchProgress(status, reply.total_operation_count, *done)

    async def wait(self, id: str) -> BatchProgress:
        while (progress := await self.progress(id)).status == "running":
            await asyncio.sleep(LOOK_S)
        return progress

    async def stop(self, id: str, *, reason: str) -> None:
        connection = self._connection
        request = rpc.StopBatchOperationRequest(
            namespace=connection.namespace, job_id=id, reason=reason, identity=connection.identity
        )
        await connection.call(request, rpc.StopBatchOperationResponse)

    def _request(
        self, query: str, reason: str, options: BatchOptions, operation: str
    ) -> rpc.StartBatchOperationRequest:
        refuse_unknown(options, BatchOptions.__annotations__)
        request = rpc.StartBatchOperationRequest(
            namespace=self._connection.namespace,
            job_id=str(uuid4()),
            visibility_query=text("query", query),
            reason=text("reason", reason),
            max_operations_per_second=options.get("per_second", 0),
        )
        getattr(request, f"{operation}_operation").identity = self._connection.identity
        return request

    async def _start(self, request: rpc.StartBatchOperationRequest) -> str:
        await self._connection.call(request, rpc.StartBatchOperationResponse)
        return request.job_id
