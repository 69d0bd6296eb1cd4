"""Looking at queues: their tasks, their workers, and whether work is getting through."""

from typing import Literal
from weakref import WeakKeyDictionary

from msgspec.structs import asdict

from perdure.core import activities, fields, marks
from perdure.core.records import Activity, Queue, QueueKind
from perdure.core.time import SECOND, Instant
from perdure.engine import census
from perdure.engine.census import Census, QueueCensus, Tasks
from perdure.engine.crews import KINDS, Member
from perdure.engine.roster import PRESENT_FOR
from perdure.operator.desk import Desk
from perdure.operator.queue_states import KIND_NAMES, Gates
from perdure.operator.reports import age_ms, moment, moment_if_any
from perdure.operator.reports.queues import (
    LeaseReport,
    PollerReport,
    PollerStats,
    QueueDetail,
    QueueList,
    QueueRepair,
    QueueStats,
    QueueSummary,
    TaskStats,
)
from perdure.store.census import Lease, list_leases
from perdure.store.tallies import Counts

LEASES_LISTED = 100

# A large census is shared between callers, and so is the list made of it.
_lists = WeakKeyDictionary[Census, QueueList]()


async def list_task_queues(desk: Desk) -> QueueList:
    """List the queues that have tasks, workers or limits."""
    return await list_from(desk, await census.take(desk.node, desk.namespace.id))


async def list_from(desk: Desk, found: Census) -> QueueList:
    if found not in _lists:
        gates = await Gates.read(desk.node, desk.namespace.id)
        summaries = await _summarise(desk, found.queues, gates, found.taken_at)
        _lists[found] = QueueList(desk.namespace.name, moment(found.taken_at), summaries)
    return _lists[found]


async def describe_task_queue(desk: Desk, name: str) -> QueueDetail:
    """Describe a queue, with its workers and leases. One that nobody has used is empty."""
    node, namespace_id = desk.node, desk.namespace.id
    taken = await census.take_afresh(node, namespace_id, fields.check_id("name", name))
    found, now = taken.queues.get(name) or QueueCensus(), taken.taken_at
    gates = await Gates.read(node, namespace_id, name)
    [summary] = await _summarise(desk, {name: found}, gates, now)
    leases: list[Lease] = []
    for kind in KINDS:
        if found.of(kind).leased.tasks:
            queue = Queue(namespace_id, kind, name)
            leases += await node.database.search(list_leases(queue, LEASES_LISTED))
    return QueueDetail(
        **asdict(summary),
        pollers=[_poller(member) for member in found.crew],
        current_leases=[_lease(lease, now) for lease in leases],
        breakers=gates.breakers(name),
    )


async def _summarise(
    desk: Desk, queues: dict[str, QueueCensus], gates: Gates, now: Instant
) -> list[QueueSummary]:
    flows = await desk.node.tallies.by_queue(desk.namespace.id)
    summaries = []
    for name, found in queues.items():
        admission, worst = gates.judge(name, found)
        summaries.append(
            QueueSummary(
                name,
                desk.namespace.name,
                worst.status,
                worst.reason,
                _stats(found, flows[name], now),
                repair_of(found, now),
                admission,
                ["no_compatible_worker_for_task"] if found.unserved else [],
            )
        )
    return summaries


def _stats(found: QueueCensus, flow: Counts, now: Instant) -> QueueStats:
    backlog = found.workflow.ready.plus(found.activity.ready)
    age_s = age_ms(backlog.oldest_at, now) / 1000 if backlog.tasks else None
    active = sum(member.is_active for member in found.crew)
    return QueueStats(
        backlog.tasks,
        None if age_s is None else _span(int(age_s)),
        age_s,
        flow.of(*marks.ADDED).times,
        flow.of(*marks.DISPATCHED).times,
        PollerStats(active, len(found.crew) - active, PRESENT_FOR // SECOND),
        _task_stats(found.workflow),
        _task_stats(found.activity),
    )


def _span(seconds: int) -> str:
    minutes, seconds = divmod(seconds, 60)
    hours, minutes = divmod(minutes, 60)
    if hours:
        return f"{hours}h{minutes:02}m{seconds:02}s"
    return f"{minutes}m{seconds:02}s" if minutes else f"{seconds}s"


def _task_stats(tasks: Tasks) -> TaskStats:
    return TaskStats(
        tasks.ready.tasks,
        tasks.leased.tasks,
        tasks.expired.tasks,
        tasks.delayed.tasks,
        tasks.held.tasks,
        tasks.blocked.tasks,
        moment_if_any(tasks.ready.oldest_at),
    )


def repair_of(found: QueueCensus, now: Instant) -> QueueRepair:
    failed, overdue = found.dispatch_failed, found.dispatch_overdue
    expired = found.workflow.expired.plus(found.activity.expired)
    return QueueRepair(
        candidates=found.unhealthy,
        dispatch_failed=failed.tasks,
        expired_leases=expired.tasks,
        dispatch_overdue=overdue.tasks,
        oldest_dispatch_failed_at=moment_if_any(failed.oldest_at),
        max_dispatch_failed_age_ms=age_ms(failed.oldest_at, now),
        oldest_lease_expired_at=moment_if_any(expired.oldest_at),
        max_lease_expired_age_ms=age_ms(expired.oldest_at, now),
        oldest_dispatch_overdue_since=moment_if_any(overdue.oldest_at),
        max_dispatch_overdue_age_ms=age_ms(overdue.oldest_at, now),
    )


def status_of(member: Member) -> Literal["active", "draining", "stale"]:
    if not member.is_active:
        return "stale"
    return "draining" if member.drained_at else "active"


def _poller(member: Member) -> PollerReport:
    return PollerReport(
        worker_id=member.worker or member.identity,
        identity=member.identity,
        build_id=member.build_id or None,
        runtime=member.sdk_name or None,
        sdk_version=member.sdk_version or None,
        status=status_of(member),
        last_heartbeat_at=moment(member.seen_at),
        task_kinds=[KIND_NAMES[kind] for kind in KINDS if kind in member.slots],
        max_concurrent_workflow_tasks=member.slots.get(QueueKind.WORKFLOW, 0),
        max_concurrent_activity_tasks=member.slots.get(QueueKind.ACTIVITY, 0),
    )


def _lease(lease: Lease, now: Instant) -> LeaseReport:
    task = lease.task
    activity = task if isinstance(task, Activity) else None
    return LeaseReport(
        task_type="activity" if activity else "workflow",
        workflow_id=lease.workflow_id,
        run_id=lease.run_id,
        activity_id=activity.name if activity else None,
        activity_type=activities.type_of(activity) if activity else None,
        attempt=task.attempt,
        lease_owner=activity.worker if activity else None,
        leased_at=moment(task.started_at),
        lease_expires_at=moment(task.due_at),
        is_expired=task.due_at <= now,
    )
