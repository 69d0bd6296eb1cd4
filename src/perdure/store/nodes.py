"""The processes that have the database open."""

import msgspec

from perdure.core.records import Record
from perdure.core.time import Instant
from perdure.store.database import Plan, change, fetch


class Member(Record):
    id: int
    host: str
    pid: int
    version: str
    shape: str
    process_class: str | None
    roles: tuple[str, ...]
    started_at: Instant
    seen_at: Instant


_decode = msgspec.msgpack.Decoder(Member).decode


def save(member: Member, forget_before: Instant) -> Plan[None]:
    yield from change(
        "INSERT INTO nodes VALUES ($1, $2, $3)"
        " ON CONFLICT (id) DO UPDATE SET seen_at = excluded.seen_at, data = excluded.data",
        *(member.id, member.seen_at, msgspec.msgpack.encode(member)),
    )
    yield from change("DELETE FROM nodes WHERE seen_at < $1", forget_before)


def load(since: Instant) -> Plan[list[Member]]:
    rows = yield from fetch("SELECT data FROM nodes WHERE seen_at >= $1", since)
    return [_decode(data) for (data,) in rows]


def remove(member_id: int) -> Plan[int]:
    return change("DELETE FROM nodes WHERE id = $1", member_id)
