"""`perdure repair-pass`, `rebuild-projections` and `prune`."""

import sys
from typing import Annotated
lazy import asyncio

import msgspec
from cyclopts import Parameter, validators
lazy from rich.console import Console
lazy from rich.progress import MofNCompleteColumn, Progress

from perdure.api.errors import Unavailable
from perdure.api.vocabulary import ORPHANS
from perdure.cli.namespace import print_retention
from perdure.cli.options import Flag, Seconds
from perdure.cli.printing import print_json, print_table
from perdure.cli.targets import HERE, Target
from perdure.operator import passes, routes
from perdure.operator.operations import Operator
from perdure.operator.reports.upkeep import MOST_RUNS, RepairPass


def repair_pass(
    *,
    run_id: Annotated[list[str] | None, Parameter(negative=())] = None,
    instance_id: str | None = None,
    loop: Flag = False,
    every: Annotated[Seconds, Parameter(validator=validators.Number(gt=0))] = 30,
    target: Target = HERE,
) -> None:
    """Get open runs going again that have lost a task, a timer or another row that they need.

    Parameters
    ----------
    run_id
        Only this run. It may be repeated.
    instance_id
        Only this workflow ID's current run.
    loop
        Go on until interrupted, and print only the passes that find something.
    every
        The time between two passes of a loop, as in 30s or 5m.
    """

    async def once(operator: Operator) -> RepairPass:
        return await passes.whole_repair(operator, run_id, instance_id)

    async def forever(operator: Operator) -> None:
        while True:
            try:
                if (report := await once(operator)).selected_total_candidates:
                    _print_repairs(report, target)
            except Unavailable as error:
                print(f"perdure: {error}", file=sys.stderr)
            await asyncio.sleep(every)

    if loop:
        target.work(forever)
    report = target.work(once)
    _print_repairs(report, target)
    if report.missing_run_failures or report.existing_task_failures:
        sys.exit(1)


def _print_repairs(report: RepairPass, target: Target) -> None:
    if target.json:
        print_json(report)
    else:
        failures = [*report.missing_run_failures, *report.existing_task_failures]
        lines = [
            (r.workflow_id, r.run_id, "restored: " + ", ".join(r.restored)) for r in report.repairs
        ]
        lines += [(f.workflow_id, f.run_id or "", f"FAILED: {f.message}") for f in failures]
        if lines:
            heads = "workflow_id", "run_id", "outcome"
            print_table([dict(zip(heads, line, strict=True)) for line in lines], "")
        print(
            f"Runs examined: {report.examined_runs}. Repaired: {report.repaired_missing_tasks}."
            f" Overdue deadlines met: {report.repaired_existing_tasks}. Failures: {len(failures)}."
        )
    sys.stdout.flush()


def rebuild_projections(
    *,
    needs_rebuild: Flag = False,
    dry_run: Flag = False,
    prune_stale: Flag = False,
    restart: Flag = False,
    target: Target = HERE,
) -> None:
    """Rebuild the summaries and search terms of runs. Workflows go on running meanwhile.

    If it is interrupted, the same command goes on from where it stopped.

    Parameters
    ----------
    needs_rebuild
        Write only those that are missing or stale.
    dry_run
        Count what would be done, and change nothing.
    prune_stale
        Also remove all that is left of runs whose own row has been deleted, events included.
    restart
        Begin again, even if a rebuild was interrupted.
    """
    with _progress() as progress:
        bar = progress.add_task("Examining" if dry_run else "Rebuilding", total=None)
        report = target.work(
            lambda operator: passes.whole_rebuild(
                operator,
                needs_rebuild=needs_rebuild,
                dry_run=dry_run,
                prune_stale=prune_stale,
                restart=restart,
                tell=lambda done, total: progress.update(bar, completed=done, total=total),
            )
        )
    if target.json:
        print_json(report)
        return
    if report.resumed:
        print("This took up an interrupted rebuild, and counts only what was left of it.")
    found = [
        {"found": flaw.replace("_", " "), "runs": n} for flaw, n in sorted(report.found.items())
    ]
    print_table(found, "No drift was found.")
    rebuilt, pruned = ("To rebuild", "To prune") if dry_run else ("Rebuilt", "Pruned")
    done = f"{rebuilt}: {report.rebuilt}. {pruned}: {report.pruned}."
    print(f"Runs examined: {report.runs_done}. {done}")
    if not prune_stale and ORPHANS & report.found.keys():
        print("Orphans are removed only with --prune-stale.")


def prune(*, dry_run: Flag = False, target: Target = HERE) -> None:
    """Delete the closed runs that are past the namespace's retention, and give the space back.

    Parameters
    ----------
    dry_run
        Count them, and delete nothing.
    """
    if dry_run:
        print_retention(target.ask(routes.retention_status, limit=MOST_RUNS), target)
        return

    with _progress() as progress:
        bar = progress.add_task("Pruning", total=None)
        report = target.work(
            lambda operator: passes.whole_pruning(
                operator, tell=lambda pruned: progress.update(bar, completed=pruned)
            )
        )
    if target.json:
        print_json(report)
    elif report.retention_days is None:
        print("Nothing was deleted, as no retention is set: `perdure namespace retention 30d`.")
    else:
        if report.results:
            print_table(msgspec.to_builtins(report.results), "")
        print(
            f"Runs deleted: {report.pruned}. Space given back: {report.freed_bytes / 1e6:.1f} MB."
        )
    if report.failed:
        sys.exit(1)


def _progress() -> Progress:
    console = Console(stderr=True)
    columns = *Progress.get_default_columns(), MofNCompleteColumn()
    return Progress(*columns, console=console, transient=True, disable=not console.is_terminal)
