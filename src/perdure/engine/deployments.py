"""What the rules of deployments need to know of the rest: open runs, pollers and backlogs."""

from functools import partial

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import FailedPrecondition
from perdure.core import deployments, fields, run_options, versioning
from perdure.core.attributes import Type
from perdure.core.conditions import Attribute, Filter, OneOf, all_of
from perdure.core.deployment_views import View
from perdure.core.deployments import Edit
from perdure.core.records import Namespace, Queue, QueueKind
from perdure.core.routing import Deployment, parts_of, version_of
from perdure.engine import queue_stats, search
from perdure.engine.node import Node
from perdure.engine.roster import PRESENT_FOR

Start = api.StartWorkflowExecutionRequest | api.SignalWithStartWorkflowExecutionRequest


def edit(node: Node, namespace: Namespace, name: str, identity: str) -> Edit:
    identity = fields.check_length("identity", identity)
    return Edit(namespace.id, name, identity, node.clock.now(), node.ids.nonce())


async def load(node: Node, namespace: Namespace, name: str) -> Deployment | None:
    await node.catalog.refresh()
    return node.catalog.deployments.get((namespace.id, name))


async def view(node: Node, namespace: Namespace, deployment: Deployment, *build_ids: str) -> View:
    """A view that knows the drainage of these builds."""
    retired = [name for name in build_ids if deployment.builds[name].deactivated_at]
    versions = [version_of(deployment.name, build_id) for build_id in retired]
    in_use = [v for v in versions if await _has_pinned_runs(node, namespace, v)]
    return View(deployment, in_use, node.clock.now())


async def register(node: Node, namespace: Namespace, queue: Queue, version: str) -> None:
    """Make a poller's version known, before it is given a task."""
    async with node.catalog.registering:  # A worker opens several polls at once.
        name, build_id = parts_of(version)
        known = await load(node, namespace, name)
        if version in node.catalog.routing.route(queue).members:
            return
        if (
            known
            and build_id not in known.builds
            and len(known.builds) >= deployments.KEPT_VERSIONS
        ):
            await _make_room(node, namespace, known)
        change = edit(node, namespace, name, "")
        rule = partial(deployments.register, edit=change, build_id=build_id, queue=queue)
        await node.catalog.change_deployment(namespace.id, name, rule)


async def check_override(node: Node, namespace: Namespace, request: Start) -> None:
    await node.catalog.refresh()
    queue = Queue(namespace.id, QueueKind.WORKFLOW, request.task_queue.name)
    override = versioning.read_override(request.versioning_override)
    run_options.check_target(node.catalog.routing, queue, override)


async def busy_queues(
    node: Node, deployment: Deployment | None, build_id: str
) -> list[tuple[QueueKind, str]]:
    """The queues that have had tasks lately, and that the current version has but this lacks."""
    if deployment is None or not (deployment.current and build_id):
        return []
    covered = deployment.builds[build_id].queues if build_id in deployment.builds else []
    current = version_of(deployment.name, deployment.current)
    busy = []
    for kind, name in deployment.builds[deployment.current].queues:
        queue = Queue(deployment.namespace_id, kind, name)
        if (kind, name) not in covered and node.catalog.routing.route(queue).current == current:
            pollers = await node.roster.pollers(queue.namespace_id, name)
            if (await queue_stats.measure(node, queue, pollers)).is_busy:
                busy.append((kind, name))
    return busy


async def delete_version(
    node: Node, namespace: Namespace, deployment: Deployment, build_id: str, *, skip_drainage: bool
) -> None:
    deployments.check_removable(deployment, build_id)
    version, now = version_of(deployment.name, build_id), node.clock.now()
    # An override can pin a run to a version that was never current, and so never drains.
    if not skip_drainage and (
        View(deployment, (), now).is_draining(build_id)
        or await _has_pinned_runs(node, namespace, version)
    ):
        raise FailedPrecondition(f"version {version!r} is draining, so cannot be deleted")
    for poller in await node.roster.pollers(namespace.id):
        if poller.version == version and poller.seen_at > now - PRESENT_FOR:
            raise FailedPrecondition(
                f"version {version!r} has active pollers, so cannot be deleted"
            )
    rule = partial(deployments.delete_version, build_id=build_id)
    await node.catalog.change_deployment(namespace.id, deployment.name, rule)


async def _make_room(node: Node, namespace: Namespace, deployment: Deployment) -> None:
    for build_id in deployment.builds:
        try:
            return await delete_version(node, namespace, deployment, build_id, skip_drainage=False)
        except FailedPrecondition:
            continue
    return None


async def _has_pinned_runs(node: Node, namespace: Namespace, version: str) -> bool:
    wanted = {
        versioning.VERSION_ATTRIBUTE: version,
        versioning.BEHAVIOR_ATTRIBUTE: versioning.BEHAVIOR_NAMES[versioning.PINNED],
        "ExecutionStatus": "Running",
    }
    tests = [OneOf(Attribute(name, Type.Keyword), (value,)) for name, value in wanted.items()]
    runs, _ = await search.page(node.database, namespace, Filter(all_of(*tests)), 1)
    return bool(runs)
