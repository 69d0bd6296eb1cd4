"""The table of schedules."""

from collections.abc import Collection
from typing import NamedTuple

import msgspec

from perdure.core.schedules.records import NO_CARGO, Cargo, Schedule
from perdure.core.time import Instant
from perdure.store.database import Plan, change, fetch
from perdure.store.workflows import ABSENT

# A namespace's ID and a schedule ID.
type Key = tuple[int, str]
KEY = "namespace_id bigint, schedule_id text"
SAME_KEY = (
    "schedules.namespace_id = given.namespace_id AND schedules.schedule_id = given.schedule_id"
)

_encode = msgspec.msgpack.Encoder().encode
_decode = msgspec.msgpack.Decoder(Schedule).decode
_decode_cargo = msgspec.msgpack.Decoder(Cargo).decode


class Stored(NamedTuple):
    version: int = ABSENT
    due_at: Instant | None = None
    data: bytes = b""
    cargo: bytes = b""

    def decode(self) -> Schedule | None:
        if not self.data:
            return None
        schedule = _decode(self.data)
        schedule.cargo = _decode_cargo(self.cargo)
        return schedule

    def holding(self, schedule: Schedule | None, due_at: Instant | None) -> Stored:
        """The row to write over this one."""
        if schedule is None:
            return Stored(self.version)
        data = _encode(msgspec.structs.replace(schedule, cargo=NO_CARGO))
        return Stored(self.version, due_at, data, _encode(schedule.cargo))


def load(keys: Collection[Key]) -> Plan[dict[Key, Stored]]:
    rows = yield from fetch(
        f"SELECT schedules.* FROM given CROSS JOIN schedules WHERE {SAME_KEY}",
        columns=KEY,
        given=list(keys),
    )
    return dict.fromkeys(keys, Stored()) | {(row[0], row[1]): Stored(*row[2:]) for row in rows}


def save(rows: dict[Key, Stored], version: int) -> Plan[set[Key]]:
    """Write or delete each row that is still at the version it names. Return their keys."""
    ordered = sorted(rows.items())  # Lock in one order, against deadlocks.
    columns = f"{KEY}, version bigint, due_at bigint, data bytea, cargo bytea"
    added = yield from fetch(
        "INSERT INTO schedules SELECT namespace_id, schedule_id, $1, due_at, data, cargo"
        " FROM given WHERE true ON CONFLICT DO NOTHING RETURNING namespace_id, schedule_id",
        version,
        columns=columns,
        given=[(*key, *row) for key, row in ordered if row.version == ABSENT],
    )
    # A deletion claims its row here too, so that all locks are taken by one statement.
    changed = yield from fetch(
        "UPDATE schedules SET version = $1, due_at = given.due_at, data = given.data,"
        f" cargo = given.cargo FROM given WHERE {SAME_KEY} AND schedules.version = given.version"
        " RETURNING schedules.namespace_id, schedules.schedule_id",
        version,
        columns=columns,
        given=[(*key, *row) for key, row in ordered if row.version != ABSENT],
    )
    saved = {(namespace_id, schedule_id) for namespace_id, schedule_id in added + changed}
    yield from change(
        "DELETE FROM schedules WHERE (namespace_id, schedule_id) IN (SELECT * FROM given)",
        columns=KEY,
        given=[key for key in saved if not rows[key].data],
    )
    return saved


def due(now: Instant, limit: int) -> Plan[tuple[list[Key], Instant | None]]:
    """The schedules that are due, and the first deadline that is still to come."""
    earliest = yield from next_due(0)
    if earliest is None or earliest > now:
        return [], earliest
    rows = yield from fetch(
        "SELECT namespace_id, schedule_id FROM schedules WHERE due_at <= $1"
        " ORDER BY due_at LIMIT $2",
        *(now, limit),
    )
    return [(row[0], row[1]) for row in rows], (yield from next_due(now))


def next_due(after: Instant) -> Plan[Instant | None]:
    rows = yield from fetch(
        "SELECT due_at FROM schedules WHERE due_at > $1 ORDER BY due_at LIMIT 1", after
    )
    return rows[0][0] if rows else None


def page(namespace_id: int, after_id: str, limit: int) -> Plan[list[Schedule]]:
    """Schedules in the order of their IDs, without their cargo."""
    rows = yield from fetch(
        "SELECT data FROM schedules WHERE namespace_id = $1 AND schedule_id > $2"
        " ORDER BY schedule_id LIMIT $3",
        *(namespace_id, after_id, limit),
    )
    return [_decode(data) for (data,) in rows]
