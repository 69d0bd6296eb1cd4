"""Describing a task queue, and setting its limits."""

from functools import partial

from temporalio.api.taskqueue.v1 import PollerInfo, TaskQueueConfig
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import Unimplemented
from perdure.core import deployment_views, fields, queue_settings, versions
from perdure.core.deployment_views import QUEUE_TYPES
from perdure.core.records import Queue, QueueKind
from perdure.core.routing import UNVERSIONED, QueueSettings, parts_of
from perdure.core.time import put
from perdure.engine import queue_stats
from perdure.engine.calls.registry import serves
from perdure.engine.node import Caller, Node
from perdure.store.queues import list_pins
from perdure.store.roster import Presence

KINDS = {number: kind for kind, number in QUEUE_TYPES.items()}


@serves
async def describe_task_queue(
    node: Node, request: api.DescribeTaskQueueRequest, caller: Caller
) -> api.DescribeTaskQueueResponse:
    namespace = await node.namespaces.named(request.namespace)
    name = fields.check_id("task_queue", request.task_queue.name)
    fields.refuse_unbuilt(request, "report_task_reachability")
    fields.check_enum(request, "task_queue_type")
    await node.catalog.refresh()
    pollers = await node.roster.pollers(namespace.id, name)
    if request.api_mode == enums.DESCRIBE_TASK_QUEUE_MODE_ENHANCED:
        return await _describe_by_version(node, request, namespace.id, pollers)

    queue = Queue(namespace.id, KINDS.get(request.task_queue_type, QueueKind.WORKFLOW), name)
    if request.task_queue.kind == enums.TASK_QUEUE_KIND_STICKY:
        queue = queue._replace(kind=QueueKind.STICKY)
    reply = api.DescribeTaskQueueResponse(pollers=_describe_pollers(pollers, queue.kind))
    if (route := node.catalog.routing.route(queue)).members:
        deployment_views.describe_route(route, reply.versioning_info)
    if request.report_stats or request.include_task_queue_status:
        stats = await queue_stats.measure(node, queue, pollers)
        if request.report_stats:
            reply.MergeFrom(type(reply)(stats=stats.whole, stats_by_priority_key=stats.by_priority))
        if request.include_task_queue_status:
            reply.task_queue_status.backlog_count_hint = stats.whole.approximate_backlog_count
    settings = node.catalog.settings.get(queue, QueueSettings())
    config = TaskQueueConfig.FromString(settings.config)
    if request.report_config:
        reply.config.CopyFrom(config)
    if (rate := queue_settings.limits_of(settings).rate) is not None:
        reply.effective_rate_limit.requests_per_second = rate
        reply.effective_rate_limit.rate_limit_source = (
            enums.RATE_LIMIT_SOURCE_API
            if config.queue_rate_limit.HasField("rate_limit")
            else enums.RATE_LIMIT_SOURCE_WORKER
        )
    return reply


@serves
async def update_task_queue_config(
    node: Node, request: api.UpdateTaskQueueConfigRequest, caller: Caller
) -> api.UpdateTaskQueueConfigResponse:
    namespace = await node.namespaces.named(request.namespace)
    fields.check_enum(request, "task_queue_type")
    kind = KINDS.get(request.task_queue_type, QueueKind.WORKFLOW)
    if kind is QueueKind.NEXUS:
        raise Unimplemented("Perdure does not support Nexus task queues")
    queue = Queue(namespace.id, kind, fields.check_id("task_queue", request.task_queue))
    rule = partial(queue_settings.update, kind=kind, request=request, now=node.clock.now())
    settings = await node.catalog.change_settings(queue, rule)
    return api.UpdateTaskQueueConfigResponse(config=TaskQueueConfig.FromString(settings.config))


async def _describe_by_version(
    node: Node, request: api.DescribeTaskQueueRequest, namespace_id: int, pollers: list[Presence]
) -> api.DescribeTaskQueueResponse:
    """The older form of the reply, which `temporal task-queue describe` asks for."""
    kinds = [KINDS[number] for number in request.task_queue_types if number in KINDS]
    kinds = kinds or [QueueKind.WORKFLOW, QueueKind.ACTIVITY]
    queues = [Queue(namespace_id, kind, request.task_queue.name) for kind in kinds]
    known = {UNVERSIONED, *(presence.version for presence in pollers)}
    for queue in queues:  # A version without workers is shown too, if tasks wait for it.
        route = node.catalog.routing.route(queue)
        known |= {route.current, route.ramping or UNVERSIONED}
        for pin in await node.database.read(list_pins(queue)):
            known.add(node.catalog.routing.target(queue, pin, ""))

    reply = api.DescribeTaskQueueResponse()
    chosen = request.versions
    for version in known:
        names = (version, versions.legacy(version), parts_of(version)[1])
        if (chosen.build_ids or chosen.unversioned) and not (
            chosen.all_active
            or (chosen.unversioned and not version)
            or any(name in chosen.build_ids for name in names)
        ):
            continue
        own = [presence for presence in pollers if presence.version == version]
        for queue in queues:
            info = reply.versions_info[version].types_info[QUEUE_TYPES[queue.kind]]
            if request.report_pollers:
                info.pollers.extend(_describe_pollers(own, queue.kind))
            if request.report_stats:
                info.stats.CopyFrom((await queue_stats.measure(node, queue, own, version)).whole)
    return reply


def _describe_pollers(pollers: list[Presence], kind: QueueKind) -> list[PollerInfo]:
    """A worker that polls several processes is listed once."""
    latest = {
        (presence.identity, presence.version): presence
        for presence in sorted(pollers, key=lambda presence: presence.seen_at)
        if presence.kind == kind
    }
    return [_describe_poller(latest[key]) for key in sorted(latest)]


def _describe_poller(presence: Presence) -> PollerInfo:
    rate = queue_settings.UNLIMITED_RATE if presence.rate is None else presence.rate
    info = PollerInfo(identity=presence.identity, rate_per_second=rate)
    put(info.last_access_time, presence.seen_at)
    if presence.deployment:
        options = info.deployment_options
        options.deployment_name, options.build_id = presence.deployment, presence.build_id
        options.worker_versioning_mode = (
            enums.WORKER_VERSIONING_MODE_VERSIONED
            if presence.version
            else enums.WORKER_VERSIONING_MODE_UNVERSIONED
        )
    elif presence.build_id:
        info.worker_version_capabilities.build_id = presence.build_id
    return info
