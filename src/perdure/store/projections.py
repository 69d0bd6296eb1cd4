"""Rebuilding summaries and terms while runs are being written, and clearing what runs left behind.

Each plan first takes the row locks that the write path takes, and in the same order. So it reads
a run as it is when its own transaction commits, and can never put back an older summary.
"""

from collections.abc import Collection
from contextlib import suppress

from perdure.api.vocabulary import Flaw
from perdure.store import inspection, summaries, workflows
from perdure.store.database import Plan, change, fetch
from perdure.store.findings import Finding
from perdure.store.workflows import KEY, RUN_TABLES, Key

_OF_RUN = f"{KEY}, run_id text"


def count_runs(namespace_id: int) -> Plan[int]:
    [(runs,)] = yield from fetch("SELECT count(*) FROM runs WHERE namespace_id = $1", namespace_id)
    return int(runs)


def unless_foreign(namespace_id: int, run_ids: list[str]) -> Plan[list[str]]:
    """Leave out the runs of other namespaces, which no index keeps apart."""
    rows = yield from fetch(
        "SELECT r.run_id, r.namespace_id FROM given CROSS JOIN runs r"
        " WHERE r.run_id = given.run_id",
        columns="run_id text",
        given=[(run_id,) for run_id in run_ids],
    )
    foreign = {run_id for run_id, owner in rows if owner != namespace_id}
    return [run_id for run_id in run_ids if run_id not in foreign]


def summaries_of(lost_ids: Collection[str]) -> Plan[list[Finding]]:
    """Only its summary says whose a lost run was. No index has it, so this reads them all."""
    rows = yield from fetch(
        "SELECT run_id, namespace_id, workflow_id, started_at FROM summaries"
        " WHERE run_id IN (SELECT run_id FROM given)",
        columns="run_id text",
        given=[(run_id,) for run_id in lost_ids],
    )
    return [Finding(run_id, Flaw.ORPHANED_SUMMARY, *rest) for run_id, *rest in rows]


def rebuild(keys: dict[str, Key], misplaced: Collection[str]) -> Plan[None]:
    """By run ID. The `misplaced` lack a summary under their key, but may have another."""
    yield from workflows.versions(set(keys.values()), lock=True)
    stored = yield from inspection.load(keys, lock=True)
    readable = {run_id: (each.key, each.run) for run_id, each in stored.items() if each.run}
    yield from summaries.remove([(key[0], run) for key, run in readable.values()])
    yield from _remove_summaries([(*keys[each], each) for each in misplaced if each in readable])
    yield from summaries.save([summaries.project(*key, run) for key, run in readable.values()])


def clear_unreadable(key: Key, run_id: str) -> Plan[bool]:
    """Remove a run that cannot be loaded, by its rows' keys. Say whether it is such a run.

    It is if its own row is unreadable, or if it is the current run, whose pending rows may be.
    """
    rows = yield from fetch(
        "SELECT run_id FROM workflows WHERE namespace_id = $1 AND workflow_id = $2 FOR UPDATE", *key
    )
    current = rows[0][0] if rows else ""
    run_id = run_id or current
    stored = (yield from inspection.load([run_id])).get(run_id)
    if stored is None or stored.key != key:
        return False
    if stored.run:
        with suppress(*inspection.UNREADABLE):
            yield from workflows.load([key] * (run_id == current))
            return False
    yield from change("DELETE FROM runs WHERE run_id = $1", run_id)
    yield from clear_remains({run_id: key})
    return True


def clear_remains(keys: dict[str, Key]) -> Plan[None]:
    """Remove every row of those of the runs whose own row is gone."""
    yield from workflows.versions(set(keys.values()), lock=True)
    stored = yield from inspection.load(keys)
    gone = sorted((*key, run_id) for run_id, key in keys.items() if run_id not in stored)
    yield from _remove_summaries(gone)
    for table in ("terms", *RUN_TABLES):
        yield from change(
            f"DELETE FROM {table} WHERE run_id IN (SELECT run_id FROM given)",
            columns="run_id text",
            given=[(run_id,) for *_, run_id in gone],
        )
    headless = yield from fetch(
        "SELECT w.namespace_id, w.workflow_id FROM given CROSS JOIN workflows w"
        " WHERE w.namespace_id = given.namespace_id AND w.workflow_id = given.workflow_id"
        " AND w.run_id = given.run_id",
        columns=_OF_RUN,
        given=gone,
    )
    for table in ("pending", "workflows"):
        yield from change(
            f"DELETE FROM {table} WHERE (namespace_id, workflow_id) IN (SELECT * FROM given)",
            columns=KEY,
            given=headless,
        )


def _remove_summaries(runs: list[tuple[int, str, str]]) -> Plan[int]:
    return change(
        "DELETE FROM summaries WHERE (namespace_id, workflow_id, run_id) IN (SELECT * FROM given)",
        columns=_OF_RUN,
        given=runs,
    )
