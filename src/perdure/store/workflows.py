"""Loading workflows, and saving many of them in one transaction."""

from collections.abc import Collection, Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, field
from operator import attrgetter
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError
from temporalio.api.history.v1 import History

from perdure.core.mishaps import troubled_since
from perdure.core.records import NO_DETAILS, Details, Item, Receipt, Run
from perdure.core.time import Instant, tightest
from perdure.core.workflow import CHUNK_EVENTS, Changes, Chunk, Workflow
from perdure.store import summaries
from perdure.store.census import PLACE, place_of
from perdure.store.database import Plan, Prize, Race, Row, Statement, change, fetch

# A namespace's ID and a workflow ID.
type Key = tuple[int, str]
KEY = "namespace_id bigint, workflow_id text"
# The version of a workflow ID that has no row. Real versions are random, so none comes twice.
ABSENT = 0
# Every table that has rows of a run.
RUN_TABLES = ("runs", "run_details", "events", "receipts")
_PLACE = f"{PLACE}, troubled_at bigint"
_PLACE_NAMES = [column.split()[0] for column in _PLACE.split(",")]
_SAVE_ITEMS = (
    f"INSERT INTO pending (namespace_id, workflow_id, id, due_at, {', '.join(_PLACE_NAMES)}, data)"
    " SELECT * FROM given WHERE true ON CONFLICT (namespace_id, workflow_id, id) DO UPDATE SET "
    + ", ".join(f"{name} = excluded.{name}" for name in ("due_at", *_PLACE_NAMES, "data"))
)
_RETURNING_KEY = " RETURNING workflows.namespace_id, workflows.workflow_id"
# The last three rows of events, marked by a negative "version". A task or a result needs them next.
_TAIL = (
    " UNION ALL SELECT w.namespace_id, w.workflow_id, -e.last_id,"
    " CASE WHEN length(e.data) <= 16384 THEN e.data END, NULL"
    " FROM given CROSS JOIN workflows w CROSS JOIN events e"
    " WHERE w.namespace_id = given.namespace_id AND w.workflow_id = given.workflow_id"
    " AND e.run_id = w.run_id AND e.last_id >= coalesce((SELECT last_id FROM events"
    " WHERE run_id = w.run_id ORDER BY last_id DESC LIMIT 1 OFFSET 2), 0)"
)

_encode = msgspec.msgpack.Encoder().encode
_decode_run = msgspec.msgpack.Decoder(Run).decode
_decode_details = msgspec.msgpack.Decoder(Details).decode
_decode_item = msgspec.msgpack.Decoder(Item).decode
_decode_receipt = msgspec.msgpack.Decoder(Receipt).decode


class Sizes:
    """Which of a workflow's items have rows, and how large those are."""

    __slots__ = ("_by_id", "total")

    def __init__(self) -> None:
        self._by_id: dict[int, int] = {}
        self.total = 0

    def put(self, item_id: int, size: int) -> None:
        self.total += size - self._by_id.get(item_id, 0)
        self._by_id[item_id] = size

    def pop(self, item_id: int) -> int:
        size = self._by_id.pop(item_id, 0)
        self.total -= size
        return size


@dataclass(slots=True)
class Loaded:
    version: int = ABSENT
    run: Run | None = None
    items: list[Item] = field(default_factory=list)
    sizes: Sizes = field(default_factory=Sizes)
    tail: list[Chunk] = field(default_factory=list)


class Write(msgspec.Struct, frozen=True, gc=False):
    """One workflow's changes as rows, frozen so that rules can go on while they commit."""

    key: Key
    version_read: int
    # Empty once the current run has been deleted.
    run_id: str
    runs: list[Row]
    details: Sequence[Row]
    events: list[Row]
    items: list[Row]
    removed: list[Row]
    receipts: Sequence[Row]
    earliest_due: Instant
    deleted_runs: list[Run]
    projected: list[summaries.Projected]


