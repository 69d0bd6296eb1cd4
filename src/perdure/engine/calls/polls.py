"""Workers poll for tasks, and say when they stop."""

import asyncio

from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import Unimplemented
from perdure.core import fields, queue_settings
from perdure.core.leases import TaskReply
from perdure.core.records import Queue, QueueKind
from perdure.engine import deployments, histories
from perdure.engine.calls import heartbeats
from perdure.engine.calls.registry import serves
from perdure.engine.matching import Poller
from perdure.engine.node import Caller, Node
from perdure.engine.roster import Sighting
from perdure.store.roster import Presence

Poll = (
    api.PollWorkflowTaskQueueRequest
    | api.PollActivityTaskQueueRequest
    | api.PollNexusTaskQueueRequest
)
LAST_TASKS_S = 0.1


@serves
async def poll_workflow_task_queue(
    node: Node, request: api.PollWorkflowTaskQueueRequest, caller: Caller
) -> TaskReply:
    sticky = request.task_queue.kind == enums.TASK_QUEUE_KIND_STICKY
    task = await _poll(node, request, caller, QueueKind.STICKY if sticky else QueueKind.WORKFLOW)
    return task or api.PollWorkflowTaskQueueResponse()


@serves
async def poll_activity_task_queue(
    node: Node, request: api.PollActivityTaskQueueRequest, caller: Caller
) -> TaskReply:
    rate = None
    if request.task_queue_metadata.HasField("max_tasks_per_second"):
        asked = request.task_queue_metadata.max_tasks_per_second.value
        if not asked >= queue_settings.UNLIMITED_RATE:
            rate = queue_settings.check_rate("max_tasks_per_second", asked)
    task = await _poll(node, request, caller, QueueKind.ACTIVITY, rate)
    return task or api.PollActivityTaskQueueResponse()


@serves
async def poll_nexus_task_queue(
    node: Node, request: api.PollNexusTaskQueueRequest, caller: Caller
) -> api.PollNexusTaskQueueResponse:
    """No endpoint can exist, so no task comes. Refusing would stop the worker's other work too."""
    await _poll(node, request, caller, QueueKind.NEXUS)
    return api.PollNexusTaskQueueResponse()


@serves
async def shutdown_worker(
    node: Node, request: api.ShutdownWorkerRequest, caller: Caller
) -> api.ShutdownWorkerResponse:
    namespace = await node.namespaces.named(request.namespace)
    sticky_queue = fields.check_id("sticky_task_queue", request.sticky_task_queue, required=False)
    worker = fields.check_id("worker_instance_key", request.worker_instance_key, required=False)
    await node.matching.stop_worker(namespace, worker, sticky_queue)
    if worker:
        await node.roster.dismiss(namespace.id, worker)
    if request.HasField("worker_heartbeat"):
        await heartbeats.record(node, namespace, [request.worker_heartbeat])
    return api.ShutdownWorkerResponse()


async def _poll(
    node: Node, request: Poll, caller: Caller, kind: QueueKind, rate: float | None = None
) -> TaskReply | None:
    namespace = await node.namespaces.named(request.namespace)
    queue = Queue(namespace.id, kind, fields.check_id("task_queue", request.task_queue.name))
    if request.worker_version_capabilities.use_versioning:
        raise Unimplemented("Perdure does not support build ID sets or rules; use a deployment")
    holder = node.holder(request.identity, request.deployment_options)
    poller = Poller(namespace, queue, holder, request.worker_instance_key, caller.in_process)
    sighting = None
    if kind is not QueueKind.STICKY:
        if holder.version and holder.version not in node.catalog.routing.route(queue).members:
            await deployments.register(node, namespace, queue, holder.version)
        sighting = _sight(node, request, poller)
    if sighting:
        if rate is not None or sighting.presence.rate is not None:
            await node.roster.ask_rate(queue, sighting.presence, rate)
        sighting.open_polls += 1
    try:
        grant = await node.matching.poll(poller, caller.patience_s)
        if grant and grant.missing:
            await histories.complete_grant(node.database, grant)
    except BaseException:
        if poller.workflow_id:
            node.release(namespace, poller.workflow_id, holder)
        raise
    finally:
        if sighting:
            sighting.open_polls -= 1
            sighting.presence.seen_at = node.clock.now()
    if not caller.in_process and node.matching.has_stopped(namespace, poller.worker):
        # Temporal's SDKs drop a task that comes after their shutdown's first empty reply. So take
        # this one back, and let those that are already on the wire arrive first.
        if grant:
            node.release(namespace, poller.workflow_id, holder)
        await asyncio.sleep(LAST_TASKS_S)
        return None
    if grant and sighting:
        sighting.count_task(poller.ready_at)
    return grant and grant.task


def _sight(node: Node, request: Poll, poller: Poller) -> Sighting | None:
    """The worker's entry in the roster. None if it has said that it is stopping."""
    queue, holder = poller.queue, poller.holder
    key = (queue, holder.identity, poller.worker, holder.version)
    if sighting := node.roster.sightings.get(key):
        return sighting
    if node.matching.has_stopped(poller.namespace, poller.worker):
        return None
    options = request.deployment_options
    build_id = options.build_id or request.worker_version_capabilities.build_id
    presence = Presence(
        node.ids.nonce(),
        queue.namespace_id,
        queue.name,
        queue.kind,
        holder.identity,
        fields.check_id("worker_instance_key", poller.worker, required=False),
        holder.version,
        fields.check_length("deployment_name", options.deployment_name),
        fields.check_length("build_id", build_id or getattr(request, "binary_checksum", "")),
        node.clock.now(),
    )
    return node.roster.welcome(key, presence)
