"""What is known of workers: who has polled which queue lately, and each worker's last heartbeat."""

from collections.abc import Collection, Mapping
from typing import NamedTuple

import msgspec

from perdure.core.records import QueueKind, Record
from perdure.core.time import Instant
from perdure.store.database import Plan, change, fetch

# A namespace's ID and an instance key.
type WorkerKey = tuple[int, str]
_WORKER_KEY = "namespace_id bigint, worker text"


class Presence(Record):
    """One worker on one queue, as one process has seen it."""

    id: int
    namespace_id: int
    queue: str
    kind: QueueKind
    identity: str
    # Its instance key, if it has one.
    worker: str
    version: str
    # What it says of its build, whether or not it takes part in versioning.
    deployment: str
    build_id: str
    seen_at: Instant
    # The limit that it asks for on the whole queue, in tasks per second.
    rate: float | None = None
    # The tasks that it took, counted by when it took them and by when they had joined the queue.
    taken: dict[Instant, int] = {}  # noqa: RUF012
    joined: dict[Instant, int] = {}  # noqa: RUF012
    # Whether it has a poll open; and if not, whether it broke off the last one, as in dying.
    is_polling: bool = False
    has_hung_up: bool = False


class Heartbeat(NamedTuple):
    worker: str
    # A serialised `WorkerHeartbeat`.
    data: bytes


_decode = msgspec.msgpack.Decoder(Presence).decode


def save_pollers(pollers: Collection[Presence]) -> Plan[int]:
    """The rows are made at once, so the records may change while the plan runs."""
    return change(
        "INSERT INTO pollers SELECT * FROM given WHERE true ON CONFLICT (namespace_id, queue, id)"
        " DO UPDATE SET seen_at = excluded.seen_at, data = excluded.data",
        columns="namespace_id bigint, queue text, id bigint, worker text, seen_at bigint,"
        " data bytea",
        given=[
            (p.namespace_id, p.queue, p.id, p.worker, p.seen_at, msgspec.msgpack.encode(p))
            for p in sorted(
                pollers, key=lambda p: (p.namespace_id, p.worker)
            )  # As they are deleted.
        ],
    )


def load_pollers(namespace_id: int, queue: str | None, since: Instant) -> Plan[list[Presence]]:
    """The pollers of one queue, or of all."""
    sql = "SELECT data FROM pollers WHERE namespace_id = $1 AND seen_at > $2"
    if queue is None:
        rows = yield from fetch(sql, namespace_id, since)
    else:
        rows = yield from fetch(f"{sql} AND queue = $3", namespace_id, since, queue)
    return [_decode(data) for (data,) in rows]


def save_heartbeats(heartbeats: Mapping[WorkerKey, bytes], now: Instant) -> Plan[int]:
    return change(
        "INSERT INTO workers SELECT namespace_id, worker, $1, data FROM given WHERE true"
        " ON CONFLICT (namespace_id, worker)"
        " DO UPDATE SET seen_at = excluded.seen_at, data = excluded.data",
        now,
        columns=f"{_WORKER_KEY}, data bytea",
        given=[(*key, heartbeats[key]) for key in sorted(heartbeats)],
    )


def load_heartbeats(
    namespace_id: int, since: Instant, after: str, limit: int
) -> Plan[list[Heartbeat]]:
    rows = yield from fetch(
        "SELECT worker, data FROM workers WHERE namespace_id = $1 AND seen_at > $2 AND worker > $3"
        " ORDER BY worker LIMIT $4",
        *(namespace_id, since, after, limit),
    )
    return [Heartbeat(*row) for row in rows]


def all_heartbeats(namespace_id: int, since: Instant) -> Plan[list[tuple[Instant, bytes]]]:
    sql = "SELECT seen_at, data FROM workers WHERE namespace_id = $1 AND seen_at > $2"
    return [(at, data) for at, data in (yield from fetch(sql, namespace_id, since))]


def load_heartbeat(namespace_id: int, since: Instant, worker: str) -> Plan[bytes | None]:
    rows = yield from fetch(
        "SELECT data FROM workers WHERE namespace_id = $1 AND seen_at > $2 AND worker = $3",
        *(namespace_id, since, worker),
    )
    return rows[0][0] if rows else None


def delete_workers(workers: Collection[WorkerKey]) -> Plan[None]:
    for sql in (
        # Without the join, SQLite reads all of the namespace's pollers.
        "DELETE FROM pollers WHERE (namespace_id, queue, id) IN"
        " (SELECT p.namespace_id, p.queue, p.id FROM given CROSS JOIN pollers p"
        " WHERE p.namespace_id = given.namespace_id AND p.worker = given.worker)",
        "DELETE FROM workers WHERE (namespace_id, worker) IN (SELECT * FROM given)",
    ):
        yield from change(sql, columns=_WORKER_KEY, given=sorted(workers))


def delete_expired(before: Instant) -> Plan[None]:
    for table in ("pollers", "workers"):
        yield from change(f"DELETE FROM {table} WHERE seen_at <= $1", before)
