"""A census of a namespace's durable tasks, by queue and kind. Queries are not counted.

*Dispatch* is the wake-up that tells pollers of a ready task. It has *failed* for a task that became
ready while this process's channel to the others was down, and that still waits. It is *overdue* if
that was `DISPATCH_PATIENCE` ago, or if a delay ended that long ago and no process has acted on it.
A task that merely waits for a worker is neither.
"""

from collections import defaultdict
from collections.abc import Iterable
from dataclasses import dataclass, field
from typing import NamedTuple

from perdure.core.records import Queue, QueueKind
from perdure.core.routing import EVERY_BUCKET, NO_BUCKET, UNVERSIONED, Routing
from perdure.core.time import SECOND, Instant, Nanos, tightest
from perdure.engine.crews import KINDS, Member, crews_of
from perdure.engine.node import Node
from perdure.engine.shelves import Shelves
from perdure.store import census as store
from perdure.store.census import Group, Stage
from perdure.store.queues import Share, count_waiting

DISPATCH_PATIENCE = 5 * SECOND
# A census of more tasks and queues than this is shared for a while, in proportion to its cost.
ALWAYS_FRESH = 2000
SHARED_PER_TASK: Nanos = 40_000
TASKS_PER_QUEUE = 50


class Count(NamedTuple):
    tasks: int = 0
    # Zero if there are none.
    oldest_at: Instant = 0

    def plus(self, other: Count) -> Count:
        return Count(self.tasks + other.tasks, tightest(self.oldest_at, other.oldest_at))


NONE = Count()


def total(counts: Iterable[Count]) -> Count:
    some = [count for count in counts if count.tasks]
    return Count(sum(c.tasks for c in some), min((c.oldest_at for c in some), default=0))


@dataclass(slots=True)
class Tasks:
    """Each task is in one of the first three. The others are parts of those."""

    ready: Count = NONE
    delayed: Count = NONE
    leased: Count = NONE
    # First workflow tasks that no worker has taken.
    starting: Count = NONE
    # Ready for a version of which no worker may take them, and since when that has been so.
    blocked: Count = NONE
    # Delayed by a circuit breaker.
    held: Count = NONE
    # Leases past their deadline, and the earliest such deadline.
    expired: Count = NONE


@dataclass(slots=True)
class QueueCensus:
    workflow: Tasks = field(default_factory=Tasks)
    activity: Tasks = field(default_factory=Tasks)
    dispatch_failed: Count = NONE
    dispatch_overdue: Count = NONE
    # The tasks whose dispatch has failed or is overdue, or whose lease has expired.
    unhealthy: int = 0
    # The versions that its ready tasks wait for, and those of them that no worker serves.
    required: set[str] = field(default_factory=set)
    unserved: set[str] = field(default_factory=set)
    crew: list[Member] = field(default_factory=list)

    def of(self, kind: QueueKind) -> Tasks:
        return self.activity if kind == QueueKind.ACTIVITY else self.workflow


@dataclass(eq=False)
class Census:
    """It may be shared between callers, so do not change it."""

    taken_at: Instant
    # Every queue that has tasks, workers or settings.
    queues: dict[str, QueueCensus]
    # All of them added up.
    whole: QueueCensus
    # That of the catalog. A change of limits or routing shows at once, however large the census.
    revision: int

    @property
    def shelf_life(self) -> Nanos:
        kinds = self.whole.workflow, self.whole.activity
        size = sum(k.ready.tasks + k.delayed.tasks + k.leased.tasks for k in kinds)
        size += TASKS_PER_QUEUE * len(self.queues)
        return size * SHARED_PER_TASK if size > ALWAYS_FRESH else 0


async def take(node: Node, namespace_id: int) -> Census:
    """A large census is shared between callers."""
    return await _shelves.take(node, namespace_id, lambda c: c.revision == node.catalog.revision)


