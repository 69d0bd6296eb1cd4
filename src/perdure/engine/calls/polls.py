"""Workers poll for tasks, and say when they stop."""

import asyncio
import logging
from contextlib import suppress

from google.protobuf.message import Message
from msgspec import Struct
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import Damaged, NotFound, Unavailable, Unimplemented
from perdure.core import fields, queue_settings, versions
from perdure.core.leases import Grant, Holder
from perdure.core.records import Queue, QueueKind
from perdure.engine import deployments, histories
from perdure.engine.calls import heartbeats
from perdure.engine.calls.registry import serves
from perdure.engine.lines import Poller
from perdure.engine.node import Caller, Node
from perdure.engine.roster import Sighting
from perdure.store.departures import Departure
from perdure.store.roster import Presence

log = logging.getLogger("perdure.engine")

Poll = (
    api.PollWorkflowTaskQueueRequest
    | api.PollActivityTaskQueueRequest
    | api.PollNexusTaskQueueRequest
)
NO_TASK: dict[QueueKind, type[Message]] = {
    QueueKind.WORKFLOW: api.PollWorkflowTaskQueueResponse,
    QueueKind.STICKY: api.PollWorkflowTaskQueueResponse,
    QueueKind.ACTIVITY: api.PollActivityTaskQueueResponse,
    # No Nexus endpoint can exist, so no task comes. Refusing would stop a worker's other work too.
    QueueKind.NEXUS: api.PollNexusTaskQueueResponse,
}


class Ask(Struct, frozen=True, gc=False):
    """A poll's request, checked."""

    namespace: str
    kind: QueueKind
    queue: str
    identity: str
    worker: str
    version: str
    deployment_name: str
    build_id: str
    rate: float | None
    normal_queue: str


@serves
async def shutdown_worker(
    node: Node, request: api.ShutdownWorkerRequest, caller: Caller
) -> api.ShutdownWorkerResponse:
    namespace = await node.namespaces.named(request.namespace)
    sticky_queue = fields.check_id("sticky_task_queue", request.sticky_task_queue, required=False)
    worker = fields.check_id("worker_instance_key", request.worker_instance_key, required=False)
    await node.departures.announce(Departure(namespace.id, worker, sticky_queue))
    if request.HasField("worker_heartbeat"):
        await heartbeats.record(node, namespace, [request.worker_heartbeat])
    return api.ShutdownWorkerResponse()


@serves
async def poll(node: Node, request: Poll, caller: Caller) -> Message:
    ask = _read(request.SerializeToString(), type(request))
    kind, rate = ask.kind, ask.rate
    namespace = await node.namespaces.named(ask.namespace)
    queue = Queue(namespace.id, kind, ask.queue)
    holder = Holder(ask.identity, node.ids.nonce(), ask.version, ask.build_id)
    poller = Poller(namespace, queue, holder, ask.worker, caller.in_process, ask.normal_queue)
    sighting = None
    if kind is not QueueKind.STICKY:
        if holder.version and holder.version not in node.catalog.routing.route(queue).members:
            await deployments.register(node, namespace, queue, holder.version)
        sighting = _sight(node, ask, poller)
    if sighting:
        if rate is not None or sighting.presence.rate is not None:
            await node.roster.ask_rate(queue, sighting.presence, rate)
        sighting.open_polls += 1
    hung_up = False
    try:
        grant = await node.matching.poll(poller, caller.patience_s)
        if grant and grant.missing and not await _complete(node, grant):
            grant = None
    except BaseException as error:
        hung_up = isinstance(error, asyncio.CancelledError)
        if poller.workflow_id:
            node.release(namespace, poller.workflow_id, holder)
        raise
    finally:
        if sighting:
            sighting.open_polls -= 1
            sighting.presence.has_hung_up = hung_up
            sighting.presence.seen_at = node.clock.now()
    if not caller.in_process and node.matching.has_stopped(namespace, poller.worker):
        if grant:  # The worker would drop it, if another of its polls were answered first.
            node.release(namespace, poller.workflow_id, holder)
        await node.transit.let_arrive(poller.worker)
        grant = None
    if grant is None:
        return NO_TASK[kind]()
    if sighting:
        sighting.count_task(poller.ready_at)
    if not caller.in_process:
        node.transit.note_sent(poller, grant.task)
    return grant.task


async def _complete(node: Node, grant: Grant) -> bool:
    """One run's error must not reach a poller: SDKs back off from it, and in the end give up.

    The lease is left to run out, which spaces the attempts and tells the workflow.
    """
    try:
        await histories.complete_grant(node.database, grant)
    except NotFound:  # It has been deleted since.
        return False
    except Damaged as error:
        execution = grant.task.workflow_execution
        log.error(
            "task_unreadable", extra={"workflow_id": execution.workflow_id, "reason": str(error)}
        )
        with suppress(Unavailable):
            await node.survey.examiner.examine([execution.run_id], afresh=True)
        return False
    return True


@fields.remembered
def _read(data: bytes, request_type: type[Poll]) -> Ask:
    request = request_type.FromString(data)
    kind, rate = QueueKind.NEXUS, None
    if isinstance(request, api.PollWorkflowTaskQueueRequest):
        sticky = request.task_queue.kind == enums.TASK_QUEUE_KIND_STICKY
        kind = QueueKind.STICKY if sticky else QueueKind.WORKFLOW
    elif isinstance(request, api.PollActivityTaskQueueRequest):
        kind, metadata = QueueKind.ACTIVITY, request.task_queue_metadata
        asked = metadata.max_tasks_per_second.value
        if metadata.HasField("max_tasks_per_second") and not asked >= queue_settings.UNLIMITED_RATE:
            rate = queue_settings.check_rate("max_tasks_per_second", asked)
    if request.worker_version_capabilities.use_versioning:
        raise Unimplemented("Perdure does not support build ID sets or rules; use a deployment")
    options = request.deployment_options
    build_id = options.build_id or request.worker_version_capabilities.build_id
    return Ask(
        request.namespace,
        kind,
        fields.check_id("task_queue", request.task_queue.name),
        fields.check_length("identity", request.identity),
        fields.check_id("worker_instance_key", request.worker_instance_key, required=False),
        versions.of_worker(options),
        fields.check_length("deployment_name", options.deployment_name),
        fields.check_length("build_id", build_id or getattr(request, "binary_checksum", "")),
        rate,
        request.task_queue.normal_name,
    )


def _sight(node: Node, ask: Ask, poller: Poller) -> Sighting | None:
    """The worker's entry in the roster. None if it has said that it is stopping."""
    queue, holder = poller.queue, poller.holder
    key = (queue, holder.identity, poller.worker, holder.version)
    if sighting := node.roster.sightings.get(key):
        return sighting
    if node.matching.has_stopped(poller.namespace, poller.worker):
        return None
    presence = Presence(
        node.ids.nonce(),
        queue.namespace_id,
        queue.name,
        queue.kind,
        holder.identity,
        poller.worker,
        holder.version,
        ask.deployment_name,
        ask.build_id,
        node.clock.now(),
    )
    return node.roster.welcome(key, presence)
