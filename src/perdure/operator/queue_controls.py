"""Holding a queue's tasks back: limits, a pause, and circuit breakers."""

import asyncio
from collections.abc import Callable, Iterable
from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from perdure.api.errors import InvalidArgument, NotFound
from perdure.core import breaker, fields
from perdure.core.breaker import Breaker
from perdure.core.gates import MOST_BREAKERS, WHOLE_NAMESPACE, Gate
from perdure.core.records import Queue, QueueKind
from perdure.core.time import SECOND
from perdure.engine.crews import KINDS
from perdure.operator.desk import Desk
from perdure.operator.queue_states import KIND_NAMES, Gates
from perdure.operator.queues import describe_task_queue
from perdure.operator.reports.queues import NamespaceLimit, NamespaceLimits, QueueDetail, TaskKind
from perdure.store import meters

# None leaves a limit as it is.
Limit = Annotated[int, Meta(ge=0, le=1_000_000_000)] | Literal["unlimited"] | None
# Longer than another process takes to hear of a change, or to look for one if it cannot hear.
SETTLE_S = 0.3


async def limit_task_queue(
    desk: Desk,
    name: str,
    max_active_leases: Limit = None,
    max_dispatches_per_minute: Limit = None,
    kind: TaskKind = "activity",
) -> QueueDetail:
    """Limit how many of a queue's tasks run at once, or begin in a minute."""
    rule = _limit(max_active_leases, max_dispatches_per_minute)
    await change_gates(desk, fields.check_id("name", name), _kinds(kind), rule)
    return await describe_task_queue(desk, name)


async def get_namespace_limits(desk: Desk) -> NamespaceLimits:
    """Show the limits on all of the namespace's queues together."""
    await desk.node.catalog.refresh()
    gates = await Gates.read(desk.node, desk.namespace.id, WHOLE_NAMESPACE)
    limits = []
    for kind in KINDS:
        leases, rate = gates.uses(Queue(desk.namespace.id, kind, WHOLE_NAMESPACE))
        limits.append(
            NamespaceLimit(KIND_NAMES[kind], leases.limit, leases.used, rate.limit, rate.used)
        )
    return NamespaceLimits(desk.namespace.name, limits)


async def limit_namespace(
    desk: Desk,
    max_active_leases: Limit = None,
    max_dispatches_per_minute: Limit = None,
    kind: TaskKind = "activity",
) -> NamespaceLimits:
    """Limit all of the namespace's queues together."""
    rule = _limit(max_active_leases, max_dispatches_per_minute)
    await change_gates(desk, WHOLE_NAMESPACE, _kinds(kind), rule)
    return await get_namespace_limits(desk)


async def pause_task_queue(
    desk: Desk, name: str, kind: TaskKind | None = None, reason: str = ""
) -> QueueDetail:
    """Hand out no more tasks, of one kind or of both. Those that are running go on."""
    now, reason = desk.node.clock.now(), fields.check_length("reason", reason)

    def pause(gate: Gate) -> Gate:
        return replace(
            gate, paused_at=gate.paused_at or now, pause_reason=reason or gate.pause_reason
        )

    await change_gates(desk, fields.check_id("name", name), _kinds(kind), pause)
    return await describe_task_queue(desk, name)


async def resume_task_queue(desk: Desk, name: str, kind: TaskKind | None = None) -> QueueDetail:
    """End a pause. The queue's limits stay."""

    def resume(gate: Gate) -> Gate:
        return replace(gate, paused_at=0, pause_reason="")

    await change_gates(desk, fields.check_id("name", name), _kinds(kind), resume)
    return await describe_task_queue(desk, name)


async def set_breaker(
    desk: Desk,
    name: str,
    activity_type: str,
    threshold: Annotated[int, Meta(ge=1, le=1_000_000)] = breaker.THRESHOLD,
    cooldown_seconds: Annotated[float, Meta(ge=1, le=86_400)] = breaker.COOLDOWN / SECOND,
) -> QueueDetail:
    """Give an activity type a circuit breaker. One that it has already is closed."""
    fresh = Breaker(threshold, round(cooldown_seconds * SECOND))

    def add(gate: Gate) -> Gate:
        breakers = {**gate.breakers, activity_type: fresh}
        if len(breakers) > MOST_BREAKERS:
            raise InvalidArgument(f"a queue can have {MOST_BREAKERS} breakers at most")
        return replace(gate, breakers=breakers)

    return await _change_breaker(desk, name, activity_type, add)


async def remove_breaker(desk: Desk, name: str, activity_type: str) -> QueueDetail:
    """Remove a circuit breaker, and let the attempts go that it holds."""

    def remove(gate: Gate) -> Gate:
        if activity_type not in gate.breakers:
            raise NotFound(f"the queue {name!r} has no breaker for {activity_type!r}")
        return replace(
            gate, breakers={k: b for k, b in gate.breakers.items() if k != activity_type}
        )

    return await _change_breaker(desk, name, activity_type, remove)


async def change_gates(
    desk: Desk, name: str, kinds: Iterable[QueueKind], rule: Callable[[Gate], Gate]
) -> None:
    scopes = [Queue(desk.namespace.id, kind, name) for kind in kinds]
    await desk.node.catalog.change_gates(scopes, rule)
    await asyncio.sleep(SETTLE_S)


async def _change_breaker(
    desk: Desk, name: str, activity_type: str, rule: Callable[[Gate], Gate]
) -> QueueDetail:
    queue = Queue(desk.namespace.id, QueueKind.ACTIVITY, fields.check_id("name", name))
    fields.check_name("activity_type", activity_type)
    await change_gates(desk, name, [queue.kind], rule)
    await desk.node.database.write(meters.forget_breaker(queue, activity_type))
    await desk.node.matching.permits.release_held(desk.namespace, queue, activity_type)
    return await describe_task_queue(desk, name)


def _limit(leases: Limit, per_minute: Limit) -> Callable[[Gate], Gate]:
    if leases is None and per_minute is None:
        raise InvalidArgument(
            'give max_active_leases or max_dispatches_per_minute: a number, or "unlimited"'
        )
    return lambda gate: replace(
        gate,
        max_leases=_chosen(leases, gate.max_leases),
        max_per_minute=_chosen(per_minute, gate.max_per_minute),
    )


def _chosen(asked: Limit, present: int | None) -> int | None:
    if asked is None:
        return present
    return None if asked == "unlimited" else asked


def _kinds(asked: TaskKind | None) -> list[QueueKind]:
    return [kind for kind in KINDS if asked in (None, KIND_NAMES[kind])]
