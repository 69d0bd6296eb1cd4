"""What health and the operator's metrics say about stored runs, from the survey's findings.

`assess` is the one call. Its cost does not grow with the database.
"""

from typing import Any, Literal, NamedTuple

import msgspec

from perdure.api.vocabulary import Flaw
from perdure.core import limits
from perdure.core.time import SECOND, Instant
from perdure.engine.survey import Progress, Totals
from perdure.operator.desk import Desk
from perdure.operator.reports import age_ms, moment_if_any
from perdure.operator.reports.metrics import (
    Coverage,
    Drift,
    HistoryMetrics,
    ProjectionMetrics,
    RepairMetrics,
)
from perdure.operator.reports.upkeep import FlawedRun
from perdure.store import findings, work
from perdure.store.database import Plan
from perdure.store.findings import Count, Finding
from perdure.store.work import Due

# The most candidates of each kind that one pass of repair takes.
SCAN_LIMIT = 1000
# Every process acts on a deadline within this time, unless something is wrong.
OVERDUE_AFTER = 5 * SECOND
EXAMPLES = 5
REBUILD = "perdure rebuild-projections --needs-rebuild"
PRUNE_STALE = "perdure rebuild-projections --needs-rebuild --prune-stale"


class Verdict(NamedTuple):
    """A health check of the category `correctness`."""

    name: str
    status: Literal["ok", "warning"]
    message: str
    data: dict[str, Any]
    # Empty if it is ok.
    next_step: str


class Integrity(NamedTuple):
    repair: RepairMetrics
    projections: ProjectionMetrics
    history: HistoryMetrics
    repair_needed_runs: int
    # run_summary_projection, selected_run_projections, history_retention_invariant and
    # durable_resume_paths.
    checks: list[Verdict]


class _Found(NamedTuple):
    counts: dict[Flaw, Count]
    examples: list[Finding]
    overdue: list[Due]


async def assess(desk: Desk) -> Integrity:
    """Raises `Unavailable` if the database does not answer."""
    node, namespace_id = desk.node, desk.namespace.id
    progress = await node.survey.look()
    now = node.clock.now()
    counts, examples, overdue = await node.database.read(_read(namespace_id, now))
    totals, coverage = _totals(progress, namespace_id)

    def drift(missing: Flaw, stale: Flaw, orphaned: Flaw) -> Drift:
        runs = counts[missing].runs, counts[stale].runs, counts[orphaned].runs
        oldest = counts[missing].oldest_started_at
        return Drift(totals.runs, *runs, sum(runs), moment_if_any(oldest), age_ms(oldest, now))

    summaries, terms = drift(*_OF_SUMMARIES), drift(*_OF_TERMS)
    needs_rebuild = summaries.needs_rebuild + terms.needs_rebuild
    repair = _repair(counts[Flaw.NO_RESUME_PATH], overdue, coverage, now)
    broken, orphaned = counts[Flaw.BROKEN_HISTORY].runs, counts[Flaw.ORPHANED_HISTORY].runs
    history = HistoryMetrics(
        *(totals.events, totals.history_bytes, totals.most_events, totals.most_bytes),
        *(totals.overgrown, node.survey.event_threshold, limits.SUGGEST_CONTINUE_AS_NEW_BYTES),
        *(broken, orphaned, coverage),
    )

    def check(name: str, flaws: tuple[Flaw, ...], facts: object, what: str, step: str) -> Verdict:
        data = msgspec.to_builtins(facts) | {"coverage": msgspec.to_builtins(coverage)}
        data["examples"] = msgspec.to_builtins([describe(e) for e in examples if e.flaw in flaws])
        if runs := sum(counts[flaw].runs for flaw in flaws):
            message = f"{runs} {'run has' if runs == 1 else 'runs have'} {what}."
            return Verdict(name, "warning", message, data, step)
        so_far = "" if coverage.complete else f" of the {totals.runs} examined so far"
        return Verdict(name, "ok", f"No run{so_far} has {what}.", data, "")

    stuck = repair.missing_task_candidates
    checks = [
        check(
            *("run_summary_projection", _OF_SUMMARIES, summaries),
            "a missing, stale or orphaned summary",
            f"Run `{PRUNE_STALE if summaries.orphaned else REBUILD}`.",
        ),
        check(
            *("selected_run_projections", _OF_TERMS, terms),
            "missing, stale or orphaned search terms",
            f"Run `{PRUNE_STALE if terms.orphaned else REBUILD}`.",
        ),
        check(
            *("history_retention_invariant", (Flaw.BROKEN_HISTORY, Flaw.ORPHANED_HISTORY)),
            {"broken_runs": broken, "orphaned_runs": orphaned},
            "a broken history, or a history that outlived it",
            "Restore a backup, or delete the broken runs." if broken else f"Run `{PRUNE_STALE}`.",
        ),
        check(
            *("durable_resume_paths", (Flaw.NO_RESUME_PATH,)),
            msgspec.structs.asdict(repair) | {"repair_needed_runs": stuck},
            "lost a way to go on",
            "Run `perdure repair-pass`.",
        ),
    ]
    projections = ProjectionMetrics(summaries, terms, needs_rebuild, coverage)
    return Integrity(repair, projections, history, stuck, checks)


