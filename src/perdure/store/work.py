"""Finding work across workflows: deadlines that are due, and the newest task."""

from typing import NamedTuple

from perdure.core.time import Instant
from perdure.store.database import Plan, fetch


class Due(NamedTuple):
    due_at: Instant
    namespace_id: int
    workflow_id: str
    item_id: int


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
