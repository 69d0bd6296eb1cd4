"""Walking the stored runs a page at a time, and comparing each with its other rows."""

from collections import defaultdict
from collections.abc import Collection
from typing import NamedTuple

import msgspec
from google.protobuf.message import DecodeError

from perdure.api import enums
from perdure.api.vocabulary import Flaw
from perdure.core.records import Item, Run, Task
from perdure.core.time import Instant
from perdure.store import summaries
from perdure.store.database import Plan, Row, fetch
from perdure.store.findings import NO_NAMESPACE, Finding
from perdure.store.workflows import KEY, Key, decode_run

UNREADABLE = (msgspec.DecodeError, UnicodeDecodeError, DecodeError)
# A summary's key: its namespace's ID, its run's start and its run's ID.
type Place = tuple[int, Instant, str]
FIRST_PLACE: Place = (0, 0, "")
SHORT_HISTORY = 32 * 1024

_RUN_ID = "run_id text"
_decode_item = msgspec.msgpack.Decoder(Item).decode


class Stored(NamedTuple):
    key: Key
    # None if its row cannot be decoded.
    run: Run | None
    event_bytes: int

    def project(self) -> summaries.Projected | None:
        return summaries.project(*self.key, self.run) if self.run else None


def run_ids_after(run_id: str, limit: int) -> Plan[list[str]]:
    """The next runs, and with them the IDs of which only events or terms are left."""
    found: set[str] = set()
    for table in ("runs", "events", "terms"):
        rows = yield from fetch(
            f"SELECT DISTINCT run_id FROM {table} WHERE run_id > $1 ORDER BY run_id LIMIT $2",
            *(run_id, limit),
        )
        found.update(row[0] for row in rows)
    return sorted(found)[:limit]


def open_after(place: Place, limit: int) -> Plan[list[Place]]:
    """The next runs of that one namespace which are listed as open."""
    rows = yield from fetch(
        "SELECT namespace_id, started_at, run_id FROM summaries WHERE namespace_id = $1"
        " AND status = $4 AND (started_at, run_id) > ($2, $3) ORDER BY started_at, run_id LIMIT $5",
        *(*place, enums.WORKFLOW_EXECUTION_STATUS_RUNNING, limit),
    )
    return [(row[0], row[1], row[2]) for row in rows]


def orphans_after(place: Place, limit: int) -> Plan[tuple[list[Finding], Place | None]]:
    """Those of the next summaries that have no run, and where to go on if there are more."""
    rows = yield from fetch(
        "SELECT namespace_id, started_at, run_id, workflow_id,"
        " (SELECT 1 FROM runs r WHERE r.run_id = summaries.run_id) FROM summaries"
        " WHERE (namespace_id, started_at, run_id) > ($1, $2, $3)"
        " ORDER BY namespace_id, started_at, run_id LIMIT $4",
        *(*place, limit),
    )
    orphans = [
        Finding(run_id, Flaw.ORPHANED_SUMMARY, namespace_id, workflow_id, started_at)
        for namespace_id, started_at, run_id, workflow_id, has_run in rows
        if not has_run
    ]
    return orphans, (rows[-1][0], rows[-1][1], rows[-1][2]) if len(rows) == limit else None


def load(run_ids: Collection[str], *, lock: bool = False) -> Plan[dict[str, Stored]]:
    rows = yield from fetch(
        "SELECT r.run_id, r.namespace_id, r.workflow_id, r.data, d.data,"
        " (SELECT sum(length(data)) FROM events WHERE run_id = r.run_id)"
        " FROM given CROSS JOIN runs r LEFT JOIN run_details d ON d.run_id = r.run_id"
        " WHERE r.run_id = given.run_id" + (" FOR UPDATE OF r" if lock else ""),
        columns=_RUN_ID,
        given=[(run_id,) for run_id in sorted(run_ids)],
    )
    found = {}
    for run_id, namespace_id, workflow_id, data, details, event_bytes in rows:
        try:
            run = decode_run(data, details)
        except UNREADABLE:
            run = None
        found[run_id] = Stored((namespace_id, workflow_id), run, event_bytes or 0)
    return found


