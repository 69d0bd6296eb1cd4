"""The workers of each queue, pieced together from their polls and their heartbeats.

Neither is enough alone. A worker whose slots are all taken stops polling, and an older SDK sends
no heartbeats.
"""

from collections import defaultdict
from dataclasses import dataclass, field

from temporalio.api.worker.v1 import WorkerHeartbeat

from perdure.api import enums
from perdure.core.gates import OPEN
from perdure.core.records import Queue, QueueKind
from perdure.core.routing import UNVERSIONED, version_of
from perdure.core.time import Instant
from perdure.engine.node import Node
from perdure.engine.roster import LISTED_FOR, PRESENT_FOR, RECONNECTS_WITHIN
from perdure.store.roster import all_heartbeats

KINDS = (QueueKind.WORKFLOW, QueueKind.ACTIVITY)


@dataclass(slots=True)
class Member:
    """One worker on one queue."""

    identity: str
    # Its instance key, if it has one.
    worker: str
    version: str
    build_id: str
    seen_at: Instant
    is_active: bool = False
    sdk_name: str = ""
    sdk_version: str = ""
    started_at: Instant = 0
    # For each kind of task that it takes: how many it can hold at once, or None if it has not said.
    slots: dict[QueueKind, int | None] = field(default_factory=dict)
    # When its build was drained on this queue, if it is.
    drained_at: Instant = 0
    # Whether any process holds a poll of it open, and when it last broke one off.
    is_polling: bool = False
    hung_up_at: Instant = 0

    @property
    def takes_tasks(self) -> bool:
        return self.is_active and not self.drained_at


async def crews_of(
    node: Node, namespace_id: int, queue: str | None = None
) -> dict[str, list[Member]]:
    """By queue: the workers that were seen in the last five minutes and have not shut down."""
    now = node.clock.now()
    found = defaultdict[str, dict[str, Member]](dict)
    for seen in await node.roster.pollers(namespace_id, queue):
        if seen.kind in KINDS:
            member = found[seen.queue].setdefault(
                seen.worker or f"{seen.identity} {seen.version}",
                Member(seen.identity, seen.worker, seen.version, seen.build_id, seen.seen_at),
            )
            member.seen_at = max(member.seen_at, seen.seen_at)
            member.slots[seen.kind] = None
            member.is_polling |= seen.is_polling
            member.hung_up_at = max(member.hung_up_at, seen.seen_at * seen.has_hung_up)
    for seen_at, data in await node.database.read(all_heartbeats(namespace_id, now - LISTED_FOR)):
        heartbeat = WorkerHeartbeat.FromString(data)
        if heartbeat.status == enums.WORKER_STATUS_SHUTTING_DOWN:
            continue  # It takes no more tasks, and its last word may never come.
        if heartbeat.task_queue and queue in (None, heartbeat.task_queue):
            _hear(found[heartbeat.task_queue], heartbeat, seen_at)
    for name, members in found.items():
        gate = node.catalog.routing.gates.get(Queue(namespace_id, QueueKind.WORKFLOW, name), OPEN)
        for member in members.values():
            member.drained_at = gate.drained.get(member.build_id, 0)
            has_left = member.hung_up_at == member.seen_at and not member.is_polling
            patience = RECONNECTS_WITHIN if has_left else PRESENT_FOR
            member.is_active = member.seen_at > now - patience
    return {name: list(members.values()) for name, members in found.items()}


def _hear(members: dict[str, Member], heartbeat: WorkerHeartbeat, seen_at: Instant) -> None:
    key, build = heartbeat.worker_instance_key, heartbeat.deployment_version
    name = build.deployment_name
    version = version_of(name, build.build_id) if name else UNVERSIONED
    member = members.setdefault(key, Member(heartbeat.worker_identity, key, version, "", seen_at))
    member.seen_at = max(member.seen_at, seen_at)
    member.build_id = member.build_id or build.build_id
    member.sdk_name, member.sdk_version = heartbeat.sdk_name, heartbeat.sdk_version
    member.started_at = heartbeat.start_time.ToNanoseconds()
    reports = heartbeat.workflow_task_slots_info, heartbeat.activity_task_slots_info
    for kind, slots in zip(KINDS, reports, strict=True):
        # Temporal's SDKs report slots even for a kind of task that the worker never asks for.
        if kind in member.slots or slots.current_used_slots > 0:
            total = slots.current_available_slots + slots.current_used_slots
            is_known = slots.ByteSize() and slots.current_available_slots >= 0
            member.slots[kind] = total if is_known else None
