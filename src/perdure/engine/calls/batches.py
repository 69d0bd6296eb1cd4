"""Starting, stopping and following batch operations."""

import msgspec
from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import FailedPrecondition, InvalidArgument
from perdure.core import batches, fields
from perdure.engine.calls.registry import serves
from perdure.engine.node import Caller, Node
from perdure.store import batches as store

PAGE = 1000
LATEST = 2**63 - 1


@serves
async def start_batch_operation(
    node: Node, request: api.StartBatchOperationRequest, caller: Caller
) -> api.StartBatchOperationResponse:
    await node.batches.start(await node.namespaces.named(request.namespace), request)
    return api.StartBatchOperationResponse()


@serves
async def stop_batch_operation(
    node: Node, request: api.StopBatchOperationRequest, caller: Caller
) -> api.StopBatchOperationResponse:
    namespace = await node.namespaces.named(request.namespace)
    job_id = fields.check_id("job_id", request.job_id)
    identity = fields.check_id("identity", request.identity, required=False) or "someone"
    stopped_by = f"stopped by {identity}: {fields.check_id('reason', request.reason)}"
    if not await node.database.write(
        store.stop(namespace.id, job_id, node.clock.now(), stopped_by)
    ):
        batch, _ = await node.batches.find(namespace, job_id)
        if batch.stopped_by is None:
            raise FailedPrecondition(f"batch job {job_id!r} has already ended")
    return api.StopBatchOperationResponse()


@serves
async def describe_batch_operation(
    node: Node, request: api.DescribeBatchOperationRequest, caller: Caller
) -> api.DescribeBatchOperationResponse:
    namespace = await node.namespaces.named(request.namespace)
    job_id = fields.check_id("job_id", request.job_id)
    return batches.describe(*await node.batches.find(namespace, job_id))


@serves
async def list_batch_operations(
    node: Node, request: api.ListBatchOperationsRequest, caller: Caller
) -> api.ListBatchOperationsResponse:
    namespace = await node.namespaces.named(request.namespace)
    size = min(max(0, request.page_size) or PAGE, PAGE)
    before = _position(request.next_page_token)
    found = await node.database.search(store.newest(namespace.id, before, size + 1))
    reply = api.ListBatchOperationsResponse()
    for batch in found[:size]:
        batches.summarise(batch, reply.operation_info.add())
    if len(found) > size:
        last = found[size - 1]
        reply.next_page_token = msgspec.msgpack.encode((last.started_at, last.job_id))
    return reply


def _position(token: bytes) -> tuple[int, str]:
    if not token:
        return LATEST, ""
    try:
        started_at, job_id = msgspec.msgpack.decode(token, type=tuple[int, str])
    except ValueError:
        raise InvalidArgument("next_page_token is not one that this server issued") from None
    return min(started_at, LATEST), fields.check_id("next_page_token", job_id)