def compare(
    run_ids: Collection[str], listed: Collection[Finding]
) -> Plan[tuple[dict[str, Stored], list[Finding]]]:
    """The runs, and the flaws of their projections and histories.

    `listed` are summaries that were seen without a run, as none can be looked up by run ID alone.
    """
    stored = yield from load(run_ids)
    expected = {run_id: rows for run_id, each in stored.items() if (rows := each.project())}
    places = [tuple(rows.summary[:3]) for rows in expected.values()]
    places += [(each.namespace_id, each.started_at, each.run_id) for each in listed]
    summary_of = yield from _summaries_at(set(places))
    terms_of = yield from _terms_of(run_ids)
    with_events = yield from _with_events([run_id for run_id in run_ids if run_id not in stored])

    found = []
    for run_id in run_ids:
        summary, terms = summary_of.get(run_id), terms_of.get(run_id, set())
        if run_id in stored:
            found += _flaws(run_id, stored[run_id], expected.get(run_id), summary, terms)
        else:
            found += _remains(run_id, summary, terms, run_id in with_events)
    # The reads above are not one snapshot. A run that has moved meanwhile proves nothing.
    again = yield from load({finding.run_id for finding in found})
    moved = {
        run_id
        for run_id in {finding.run_id for finding in found}
        if (run_id in again) != (run_id in stored)
        or (run_id in again and again[run_id].project() != expected.get(run_id))
    }
    return stored, [finding for finding in found if finding.run_id not in moved]


def events(run_ids: Collection[str]) -> Plan[dict[str, bytes]]:
    """Whole histories, for runs that have a `SHORT_HISTORY`."""
    rows = yield from fetch(
        "SELECT e.run_id, e.last_id, e.data FROM given CROSS JOIN events e"
        " WHERE e.run_id = given.run_id",
        columns=_RUN_ID,
        given=[(run_id,) for run_id in run_ids],
    )
    found: dict[str, bytes] = defaultdict(bytes)
    for run_id, _, data in sorted(map(tuple, rows)):
        found[run_id] += data
    return found


def unfiled(keys: Collection[Key]) -> Plan[set[Key]]:
    """The workflows with a task or a deadline that neither a queue nor the deadline index holds."""
    rows = yield from fetch(
        "SELECT p.namespace_id, p.workflow_id, p.data FROM given CROSS JOIN pending p"
        " WHERE p.namespace_id = given.namespace_id AND p.workflow_id = given.workflow_id"
        " AND p.due_at IS NULL AND p.queue IS NULL",
        columns=KEY,
        given=list(keys),
    )
    items = [((row[0], row[1]), _decode_item(row[2])) for row in rows]
    return {key for key, item in items if item.due_at or (isinstance(item, Task) and item.ready_at)}


def _flaws(
    run_id: str,
    stored: Stored,
    expected: summaries.Projected | None,
    summary: Row | None,
    terms: set[Row],
) -> list[Finding]:
    run = stored.run
    if run is None or expected is None:
        return [Finding(run_id, Flaw.BROKEN_HISTORY, *stored.key, 0, "its record cannot be read")]
    flaws = {}
    if summary != tuple(expected.summary):
        flaws[Flaw.STALE_SUMMARY if summary else Flaw.MISSING_SUMMARY] = ""
    if terms != set(expected.terms):
        flaws[Flaw.STALE_TERMS if terms else Flaw.MISSING_TERMS] = ""
    if stored.event_bytes != run.history_bytes:
        flaws[Flaw.BROKEN_HISTORY] = "its stored events are not all that it wrote"
    return [Finding(run_id, flaw, *stored.key, run.started_at, why) for flaw, why in flaws.items()]


def _remains(run_id: str, summary: Row | None, terms: set[Row], has_events: bool) -> list[Finding]:
    namespace_id, workflow_id, started_at = NO_NAMESPACE, "", 0
    if summary:
        namespace_id, started_at, _, workflow_id, *_ = summary
    elif terms:
        *_, namespace_id, started_at = next(iter(terms))
    left = {
        Flaw.ORPHANED_SUMMARY: summary,
        Flaw.ORPHANED_TERMS: terms,
        Flaw.ORPHANED_HISTORY: has_events,
    }
    return [Finding(run_id, f, namespace_id, workflow_id, started_at) for f in left if left[f]]


def _summaries_at(places: Collection[Row]) -> Plan[dict[str, Row]]:
    rows = yield from fetch(
        "SELECT s.* FROM given CROSS JOIN summaries s WHERE s.namespace_id = given.namespace_id"
        " AND s.started_at = given.started_at AND s.run_id = given.run_id",
        columns="namespace_id bigint, started_at bigint, run_id text",
        given=list(places),
    )
    return {row[2]: tuple(row) for row in rows}


def _terms_of(run_ids: Collection[str]) -> Plan[dict[str, set[Row]]]:
    rows = yield from fetch(
        "SELECT t.* FROM given CROSS JOIN terms t WHERE t.run_id = given.run_id",
        columns=_RUN_ID,
        given=[(run_id,) for run_id in run_ids],
    )
    found: dict[str, set[Row]] = defaultdict(set)
    for row in rows:
        found[row[0]].add(tuple(row))
    return found


def _with_events(run_ids: Collection[str]) -> Plan[set[str]]:
    rows = yield from fetch(
        "SELECT DISTINCT e.run_id FROM given CROSS JOIN events e WHERE e.run_id = given.run_id",
        columns=_RUN_ID,
        given=[(run_id,) for run_id in run_ids],
    )
    return {row[0] for row in rows}
