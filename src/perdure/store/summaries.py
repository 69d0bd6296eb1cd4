"""The projection that lists and counts read: a summary of each run, and its attributes' terms.

It is written in the commit that begins a run, closes it or changes its details, and at no other
step. `project` needs only the run's own rows, so `save` can also rebuild what was lost.

Whatever deletes runs calls `remove` in the same transaction. Retention finds them with
`closed_before`.
"""

from collections.abc import Collection, Iterable
from typing import NamedTuple

from temporalio.api.common.v1 import SearchAttributes

from perdure.api.errors import Unavailable
from perdure.core import attributes
from perdure.core.conditions import Attribute, members
from perdure.core.literals import to_microsecond
from perdure.core.records import Execution, Run
from perdure.core.time import Instant
from perdure.core.workflow import Changes, Workflow
from perdure.store import terms
from perdure.store.database import Plan, Row, change, fetch

SAVE = (
    "INSERT INTO summaries SELECT * FROM given WHERE true"
    " ON CONFLICT (namespace_id, started_at, run_id) DO UPDATE SET status = excluded.status,"
    " closed_at = excluded.closed_at, duration = excluded.duration,"
    " history_length = excluded.history_length, history_bytes = excluded.history_bytes,"
    # A reset of its parent gives a child a new one.
    " transitions = excluded.transitions, parent_run_id = excluded.parent_run_id"
    " WHERE summaries.status <> excluded.status"
    " OR summaries.parent_run_id <> excluded.parent_run_id"
)
COLUMNS = (
    "namespace_id bigint, started_at bigint, run_id text, workflow_id text, type text,"
    " queue text, executes_at bigint, parent_id text, parent_run_id text, root_id text,"
    " root_run_id text, status bigint, closed_at bigint, duration bigint,"
    " history_length bigint, history_bytes bigint, transitions bigint"
)
_NO_LINEAGE = (None, None, None, None)
_STILL_OPEN = (None, None, None, None, None)


class Projected(NamedTuple):
    summary: Row
    terms: list[Row]
    # Whether the run may have terms already, which these replace.
    replaces: bool


def project(namespace_id: int, workflow_id: str, run: Run) -> Projected:
    return Projected(_summary(namespace_id, workflow_id, run), _terms(namespace_id, run), True)


def prepare(workflow: Workflow, changes: Changes) -> list[Projected]:
    projected = []
    for run_id in {*changes.runs, *changes.details} if changes.details else changes.runs:
        run = changes.runs.get(run_id) or workflow.find_run(run_id)
        begun, changed = run_id in changes.begun, run_id in changes.details
        if begun or changed or run.closed_at:
            summary = _summary(workflow.namespace.id, workflow.id, run)
            found_by = _terms(workflow.namespace.id, run) if begun or changed else []
            projected.append(Projected(summary, found_by, changed and not begun))
    return projected


def save(projected: list[Projected]) -> Plan[None]:
    yield from change(SAVE, columns=COLUMNS, given=[run.summary for run in projected])
    yield from save_terms(projected)


def save_terms(projected: list[Projected]) -> Plan[None]:
    yield from _remove_terms(run.summary[2] for run in projected if run.replaces)
    yield from change(
        "INSERT INTO terms SELECT * FROM given",
        columns="run_id text, term bytea, namespace_id bigint, started_at bigint",
        given=[row for run in projected for row in run.terms],
    )


def remove(runs: Collection[tuple[int, Run]]) -> Plan[None]:
    """Each run comes with its namespace's ID."""
    yield from change(
        "DELETE FROM summaries WHERE (namespace_id, started_at, run_id) IN (SELECT * FROM given)",
        columns="namespace_id bigint, started_at bigint, run_id text",
        given=[(owner, to_microsecond(run.started_at), run.run_id) for owner, run in runs],
    )
    yield from _remove_terms(run.run_id for _, run in runs)


def closed_before(namespace_id: int, instant: Instant, limit: int) -> Plan[list[Execution]]:
    """The runs that closed earliest, as far as that was before the instant."""
    rows = yield from fetch(
        "SELECT workflow_id, run_id FROM summaries WHERE namespace_id = $1 AND closed_at < $2"
        " ORDER BY closed_at LIMIT $3",
        *(namespace_id, instant, limit),
    )
    return [Execution(*row) for row in rows]


def outline(namespace_id: int, workflow_id: str, run_id: str) -> Plan[Run]:
    """As much of a run as its summary tells, for one whose own row cannot be read."""
    rows = yield from fetch(
        "SELECT type, queue, started_at, executes_at, status, closed_at FROM summaries"
        " WHERE namespace_id = $1 AND workflow_id = $2 AND run_id = $3",
        *(namespace_id, workflow_id, run_id),
    )
    if not rows:
        raise Unavailable("a damaged run was deleted as it was being listed; try again")
    [(kind, queue, started_at, executes_at, status, closed_at)] = rows
    run = Run(run_id, run_id, kind, queue, started_at, executes_at, task_timeout=0)
    run.status, run.closed_at = status, closed_at or 0
    return run


def _remove_terms(run_ids: Iterable[str]) -> Plan[int]:
    return change(
        "DELETE FROM terms WHERE run_id IN (SELECT * FROM given)",
        columns="run_id text",
        given=[(run_id,) for run_id in run_ids],
    )


def _summary(namespace_id: int, workflow_id: str, run: Run) -> Row:
    lineage: Row = _NO_LINEAGE
    ending: Row = _STILL_OPEN
    if parent := run.parent:
        root = run.root or parent
        lineage = (parent.workflow_id, parent.run_id, root.workflow_id, root.run_id)
    if run.closed_at:
        ending = (
            to_microsecond(run.closed_at),
            max(0, run.closed_at - run.executes_at),
            run.next_event_id - 1,
            run.history_bytes,
            run.transitions,
        )
    return (
        *(namespace_id, to_microsecond(run.started_at), run.run_id, workflow_id),
        *(run.type, run.queue, to_microsecond(run.executes_at)),
        *lineage,
        run.status,
        *ending,
    )


def _terms(namespace_id: int, run: Run) -> list[Row]:
    if not run.details.search_attributes:
        return []
    found = set()
    stored = SearchAttributes.FromString(run.details.search_attributes)
    for name, payload in stored.indexed_fields.items():
        attribute = Attribute(name, attributes.type_of(payload))
        value = attributes.decode(payload, attribute.type)
        found |= {terms.encode(attribute, member) for member in members(attribute, value)}
    return [(run.run_id, term, namespace_id, to_microsecond(run.started_at)) for term in found]
