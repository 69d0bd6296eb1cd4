"""Which of the six states a queue is in, for each kind of task, and why."""

from dataclasses import dataclass
from typing import NamedTuple, Self

from perdure.core.gates import OPEN, WHOLE_NAMESPACE, Gate, Meter, Meters
from perdure.core.records import Queue, QueueKind
from perdure.core.routing import NO_LIMITS, Routing
from perdure.core.time import SECOND, Instant
from perdure.engine.census import QueueCensus, Tasks
from perdure.engine.crews import KINDS
from perdure.engine.node import Node
from perdure.operator.reports import moment_if_any
from perdure.operator.reports.queues import (
    BreakerReport,
    QueueAdmission,
    QueueStatus,
    TaskAdmission,
    TaskKind,
)
from perdure.store import meters

KIND_NAMES: dict[QueueKind, TaskKind] = {
    QueueKind.WORKFLOW: "workflow",
    QueueKind.ACTIVITY: "activity",
}
_SEVERITY = {status: place for place, status in enumerate(QueueStatus)}


class Use(NamedTuple):
    """Of one limit."""

    limit: int | None = None
    used: int | None = None
    remaining: int | None = None


NO_LIMIT = Use()


@dataclass(frozen=True, slots=True)
class Gates:
    """A namespace's gates, as they stood at one moment."""

    namespace_id: int
    routing: Routing
    meters: Meters
    # Why their rows cannot be locked.
    trouble: str
    now: Instant

    @classmethod
    async def read(cls, node: Node, namespace_id: int, queue: str | None = None) -> Self:
        routing = node.catalog.routing
        metered = {
            scope: gate
            for scope, gate in routing.gates.items()
            if scope.namespace_id == namespace_id
            and gate.is_metered
            and (queue is None or scope.name in (queue, WHOLE_NAMESPACE))
        }
        if not metered:
            return cls(namespace_id, routing, {}, "", node.clock.now())
        trouble = await node.matching.permits.find_trouble(namespace_id, node.background)
        found = await node.database.read(meters.read(metered))
        return cls(namespace_id, routing, found, trouble, node.clock.now())

    def judge(self, name: str, found: QueueCensus) -> tuple[QueueAdmission, TaskAdmission]:
        """The state of each kind, and the one that speaks for the queue."""
        states = [self._judge(Queue(self.namespace_id, kind, name), found) for kind in KINDS]
        in_use = [s for s in states if s.ready_count or s.leased_count or s.active_worker_count]
        worst = max(in_use or states, key=lambda state: _SEVERITY[state.status])
        return QueueAdmission(*states), worst

    def breakers(self, name: str) -> list[BreakerReport]:
        queue = Queue(self.namespace_id, QueueKind.ACTIVITY, name)
        gate = self.routing.gates.get(queue, OPEN)
        return [
            BreakerReport(
                activity_type,
                breaker.state(self.now),
                breaker.failures,
                breaker.threshold,
                breaker.cooldown / SECOND,
                moment_if_any(breaker.opened_at),
                moment_if_any(breaker.probe_at),
            )
            for activity_type in sorted(gate.breakers)
            for breaker in [self.meters[queue].breaker(gate, activity_type)]
        ]

    def uses(self, scope: Queue) -> tuple[Use, Use]:
        """Of its limit on leases, and of that on dispatches."""
        gate = self.routing.gates.get(scope, OPEN)
        if not gate.is_capped:
            return NO_LIMIT, NO_LIMIT
        meter: Meter = self.meters[scope]
        dispatched = meter.dispatched(self.now)
        return _use(gate.max_leases, meter.leased), _use(gate.max_per_minute, dispatched)

    def _judge(self, queue: Queue, found: QueueCensus) -> TaskAdmission:
        tasks, kind = found.of(queue.kind), KIND_NAMES[queue.kind]
        gate, whole = self.routing.gates.get(queue, OPEN), queue._replace(name=WHOLE_NAMESPACE)
        (leases, dispatches), (all_leases, all_dispatches) = self.uses(queue), self.uses(whole)
        needs_lock = queue in self.meters or whole in self.meters
        workers = [member for member in found.crew if member.takes_tasks]
        offers = [member.slots[queue.kind] for member in workers if queue.kind in member.slots]
        slots = None if None in offers else sum(filter(None, offers))
        free = None if slots is None else max(0, slots - tasks.leased.tasks)

        if needs_lock and self.trouble:
            state = QueueStatus.UNAVAILABLE, f"Its limits cannot be locked: {self.trouble}."
        elif gate.paused_at:  # Then nobody need poll it.
            why = f": {gate.pause_reason}" if gate.pause_reason else "."
            state = QueueStatus.THROTTLED, f"Its {kind} tasks are paused{why}"
        elif not workers:
            is_drained = any(member.is_active for member in found.crew)
            why = "Each of its workers is drained." if is_drained else "No worker polls this queue."
            state = QueueStatus.NO_ACTIVE_WORKERS, why
        elif slots == 0:
            state = QueueStatus.NO_SLOTS, f"No worker of this queue takes {kind} tasks."
        elif why := self._restraint(queue, gate, tasks, has_slots=free != 0):
            state = QueueStatus.THROTTLED, why
        elif free == 0:
            state = QueueStatus.SATURATED, f"All {slots} slots for {kind} tasks are taken."
        else:
            state = QueueStatus.ACCEPTING, "Workers are taking tasks."
        return TaskAdmission(
            *state,
            active_worker_count=len(offers),
            configured_slot_count=slots,
            available_slot_count=free,
            leased_count=tasks.leased.tasks,
            ready_count=tasks.ready.tasks,
            paused_at=moment_if_any(gate.paused_at),
            pause_reason=gate.pause_reason or None,
            max_tasks_per_second=self.routing.limits.get(queue, NO_LIMITS).rate,
            server_budget_source="operator" if needs_lock else None,
            server_max_active_leases_per_queue=leases.limit,
            server_active_lease_count=leases.used,
            server_remaining_active_lease_capacity=leases.remaining,
            server_max_dispatches_per_minute=dispatches.limit,
            server_dispatch_count_this_minute=dispatches.used,
            server_remaining_dispatch_capacity=dispatches.remaining,
            server_max_active_leases_per_namespace=all_leases.limit,
            server_namespace_active_lease_count=all_leases.used,
            server_remaining_namespace_active_lease_capacity=all_leases.remaining,
            server_max_dispatches_per_minute_per_namespace=all_dispatches.limit,
            server_namespace_dispatch_count_this_minute=all_dispatches.used,
            server_remaining_namespace_dispatch_capacity=all_dispatches.remaining,
            server_lock_required=needs_lock,
            server_lock_supported=not (needs_lock and self.trouble),
        )

    def _restraint(self, queue: Queue, gate: Gate, tasks: Tasks, *, has_slots: bool) -> str:
        """The limit that holds its tasks back, if one does."""
        kind = KIND_NAMES[queue.kind]
        for scope, owner in ((queue, "queue"), (queue._replace(name=WHOLE_NAMESPACE), "namespace")):
            for use, unit in zip(self.uses(scope), ("at once", "a minute"), strict=True):
                if use.remaining == 0:
                    return f"The {owner} is at its limit of {use.limit} {kind} tasks {unit}."
        if tasks.held.tasks and gate.breakers:
            return f"A circuit breaker holds {tasks.held.tasks} of its activities back."
        if has_slots and tasks.ready.tasks and self.routing.limits.get(queue, NO_LIMITS).slows:
            return "A limit on activities per second holds its tasks back."
        return ""


def _use(limit: int | None, used: int) -> Use:
    return NO_LIMIT if limit is None else Use(limit, used, max(0, limit - used))
