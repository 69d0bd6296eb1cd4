"""What is known to be wrong with stored runs, kept so that health need not look for it again."""

from collections.abc import Collection
from typing import NamedTuple

from perdure.api.vocabulary import Flaw
from perdure.core.time import Instant
from perdure.store.database import Plan, Row, change, fetch

NO_NAMESPACE = 0
# No flaw is counted past this, so that a wrecked database still answers quickly.
MOST_COUNTED = 10_000


class Finding(NamedTuple):
    run_id: str
    flaw: Flaw
    namespace_id: int = NO_NAMESPACE
    workflow_id: str = ""
    started_at: Instant = 0
    detail: str = ""


class Count(NamedTuple):
    runs: int = 0
    oldest_started_at: Instant = 0


def about(run_ids: Collection[str]) -> Plan[list[Finding]]:
    rows = yield from fetch(
        "SELECT f.* FROM given CROSS JOIN findings f WHERE f.run_id = given.run_id",
        columns="run_id text",
        given=[(run_id,) for run_id in run_ids],
    )
    return _findings(rows)


def after(run_id: str, limit: int) -> Plan[list[Finding]]:
    query = "SELECT * FROM findings WHERE run_id > $1 ORDER BY run_id LIMIT $2"
    return _findings((yield from fetch(query, run_id, limit)))


def oldest(namespace_id: int, flaw: Flaw, limit: int) -> Plan[list[Finding]]:
    rows = yield from fetch(
        "SELECT * FROM findings WHERE namespace_id = $1 AND flaw = $2 ORDER BY started_at LIMIT $3",
        *(namespace_id, flaw.value, limit),
    )
    return _findings(rows)


def count(namespace_id: int) -> Plan[dict[Flaw, Count]]:
    """Those of the namespace, and those that belong to none."""
    counts = dict.fromkeys(Flaw, Count())
    if not (yield from after("", 1)):
        return counts
    for flaw in Flaw:
        [(runs, earliest)] = yield from fetch(
            "SELECT count(*), min(started_at) FROM (SELECT started_at FROM findings"
            " WHERE namespace_id IN ($1, $2) AND flaw = $3 LIMIT $4) counted",
            *(namespace_id, NO_NAMESPACE, flaw.value, MOST_COUNTED),
        )
        counts[flaw] = Count(runs, earliest or 0)
    return counts


def revise(gone: Collection[Finding], new: Collection[Finding]) -> Plan[None]:
    yield from change(
        "DELETE FROM findings WHERE (run_id, flaw) IN (SELECT * FROM given)",
        columns="run_id text, flaw text",
        given=sorted((each.run_id, each.flaw.value) for each in gone),
    )
    yield from change(
        "INSERT INTO findings SELECT * FROM given WHERE true ON CONFLICT DO NOTHING",
        columns="run_id text, flaw text, namespace_id bigint, workflow_id text,"
        " started_at bigint, detail text",
        given=sorted((each.run_id, each.flaw.value, *each[2:]) for each in new),
    )


def _findings(rows: list[Row]) -> list[Finding]:
    return [Finding(run_id, Flaw(flaw), *rest) for run_id, flaw, *rest in rows]