def prepare(workflow: Workflow, changes: Changes, version: int, sizes: Sizes) -> Write | None:
    """Turn changes into rows, keeping `sizes` up to date. Return None if they come to nothing."""
    key = namespace_id, workflow_id = workflow.namespace.id, workflow.id
    items: list[Row] = []
    removed: list[Row] = []
    earliest_due = 0
    for item_id in changes.items:
        item = workflow.items.get(item_id)
        if item is None:
            if sizes.pop(item_id):  # Or else it came and went between two writes.
                removed.append((namespace_id, workflow_id, item_id))
            continue
        data = _encode(item)
        sizes.put(item_id, len(data))
        earliest_due = tightest(earliest_due, item.due_at)
        place = *place_of(workflow, item), troubled_since(item, workflow.current)
        items.append((namespace_id, workflow_id, item_id, item.due_at or None, *place, data))
    if not (
        changes.runs or items or removed or changes.details or changes.receipts or changes.deleted
    ):
        return None
    return Write(
        key,
        version,
        workflow.current.run_id if workflow.current else "",
        [(run.run_id, *key, _encode_run(run)) for run in changes.runs.values()],
        _detail_rows(workflow, changes.details) if changes.details else (),
        _event_rows(changes.chunks),
        items,
        removed,
        _receipt_rows(key, changes.receipts) if changes.receipts else (),
        earliest_due,
        list(changes.deleted.values()),
        summaries.prepare(workflow, changes),
    )


class Saved(NamedTuple):
    current: set[Key]
    # For `assemble`.
    fetched: list[Row]


def save(
    writes: list[Write],
    version: int,
    read: Mapping[Key, int] = {},
    wanted: Sequence[Key] = (),
    *,
    is_last: bool = False,
) -> Plan[Saved]:
    """Store each write whose workflow is still at the version that it read, and return their keys.

    Also return those in `read` that are still at theirs, and the rows of the `wanted` workflows.
    `is_last`: the transaction ends here.
    """
    rider = _rows_of(wanted, with_tail=True)
    if not writes:
        confirmed = {(row[0], row[1]) for row in (yield _still_at(read))} if read else set()
        return Saved(confirmed, (yield rider) if wanted else [])
    writes = sorted(writes, key=attrgetter("key"))  # Lock in one order, against deadlocks.
    keys = [write.key for write in writes]
    has_terms = any(run.terms or run.replaces for write in writes for run in write.projected)
    shrinking = [write for write in writes if write.deleted_runs or not write.run_id]
    current, fetched = yield Race(
        KEY,
        keys,
        _bids(writes, version),
        _still_at(dict.fromkeys(keys, version)),
        _prizes(writes),
        _still_at(read),
        rider,
        is_last and not (has_terms or shrinking),
    )
    if has_terms:
        yield from summaries.save_terms(
            [r for w in writes if w.key in current for r in w.projected]
        )
    if shrinking:
        yield from _delete([write for write in shrinking if write.key in current])
    return Saved(current, fetched)


def _bids(writes: list[Write], version: int) -> list[Statement]:
    create = Statement(
        "INSERT INTO workflows SELECT namespace_id, workflow_id, $1, run_id FROM given"
        " WHERE true ON CONFLICT DO NOTHING" + _RETURNING_KEY,
        (version,),
        f"{KEY}, run_id text",
        [(*w.key, w.run_id) for w in writes if w.version_read == ABSENT],
    )
    replace = Statement(
        "UPDATE workflows SET version = $1, run_id = given.run_id FROM given"
        " WHERE workflows.namespace_id = given.namespace_id"
        " AND workflows.workflow_id = given.workflow_id AND workflows.version = given.version"
        + _RETURNING_KEY,
        (version,),
        f"{KEY}, version bigint, run_id text",
        [(*w.key, w.version_read, w.run_id) for w in writes if w.version_read != ABSENT],
    )
    return [create, replace]


def _still_at(versions: Mapping[Key, int]) -> Statement:
    return Statement(
        "SELECT given.namespace_id, given.workflow_id FROM given LEFT JOIN workflows w"
        " ON w.namespace_id = given.namespace_id AND w.workflow_id = given.workflow_id"
        f" WHERE coalesce(w.version, {ABSENT}) = given.version",
        columns=f"{KEY}, version bigint",
        given=[(*key, version) for key, version in versions.items()],
    )


