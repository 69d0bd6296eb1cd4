"""A restored database begins a new epoch, so that nothing from before it is taken for current.

Whatever a process or a worker still holds names a version, a term or a lease. All of those are
replaced in the transaction that makes the database usable.
"""

from contextlib import suppress

import msgspec

from perdure.core.records import Item, Task
from perdure.store import notes
from perdure.store.database import Plan, Row, change, fetch
from perdure.store.inspection import UNREADABLE
from perdure.store.workflows import KEY, Key

NOTE = "epoch"
PAGE = 1000
VERSIONED = ("workflows", "schedules", "batches")
LEASED = ("duties", "feeds")
# They describe processes, each of which must announce itself again.
FORGOTTEN = ("nodes", "pollers", "workers", "departures")

_decode_item = msgspec.msgpack.Decoder(Item).decode


def begin(epoch: int) -> Plan[set[Key]]:
    """Return the workflows with a leased task. Each such lease is now the epoch."""
    for table in VERSIONED:
        yield from change(f"UPDATE {table} SET version = $1", epoch)
    for table in LEASED:
        yield from change(f"UPDATE {table} SET term = 0, expires_at = 0")
    for table in FORGOTTEN:
        yield from change(f"DELETE FROM {table}")
    yield from change("UPDATE catalog_revision SET revision = $1", epoch)
    yield from notes.put(NOTE, epoch)
    leased: set[Key] = set()
    after: Row = (0, "", 0)
    while rows := (
        yield from fetch(
            "SELECT namespace_id, workflow_id, id, data FROM pending WHERE queue IS NULL"
            " AND (namespace_id, workflow_id, id) > ($1, $2, $3)"
            " ORDER BY namespace_id, workflow_id, id LIMIT $4",
            *(*after, PAGE),
        )
    ):
        voided: list[Row] = [(*row[:3], data) for row in rows if (data := _voided(row[3], epoch))]
        yield from change(
            "UPDATE pending SET data = given.data FROM given"
            " WHERE pending.namespace_id = given.namespace_id"
            " AND pending.workflow_id = given.workflow_id AND pending.id = given.id",
            columns=f"{KEY}, id bigint, data bytea",
            given=voided,
        )
        leased.update((row[0], row[1]) for row in voided)
        after = rows[-1][:3]
    return leased


def _voided(data: bytes, epoch: int) -> bytes | None:
    with suppress(*UNREADABLE):  # The survey reports it.
        item = _decode_item(data)
        if isinstance(item, Task) and item.lease:
            item.lease = epoch
            return msgspec.msgpack.encode(item)
    return None