def describe(finding: Finding) -> FlawedRun:
    problem = finding.detail or finding.flaw.replace("_", " ")
    return FlawedRun(finding.workflow_id or None, finding.run_id, problem)


def overdue_in(namespace_id: int, now: Instant) -> Plan[list[Due]]:
    due, _ = yield from work.due_items(0, now - OVERDUE_AFTER, 2 * SCAN_LIMIT)
    return [each for each in due if each.namespace_id == namespace_id]


_OF_SUMMARIES = (Flaw.MISSING_SUMMARY, Flaw.STALE_SUMMARY, Flaw.ORPHANED_SUMMARY)
_OF_TERMS = (Flaw.MISSING_TERMS, Flaw.STALE_TERMS, Flaw.ORPHANED_TERMS)


def _read(namespace_id: int, now: Instant) -> Plan[_Found]:
    counts = yield from findings.count(namespace_id)
    examples = []
    for flaw in [flaw for flaw, count in counts.items() if count.runs]:
        examples += yield from findings.oldest(namespace_id, flaw, EXAMPLES)
    return _Found(counts, examples, (yield from overdue_in(namespace_id, now)))


def _totals(progress: Progress, namespace_id: int) -> tuple[Totals, Coverage]:
    complete = bool(progress.lap_ended_at)
    totals = (progress.lap_totals if complete else progress.totals).get(namespace_id, Totals())
    moments = moment_if_any(progress.lap_began_at), moment_if_any(progress.stepped_at)
    return totals, Coverage(complete, totals.runs, *moments)


def _repair(missing: Count, overdue: list[Due], coverage: Coverage, now: Instant) -> RepairMetrics:
    found = len(overdue), missing.runs
    selected = min(found[0], SCAN_LIMIT), min(found[1], SCAN_LIMIT)
    due_at, started_at = overdue[0].due_at if overdue else 0, missing.oldest_started_at
    return RepairMetrics(
        existing_task_candidates=found[0],
        missing_task_candidates=found[1],
        total_candidates=sum(found),
        selected_existing_task_candidates=selected[0],
        selected_missing_task_candidates=selected[1],
        selected_total_candidates=sum(selected),
        oldest_task_candidate_due_at=moment_if_any(due_at),
        max_task_candidate_age_ms=age_ms(due_at, now),
        oldest_missing_run_started_at=moment_if_any(started_at),
        max_missing_run_age_ms=age_ms(started_at, now),
        scan_limit=SCAN_LIMIT,
        scan_pressure=found != selected,
        coverage=coverage,
    )