def _prizes(writes: list[Write]) -> list[Prize]:
    return [
        Prize(
            "INSERT INTO runs SELECT * FROM given WHERE true"
            " ON CONFLICT (run_id) DO UPDATE SET data = excluded.data",
            f"run_id text, {KEY}, data bytea",
            [write.runs for write in writes],
        ),
        Prize(
            "INSERT INTO run_details SELECT * FROM given WHERE true"
            " ON CONFLICT (run_id) DO UPDATE SET data = excluded.data",
            "run_id text, data bytea",
            [write.details for write in writes],
            is_rare=True,
        ),
        Prize(
            "INSERT INTO events SELECT * FROM given",
            "run_id text, last_id bigint, data bytea",
            [write.events for write in writes],
        ),
        Prize(
            "DELETE FROM pending WHERE (namespace_id, workflow_id, id) IN (SELECT * FROM given)",
            f"{KEY}, id bigint",
            [write.removed for write in writes],
        ),
        Prize(
            _SAVE_ITEMS,
            f"{KEY}, id bigint, due_at bigint, {_PLACE}, data bytea",
            [write.items for write in writes],
        ),
        Prize(
            "INSERT INTO receipts SELECT * FROM given WHERE true"
            " ON CONFLICT (namespace_id, workflow_id, request)"
            " DO UPDATE SET run_id = excluded.run_id, data = excluded.data",
            f"{KEY}, request text, run_id text, data bytea",
            [write.receipts for write in writes],
            is_rare=True,
        ),
        Prize(
            summaries.SAVE,
            summaries.COLUMNS,
            [[run.summary for run in write.projected] for write in writes],
        ),
    ]


def _delete(writes: list[Write]) -> Plan[None]:
    for table in RUN_TABLES:
        yield from change(
            f"DELETE FROM {table} WHERE run_id IN (SELECT run_id FROM given)",
            columns="run_id text",
            given=[(run.run_id,) for write in writes for run in write.deleted_runs],
        )
    yield from summaries.remove([(w.key[0], run) for w in writes for run in w.deleted_runs])
    # An ID with no current run keeps its row only while letters are still to be delivered.
    yield from change(
        "DELETE FROM workflows WHERE (namespace_id, workflow_id) IN (SELECT * FROM given)"
        " AND NOT EXISTS (SELECT 1 FROM pending p WHERE p.namespace_id = workflows.namespace_id"
        " AND p.workflow_id = workflows.workflow_id LIMIT 1 OFFSET 0)",
        columns=KEY,
        given=[write.key for write in writes if not write.run_id],
    )


def versions(keys: Collection[Key], *, lock: bool = False) -> Plan[dict[Key, int]]:
    rows = yield from fetch(
        "SELECT w.namespace_id, w.workflow_id, w.version FROM given CROSS JOIN workflows w"
        " WHERE w.namespace_id = given.namespace_id AND w.workflow_id = given.workflow_id"
        + (" FOR UPDATE OF w" if lock else ""),
        columns=KEY,
        given=sorted(keys),
    )
    return {(namespace_id, workflow_id): version for namespace_id, workflow_id, version in rows}


def load(keys: list[Key], *, with_tail: bool = False) -> Plan[dict[Key, Loaded]]:
    return assemble(keys, (yield _rows_of(keys, with_tail=with_tail)) if keys else [])


def _rows_of(keys: Sequence[Key], *, with_tail: bool) -> Statement:
    # One statement, so that a workflow's run and items come from the same commit.
    return Statement(
        "SELECT w.namespace_id, w.workflow_id, w.version, r.data, d.data"
        " FROM given CROSS JOIN workflows w LEFT JOIN runs r ON r.run_id = w.run_id"
        " LEFT JOIN run_details d ON d.run_id = r.run_id"
        " WHERE w.namespace_id = given.namespace_id AND w.workflow_id = given.workflow_id"
        " UNION ALL SELECT p.namespace_id, p.workflow_id, NULL, p.data, NULL"
        " FROM given CROSS JOIN pending p"
        " WHERE p.namespace_id = given.namespace_id AND p.workflow_id = given.workflow_id"
        + (_TAIL if with_tail else ""),
        columns=KEY,
        given=keys,
    )


def assemble(keys: Sequence[Key], rows: list[Row]) -> dict[Key, Loaded]:
    found = {key: Loaded() for key in keys}
    tails: dict[Key, dict[int, bytes | None]] = {}
    for namespace_id, workflow_id, version, data, details in rows:
        loaded = found[namespace_id, workflow_id]
        if version is None:
            item = _decode_item(data)
            loaded.items.append(item)
            loaded.sizes.put(item.id, len(data))
        elif version < 0:
            tails.setdefault((namespace_id, workflow_id), {})[-version] = data
        else:
            loaded.version, loaded.run = version, data and decode_run(data, details)
    for loaded in found.values():
        loaded.items.sort(key=lambda item: item.id)
    for key, tail in tails.items():
        # A damaged history gives no tail. Its run must still load, to be terminated or deleted.
        if (run := found[key].run) and max(tail) == run.next_event_id - 1:
            with suppress(DecodeError, IndexError):
                found[key].tail = _chunks(run.run_id, tail)
    return found