async def take_afresh(node: Node, namespace_id: int, queue: str | None = None) -> Census:
    """The census of one queue, or of all."""
    now = node.clock.now()
    await node.catalog.refresh()
    revision = node.catalog.revision
    queues = defaultdict[str, QueueCensus](QueueCensus)
    for name, crew in (await crews_of(node, namespace_id, queue)).items():
        queues[name].crew = crew
    for key in node.catalog.settings:
        if key.namespace_id == namespace_id and key.name and queue in (None, key.name):
            queues.setdefault(key.name, QueueCensus())
    groups = await node.database.search(store.count(namespace_id, now, queue))
    ready: dict[tuple[Queue, str], Count] = {}
    for group in groups:
        _enter(queues[group.queue], group)
        if group.stage <= Stage.STARTING and group.kind != QueueKind.STICKY:
            place = Queue(namespace_id, QueueKind(group.kind), group.queue), group.pin
            ready[place] = ready.get(place, NONE).plus(Count(group.tasks, group.oldest_at))
    for (key, pin), count in ready.items():
        await _route(node, queues[key.name], key, pin, count)
    late = now - DISPATCH_PATIENCE
    if any(group.stage >= Stage.DELAYED and 0 < (group.due_at or 0) <= late for group in groups):
        for group in await node.database.search(store.count(namespace_id, late, queue)):
            if group.stage >= Stage.DELAYED and group.overdue:
                found = queues[group.queue]
                found.dispatch_overdue = found.dispatch_overdue.plus(_overdue(group))
                found.unhealthy += group.overdue
    if down_for := node.wakeups.down_for:
        await _count_untold(node, namespace_id, queues, now - down_for, now)
    return Census(now, dict(sorted(queues.items())), _add_up(list(queues.values())), revision)


def _enter(found: QueueCensus, group: Group) -> None:
    tasks, count = found.of(QueueKind(group.kind)), Count(group.tasks, group.oldest_at)
    if group.stage <= Stage.STARTING:
        tasks.ready = tasks.ready.plus(count)
        if group.stage == Stage.STARTING:
            tasks.starting = tasks.starting.plus(count)
    elif group.stage == Stage.LEASED:
        tasks.leased = tasks.leased.plus(count)
        tasks.expired = tasks.expired.plus(_overdue(group))
        found.unhealthy += group.overdue
    else:
        tasks.delayed = tasks.delayed.plus(count)
        if group.stage == Stage.HELD:
            tasks.held = tasks.held.plus(count)


def _overdue(group: Group) -> Count:
    return Count(group.overdue, group.due_at or 0) if group.overdue else NONE


async def _route(node: Node, found: QueueCensus, queue: Queue, pin: str, ready: Count) -> None:
    """Work out which versions these ready tasks wait for, and whether any worker may take them."""
    crew = [member for member in found.crew if queue.kind in member.slots]
    for version, buckets in _targets(node.catalog.routing, queue, pin).items():
        found.required.add(version)
        own = [member for member in crew if member.version == version]
        if any(member.takes_tasks for member in own):
            continue
        if version == UNVERSIONED and not any(member.is_active for member in crew):
            continue  # Any worker would do, so that is not a matter of compatibility.
        count = ready if buckets == EVERY_BUCKET else await _count_share(node, queue, pin, buckets)
        if count.tasks:
            since = max([count.oldest_at, *(tightest(m.seen_at, m.drained_at) for m in own)])
            tasks = found.of(queue.kind)
            tasks.blocked = tasks.blocked.plus(Count(count.tasks, since))
            found.unserved.add(version)


def _targets(routing: Routing, queue: Queue, pin: str) -> dict[str, range]:
    route = routing.route(queue)
    versions = {routing.target(queue, pin, ""), route.current, route.ramping or route.current}
    return {v: buckets for v in versions if (buckets := routing.share(queue, pin, v))}


async def _count_share(node: Node, queue: Queue, pin: str, buckets: range) -> Count:
    share = Share(queue, lambda other: buckets if other == pin else NO_BUCKET)
    waiting = await node.database.search(count_waiting(share, 0))
    return total(Count(part.tasks, part.oldest_at) for part in waiting.values())


async def _count_untold(
    node: Node, namespace_id: int, queues: dict[str, QueueCensus], down_at: Instant, now: Instant
) -> None:
    between, search = store.count_ready_between, node.database.search
    for name, tasks, oldest_at in await search(between(namespace_id, down_at, now)):
        if found := queues.get(name):
            found.dispatch_failed = Count(tasks, oldest_at)
            found.unhealthy += tasks
    late = now - DISPATCH_PATIENCE
    for name, tasks, oldest_at in await search(between(namespace_id, down_at, late)):
        if found := queues.get(name):
            found.dispatch_overdue = found.dispatch_overdue.plus(Count(tasks, oldest_at))


def _add_up(queues: list[QueueCensus]) -> QueueCensus:
    workflow, activity = (
        Tasks(*(total(getattr(q.of(kind), part) for q in queues) for part in Tasks.__slots__))
        for kind in KINDS
    )
    return QueueCensus(
        workflow,
        activity,
        total(queue.dispatch_failed for queue in queues),
        total(queue.dispatch_overdue for queue in queues),
        sum(queue.unhealthy for queue in queues),
        {version for queue in queues for version in queue.required},
        {version for queue in queues for version in queue.unserved},
        [member for queue in queues for member in queue.crew],
    )


_shelves = Shelves(take_afresh)
