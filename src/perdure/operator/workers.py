"""The workers of a namespace, and whether they are the ones that its work needs."""

from perdure.api.errors import FailedPrecondition, NotFound
from perdure.core import fields
from perdure.core.gates import OPEN
from perdure.core.records import Queue, QueueKind
from perdure.core.routing import UNVERSIONED, parts_of
from perdure.core.time import SECOND
from perdure.engine.census import Census, QueueCensus
from perdure.engine.crews import KINDS, Member, crews_of
from perdure.engine.roster import PRESENT_FOR
from perdure.operator.desk import Desk
from perdure.operator.queues import status_of
from perdure.operator.reports import moment, moment_if_any
from perdure.operator.reports.metrics import WorkerMetrics, WorkerScope
from perdure.operator.reports.workers import WorkerList, WorkerReport, WorkerStatus

# The contract's name for the store that a queue is in. There is only one.
CONNECTION = "default"


async def list_workers(
    desk: Desk, task_queue: str | None = None, status: WorkerStatus | None = None
) -> WorkerList:
    """List the workers that were seen in the last five minutes and have not shut down."""
    if task_queue is not None:
        fields.check_id("task_queue", task_queue)
    crews = await crews_of(desk.node, desk.namespace.id, task_queue)
    found = [_report(desk, queue, member) for queue in sorted(crews) for member in crews[queue]]
    wanted = [worker for worker in found if status in (None, worker.status)]
    return WorkerList(desk.namespace.name, wanted, PRESENT_FOR // SECOND)


async def describe_worker(desk: Desk, worker_id: str) -> WorkerReport:
    """Describe one worker."""
    for worker in (await list_workers(desk)).workers:
        if worker.worker_id == worker_id:
            return worker
    raise NotFound(f"no worker {worker_id!r} has been seen in the last five minutes")


async def forget_worker(desk: Desk, worker_id: str) -> WorkerReport:
    """Take a worker that has gone off the list. One that is alive comes back with its next poll."""
    worker = await describe_worker(desk, worker_id)
    if worker.worker_id == worker.identity:
        raise FailedPrecondition("this worker has no instance key; it leaves the list by itself")
    await desk.node.roster.dismiss(desk.namespace.id, worker_id)
    return worker


def measure(desk: Desk, census: Census) -> WorkerMetrics:
    required, fleet, uncovered, stale = set[str](), [], [], set[str]()
    for name, found in census.queues.items():
        versions = _required(desk, name, found)
        required |= versions
        stale |= {_id(member) for member in found.crew if not member.is_active}
        fleet += [_scope(name, member, versions) for member in found.crew if member.is_active]
        if any(_is_uncovered(desk, name, found, kind) for kind in KINDS):
            uncovered.append(name)
    return WorkerMetrics(
        sorted({parts_of(version)[1] for version in required - {UNVERSIONED}}),
        len({scope.worker_id for scope in fleet}),
        len({scope.queue for scope in fleet}),
        len({scope.worker_id for scope in fleet if scope.supports_required}),
        len(stale),
        uncovered,
        fleet,
    )


def _required(desk: Desk, name: str, found: QueueCensus) -> set[str]:
    """The versions that the queue's waiting tasks are for, and that its next ones will be for."""
    versions = set(found.required)
    for kind in KINDS:
        route = desk.node.catalog.routing.route(Queue(desk.namespace.id, kind, name))
        if route.members or any(kind in member.slots for member in found.crew):
            versions |= {route.current, route.current if route.ramping is None else route.ramping}
    return versions


def _is_uncovered(desk: Desk, name: str, found: QueueCensus, kind: QueueKind) -> bool:
    gate = desk.node.catalog.routing.gates.get(Queue(desk.namespace.id, kind, name), OPEN)
    if gate.paused_at:  # Then nobody need poll it.
        return False
    tasks = found.of(kind)
    is_served = any(member.takes_tasks and kind in member.slots for member in found.crew)
    return bool(tasks.blocked.tasks or (tasks.ready.tasks and not is_served))


def _scope(queue: str, member: Member, required: set[str]) -> WorkerScope:
    supported = [member.build_id] if member.build_id else []
    fits = member.takes_tasks and (member.version in required or not required)
    seen_at = moment(member.seen_at)
    return WorkerScope(_id(member), CONNECTION, queue, supported, fits, "database", seen_at)


def _report(desk: Desk, queue: str, member: Member) -> WorkerReport:
    return WorkerReport(
        worker_id=_id(member),
        identity=member.identity,
        namespace=desk.namespace.name,
        task_queue=queue,
        status=status_of(member),
        runtime=member.sdk_name or None,
        sdk_version=member.sdk_version or None,
        build_id=member.build_id or None,
        deployment=parts_of(member.version)[0] or None,
        max_concurrent_workflow_tasks=member.slots.get(QueueKind.WORKFLOW, 0),
        max_concurrent_activity_tasks=member.slots.get(QueueKind.ACTIVITY, 0),
        registered_at=moment_if_any(member.started_at),
        last_heartbeat_at=moment(member.seen_at),
    )


def _id(member: Member) -> str:
    return member.worker or member.identity
