"""The builds whose workers poll a queue: seeing them, and taking one out of service."""

from typing import Literal

from msgspec.structs import replace
from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import FailedPrecondition, InvalidArgument
from perdure.core import fields
from perdure.core.gates import MOST_DRAINS, OPEN, Gate
from perdure.core.records import Queue
from perdure.core.routing import Route, parts_of
from perdure.core.time import SECOND, Instant
from perdure.engine import census
from perdure.engine.census import QueueCensus
from perdure.engine.crews import KINDS
from perdure.engine.roster import PRESENT_FOR
from perdure.operator.desk import Desk
from perdure.operator.queue_controls import change_gates
from perdure.operator.queues import status_of
from perdure.operator.reports import moment_if_any
from perdure.operator.reports.workers import BuildList, BuildState


async def list_builds(desk: Desk, name: str) -> BuildList:
    """List the builds that poll a queue, have polled it as a version, or are drained on it."""
    found = await _census(desk, name)
    versions = found.required.union(*(route.members for route in _routes(desk, name)))
    builds = {member.build_id for member in found.crew}
    builds.update(_drained(desk, name), (parts_of(version)[1] for version in versions if version))
    states = [_state(desk, name, build_id, found) for build_id in sorted(builds)]
    return BuildList(desk.namespace.name, name, PRESENT_FOR // SECOND, states)


async def drain_build(desk: Desk, name: str, build_id: str | None) -> BuildState:
    """Give a build's workers no more of this queue's tasks. They finish those that they have."""
    build, now = _checked(name, build_id), desk.node.clock.now()

    def drain(gate: Gate) -> Gate:
        drained = {build: now, **gate.drained}
        if len(drained) > MOST_DRAINS:
            raise InvalidArgument(f"{MOST_DRAINS} builds are drained already; resume an old one")
        return replace(gate, drained=drained)

    await change_gates(desk, name, KINDS, drain)
    return _state(desk, name, build, await _census(desk, name))


async def resume_build(desk: Desk, name: str, build_id: str | None) -> BuildState:
    """Let a drained build's workers take tasks again."""
    build = _checked(name, build_id)

    def resume(gate: Gate) -> Gate:
        return replace(gate, drained={b: at for b, at in gate.drained.items() if b != build})

    await change_gates(desk, name, KINDS, resume)
    return _state(desk, name, build, await _census(desk, name))


async def promote_build(desk: Desk, name: str, build_id: str | None) -> BuildState:
    """Make a build the current version of its deployment, on all of that deployment's queues."""
    build = _checked(name, build_id)
    await desk.node.catalog.refresh()
    members = {parts_of(version) for route in _routes(desk, name) for version in route.members}
    deployments = sorted({owner for owner, own in members if build in ("", own)})
    if len(deployments) != 1:
        found = ", ".join(map(repr, deployments)) or "none"
        raise FailedPrecondition(
            f"the build {build!r} must belong to one deployment that polls {name!r}; found {found}"
        )
    request = api.SetWorkerDeploymentCurrentVersionRequest(
        namespace=desk.namespace.name,
        deployment_name=deployments[0],
        build_id=build,
        identity=desk.actor,
    )
    await desk.call(request, api.SetWorkerDeploymentCurrentVersionResponse)
    return _state(desk, name, build, await _census(desk, name))


def _state(desk: Desk, name: str, build_id: str, found: QueueCensus) -> BuildState:
    crew = [member for member in found.crew if member.build_id == build_id]
    statuses = [status_of(member) for member in crew]
    drained_at = _drained(desk, name).get(build_id)
    route = max(_routes(desk, name), key=lambda each: bool(each.members))
    # Without a current version, new runs go to any worker that takes no part in versioning.
    is_unversioned = not build_id or any(not member.version for member in crew)
    is_current = parts_of(route.current)[1] == build_id if route.current else is_unversioned
    rollout_status: Literal["active", "stale_only", "no_workers"] = "no_workers"
    if crew:
        rollout_status = "active" if "active" in statuses else "stale_only"
    return BuildState(
        namespace=desk.namespace.name,
        task_queue=name,
        build_id=build_id or None,
        drain_intent="draining" if drained_at else "active",
        drained_at=moment_if_any(drained_at),
        new_start_selected=is_current,
        promoted_at=moment_if_any(route.changed_at if is_current else None),
        rollout_status="draining" if drained_at else rollout_status,
        active_worker_count=statuses.count("active"),
        draining_worker_count=statuses.count("draining"),
        stale_worker_count=statuses.count("stale"),
        total_worker_count=len(crew),
        runtimes=sorted({member.sdk_name for member in crew} - {""}),
        sdk_versions=sorted({member.sdk_version for member in crew} - {""}),
        last_heartbeat_at=moment_if_any(max((member.seen_at for member in crew), default=0)),
        first_seen_at=moment_if_any(min(filter(None, (m.started_at for m in crew)), default=0)),
        has_blocked_tasks=any(
            parts_of(version)[1] == build_id if version else is_unversioned
            for version in found.unserved
        ),
    )


def _checked(name: str, build_id: str | None) -> str:
    fields.check_id("name", name)
    return fields.check_length("build_id", build_id or "")


async def _census(desk: Desk, name: str) -> QueueCensus:
    taken = await census.take_afresh(desk.node, desk.namespace.id, fields.check_id("name", name))
    return taken.queues.get(name) or QueueCensus()


def _routes(desk: Desk, name: str) -> list[Route]:
    routing = desk.node.catalog.routing
    return [routing.route(Queue(desk.namespace.id, kind, name)) for kind in KINDS]


def _drained(desk: Desk, name: str) -> dict[str, Instant]:
    queue = Queue(desk.namespace.id, KINDS[0], name)
    return desk.node.catalog.routing.gates.get(queue, OPEN).drained
