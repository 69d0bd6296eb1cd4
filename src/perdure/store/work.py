"""Finding work across workflows: tasks that are ready, and deadlines that are due."""

from typing import NamedTuple

from perdure.core.records import Queue, QueueKind
from perdure.core.time import Instant
from perdure.store.database import Plan, fetch


class Ready(NamedTuple):
    """A task that was seen in a queue. These sort in the order of dispatch."""

    priority: int
    ready_at: Instant
    workflow_id: str
    task_id: int


class Due(NamedTuple):
    due_at: Instant
    namespace_id: int
    workflow_id: str
    item_id: int


def ready_tasks(queues: list[Queue], limit: int) -> Plan[dict[Queue, list[Ready]]]:
    """The head of each of these queues that is not empty."""
    busy = yield from fetch(
        "SELECT * FROM given WHERE EXISTS (SELECT 1 FROM pending p"
        " WHERE p.namespace_id = given.namespace_id AND p.queue_kind = given.kind"
        " AND p.queue = given.name LIMIT 1 OFFSET 0)",
        columns="namespace_id bigint, kind bigint, name text",
        given=[(queue.namespace_id, int(queue.kind), queue.name) for queue in queues],
    )
    heads = {}
    for namespace_id, kind, name in busy:
        rows = yield from fetch(
            "SELECT priority, ready_at, workflow_id, id FROM pending"
            " WHERE namespace_id = $1 AND queue_kind = $2 AND queue = $3"
            " ORDER BY priority, ready_at LIMIT $4",
            *(namespace_id, kind, name, limit),
        )
        heads[Queue(namespace_id, QueueKind(kind), name)] = [Ready(*row) for row in rows]
    return heads


def due_items(after: Instant, now: Instant, limit: int) -> Plan[tuple[list[Due], Instant | None]]:
    """The earliest deadlines in that period, and the first one that is still to come."""
    rows = yield from fetch(
        "SELECT due_at, namespace_id, workflow_id, id FROM pending"
        " WHERE due_at > $1 AND due_at <= $2 ORDER BY due_at LIMIT $3",
        *(after, now, limit),
    )
    return [Due(*row) for row in rows], (yield from next_deadline(now))


def next_deadline(after: Instant) -> Plan[Instant | None]:
    rows = yield from fetch(
        "SELECT due_at FROM pending WHERE due_at > $1 ORDER BY due_at LIMIT 1", after
    )
    return rows[0][0] if rows else None


def newest_ready() -> Plan[Instant | None]:
    """When the latest of the tasks that wait in any queue became ready."""
    rows = yield from fetch("SELECT max(ready_at) FROM pending WHERE queue IS NOT NULL")
    return rows[0][0] or None
