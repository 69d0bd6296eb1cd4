"""The table of batch operations."""

import msgspec

from perdure.core.batches import Batch, Progress
from perdure.core.time import Instant
from perdure.store.database import Plan, Row, change, fetch

_COLUMNS = "namespace_id, job_id, started_at, progress, closed_at, stopped_by, version"
_ONE = "namespace_id = $1 AND job_id = $2"

_encode = msgspec.msgpack.encode
_decode = msgspec.msgpack.Decoder(Progress).decode


def insert(batch: Batch, request: bytes) -> Plan[bool]:
    """Return whether it was added, or else its job ID is taken."""
    added = yield from change(
        "INSERT INTO batches VALUES ($1, $2, $3, NULL, NULL, $3, $4, $5, $6)"
        " ON CONFLICT DO NOTHING",
        *(batch.namespace_id, batch.job_id, batch.started_at, batch.version),
        *(_encode(batch.progress), request),
    )
    return added > 0


def load(namespace_id: int, job_id: str) -> Plan[tuple[Batch, bytes] | None]:
    """The batch, and the request that began it."""
    rows = yield from fetch(
        f"SELECT {_COLUMNS}, request FROM batches WHERE {_ONE}", namespace_id, job_id
    )
    return (_batch(rows[0]), rows[0][-1]) if rows else None


def newest(namespace_id: int, before: tuple[Instant, str], limit: int) -> Plan[list[Batch]]:
    rows = yield from fetch(
        f"SELECT {_COLUMNS} FROM batches WHERE namespace_id = $1"
        " AND (started_at, job_id) < ($2, $3) ORDER BY started_at DESC, job_id DESC LIMIT $4",
        *(namespace_id, *before, limit),
    )
    return [_batch(row) for row in rows]


def soonest() -> Plan[tuple[Instant, int, str] | None]:
    """When the next batch is due, with its namespace and job ID."""
    rows = yield from fetch(
        "SELECT due_at, namespace_id, job_id FROM batches WHERE due_at IS NOT NULL"
        " ORDER BY due_at LIMIT 1"
    )
    return (rows[0][0], rows[0][1], rows[0][2]) if rows else None


def claim(
    namespace_id: int, job_id: str, now: Instant, until: Instant, version: int
) -> Plan[tuple[Batch, bytes] | None]:
    """Take a batch that is due, until the given time."""
    taken = yield from change(
        f"UPDATE batches SET due_at = $4, version = $5 WHERE {_ONE} AND due_at <= $3",
        *(namespace_id, job_id, now, until, version),
    )
    return (yield from load(namespace_id, job_id)) if taken else None


def advance(batch: Batch, progress: Progress, due_at: Instant, now: Instant) -> Plan[None]:
    """Record a page's results, unless another process has taken over. A stop stays in force."""
    yield from change(
        "UPDATE batches SET progress = $4, closed_at = coalesce(closed_at, $5),"
        " due_at = CASE WHEN closed_at IS NULL THEN CAST($6 AS BIGINT) END"
        f" WHERE {_ONE} AND version = $3",
        *(batch.namespace_id, batch.job_id, batch.version, _encode(progress)),
        *((now, None) if progress.is_over else (None, due_at)),
    )


def stop(namespace_id: int, job_id: str, now: Instant, stopped_by: str) -> Plan[bool]:
    stopped = yield from change(
        "UPDATE batches SET closed_at = $3, stopped_by = $4, due_at = NULL"
        f" WHERE {_ONE} AND closed_at IS NULL",
        *(namespace_id, job_id, now, stopped_by),
    )
    return stopped > 0


def closed_before(namespace_id: int, instant: Instant, limit: int) -> Plan[list[str]]:
    rows = yield from fetch(
        "SELECT job_id FROM batches WHERE namespace_id = $1 AND started_at < $2 AND closed_at < $2"
        " ORDER BY started_at LIMIT $3",
        *(namespace_id, instant, limit),
    )
    return [job_id for (job_id,) in rows]


def remove(namespace_id: int, job_ids: list[str]) -> Plan[int]:
    return change(
        "DELETE FROM batches WHERE (namespace_id, job_id) IN (SELECT * FROM given)"
        " AND closed_at IS NOT NULL",
        columns="namespace_id bigint, job_id text",
        given=[(namespace_id, job_id) for job_id in job_ids],
    )


def _batch(row: Row) -> Batch:
    return Batch(row[0], row[1], row[2], _decode(row[3]), row[4], row[5], row[6])