def _chunks(run_id: str, rows: dict[int, bytes | None]) -> list[Chunk]:
    """Those after the last row that was left out for its size. None if one among them is lost."""
    kept: list[tuple[int, bytes]] = []
    for last_id, data in sorted(rows.items()):
        if data is None:
            kept = []
        else:
            kept.append((last_id, data))
    events = History.FromString(b"".join([data for _, data in kept])).events
    chunks, first_id = [], events[0].event_id
    if len(events) == kept[-1][0] - first_id + 1:
        for last_id, data in kept:
            chunks.append(Chunk(run_id, first_id, last_id, data))
            first_id = last_id + 1
    return chunks


def load_runs(wanted: Iterable[tuple[Key, str]]) -> Plan[dict[tuple[Key, str], Run]]:
    rows = yield from fetch(
        "SELECT r.namespace_id, r.workflow_id, r.run_id, r.data, d.data"
        " FROM given CROSS JOIN runs r LEFT JOIN run_details d ON d.run_id = r.run_id"
        " WHERE r.run_id = given.run_id",
        columns="run_id text",
        given=[(run_id,) for _, run_id in wanted],
    )
    return {((row[0], row[1]), row[2]): decode_run(row[3], row[4]) for row in rows}


def load_receipts(wanted: Iterable[tuple[Key, str]]) -> Plan[dict[tuple[Key, str], Receipt]]:
    rows = yield from fetch(
        "SELECT r.namespace_id, r.workflow_id, r.request, r.data FROM given CROSS JOIN receipts r"
        " WHERE r.namespace_id = given.namespace_id AND r.workflow_id = given.workflow_id"
        " AND r.request = given.request",
        columns=f"{KEY}, request text",
        given=[(*key, name) for key, name in wanted],
    )
    return {((row[0], row[1]), row[2]): _decode_receipt(row[3]) for row in rows}


def read_events(run_id: str, first_id: int, last_id: int) -> Plan[bytes]:
    """Serialised chunks that hold these events, and perhaps some on either side."""
    rows = yield from fetch(
        "SELECT last_id, data FROM events WHERE run_id = $1 AND last_id >= $2 AND last_id <="
        " (SELECT min(last_id) FROM events WHERE run_id = $1 AND last_id >= $3) ORDER BY last_id",
        run_id,
        first_id,
        last_id,
    )
    return b"".join([data for _, data in rows])


def read_last_events(run_id: str) -> Plan[bytes]:
    rows = yield from fetch(
        "SELECT data FROM events WHERE run_id = $1 ORDER BY last_id DESC LIMIT 1", run_id
    )
    return bytes(rows[0][0]) if rows else b""


def decode_run(data: bytes, details: bytes | None) -> Run:
    run = _decode_run(data)
    if details is not None:
        run.details = _decode_details(details)
    return run


def _encode_run(run: Run) -> bytes:
    if run.details is not NO_DETAILS:
        run = msgspec.structs.replace(run, details=NO_DETAILS)
    return _encode(run)


def _detail_rows(workflow: Workflow, run_ids: Iterable[str]) -> list[Row]:
    return [(run_id, _encode(workflow.find_run(run_id).details)) for run_id in run_ids]


def _receipt_rows(key: Key, receipts: Mapping[str, Receipt]) -> list[Row]:
    return [(*key, name, receipt.run_id, _encode(receipt)) for name, receipt in receipts.items()]


def _event_rows(chunks: list[Chunk]) -> list[Row]:
    """Join a commit's consecutive chunks, up to the size of one."""
    rows: list[Row] = []
    run_id, first_id = "", 0
    for chunk in chunks:
        if chunk.run_id == run_id and chunk.last_id - first_id < CHUNK_EVENTS:
            rows[-1] = (run_id, chunk.last_id, rows[-1][2] + chunk.data)
        else:
            run_id, first_id = chunk.run_id, chunk.first_id
            rows.append((run_id, chunk.last_id, chunk.data))
    return rows
