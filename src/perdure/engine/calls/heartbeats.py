"""Workers report on themselves, and operators read those reports."""

from collections.abc import AsyncIterator, Iterable

from temporalio.api.enums.v1 import WorkerStatus
from temporalio.api.worker.v1 import WorkerHeartbeat, WorkerListInfo
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import InvalidArgument, NotFound
from perdure.core import conditions, fields, filters
from perdure.core.attributes import Type, Types, Value
from perdure.core.records import Namespace
from perdure.core.time import SECOND
from perdure.engine.calls.registry import serves
from perdure.engine.node import Caller, Node
from perdure.engine.roster import LISTED_FOR
from perdure.store import roster as store

PAGE = 200
HEARTBEAT_BYTES = 64 * 1024
TYPES: Types = {
    **dict.fromkeys(("WorkerInstanceKey", "WorkerIdentity", "HostName", "TaskQueue"), Type.Keyword),
    **dict.fromkeys(("DeploymentName", "BuildId", "SdkName", "SdkVersion"), Type.Keyword),
    **dict.fromkeys(("WorkerStatus", "Status"), Type.Keyword),
    **dict.fromkeys(("StartTime", "HeartbeatTime"), Type.Datetime),
}
STATUSES = {
    number: name.removeprefix("WORKER_STATUS_").title().replace("_", "")
    for name, number in WorkerStatus.items()
}
CHOICES = dict.fromkeys(("WorkerStatus", "Status"), tuple(STATUSES.values()))


@serves
async def record_worker_heartbeat(
    node: Node, request: api.RecordWorkerHeartbeatRequest, caller: Caller
) -> api.RecordWorkerHeartbeatResponse:
    await record(node, await node.namespaces.named(request.namespace), request.worker_heartbeat)
    return api.RecordWorkerHeartbeatResponse()


async def record(node: Node, namespace: Namespace, heartbeats: Iterable[WorkerHeartbeat]) -> None:
    latest = {}
    for heartbeat in heartbeats:
        if (size := heartbeat.ByteSize()) > HEARTBEAT_BYTES:
            raise InvalidArgument(f"a heartbeat is {size} bytes; the limit is {HEARTBEAT_BYTES}")
        latest[fields.check_id("worker_instance_key", heartbeat.worker_instance_key)] = heartbeat
    living, stopped = [], []
    for worker, heartbeat in latest.items():
        if heartbeat.status == enums.WORKER_STATUS_SHUTDOWN:
            stopped.append(worker)
        else:
            living.append(store.Heartbeat(worker, heartbeat.SerializeToString()))
    await node.roster.dismiss(namespace.id, *stopped)
    await node.roster.record_heartbeats(namespace.id, living)


@serves
async def list_workers(
    node: Node, request: api.ListWorkersRequest, caller: Caller
) -> api.ListWorkersResponse:
    if request.page_size < 0:
        raise InvalidArgument("page_size is negative")
    size = min(request.page_size or PAGE, PAGE)
    after = fields.id_in_token(request.next_page_token)
    reply = api.ListWorkersResponse()
    async for heartbeat in _matching(node, request, after):
        # Each is there twice, in full and in brief.
        if len(reply.workers) == size or reply.ByteSize() > HEARTBEAT_BYTES * 32:
            reply.next_page_token = reply.workers[-1].worker_instance_key.encode()
            break
        reply.workers_info.add(worker_heartbeat=heartbeat)
        _summarise(heartbeat, reply.workers.add())
    return reply


@serves
async def count_workers(
    node: Node, request: api.CountWorkersRequest, caller: Caller
) -> api.CountWorkersResponse:
    return api.CountWorkersResponse(count=sum([1 async for _ in _matching(node, request, "")]))


@serves
async def describe_worker(
    node: Node, request: api.DescribeWorkerRequest, caller: Caller
) -> api.DescribeWorkerResponse:
    namespace = await node.namespaces.named(request.namespace)
    worker = fields.check_id("worker_instance_key", request.worker_instance_key)
    since = node.clock.now() - LISTED_FOR
    data = await node.database.read(store.load_heartbeat(namespace.id, since, worker))
    if data is None:
        raise NotFound(f"no worker with the instance key {worker!r} has reported lately")
    reply = api.DescribeWorkerResponse()
    reply.worker_info.worker_heartbeat.MergeFromString(data)
    return reply


async def _matching(
    node: Node, request: api.ListWorkersRequest | api.CountWorkersRequest, after: str
) -> AsyncIterator[WorkerHeartbeat]:
    namespace = await node.namespaces.named(request.namespace)
    wanted = filters.parse(request.query, TYPES, choices=CHOICES).condition
    since = node.clock.now() - LISTED_FOR
    while rows := await node.database.search(
        store.load_heartbeats(namespace.id, since, after, PAGE)
    ):
        for row in rows:
            heartbeat = WorkerHeartbeat.FromString(row.data)
            if conditions.matches(wanted, _values(heartbeat)):
                yield heartbeat
        after = rows[-1].worker


def _values(heartbeat: WorkerHeartbeat) -> dict[str, Value | None]:
    values: dict[str, Value | None] = {
        "WorkerInstanceKey": heartbeat.worker_instance_key,
        "WorkerIdentity": heartbeat.worker_identity,
        "HostName": heartbeat.host_info.host_name,
        "TaskQueue": heartbeat.task_queue,
        "DeploymentName": heartbeat.deployment_version.deployment_name,
        "BuildId": heartbeat.deployment_version.build_id,
        "SdkName": heartbeat.sdk_name,
        "SdkVersion": heartbeat.sdk_version,
        "WorkerStatus": STATUSES.get(heartbeat.status),
        "Status": STATUSES.get(heartbeat.status),
        "StartTime": heartbeat.start_time.seconds * SECOND + heartbeat.start_time.nanos,
        "HeartbeatTime": heartbeat.heartbeat_time.seconds * SECOND + heartbeat.heartbeat_time.nanos,
    }
    return {name: value or None for name, value in values.items()}


def _summarise(heartbeat: WorkerHeartbeat, info: WorkerListInfo) -> None:
    info.worker_instance_key = heartbeat.worker_instance_key
    info.worker_identity = heartbeat.worker_identity
    info.task_queue = heartbeat.task_queue
    info.sdk_name, info.sdk_version = heartbeat.sdk_name, heartbeat.sdk_version
    info.status = heartbeat.status
    host = heartbeat.host_info
    info.host_name, info.process_id = host.host_name, host.process_id
    info.worker_grouping_key = host.worker_grouping_key
    info.plugins.extend(heartbeat.plugins)
    info.drivers.extend(heartbeat.drivers)
    fields.copy_fields(heartbeat, info, "deployment_version", "start_time")
