"""Upkeep of a whole namespace: its short calls made one after another, and their reports summed."""

from collections import Counter
from collections.abc import Callable

from msgspec.structs import replace

from perdure.operator.operations import Operator
from perdure.operator.reports import Report
from perdure.operator.reports.upkeep import Pruning, Rebuild, RepairPass, RetentionPass
from perdure.operator.routes import rebuild_projections, repair_pass, retention_pass


async def whole_repair(
    operator: Operator, run_ids: list[str] | None = None, instance_id: str | None = None
) -> RepairPass:
    report = await operator(repair_pass, run_ids=run_ids, instance_id=instance_id)
    counted = [name for name in RepairPass.__struct_fields__ if name != "cursor"]
    while report.cursor:
        report = _added(report, await operator(repair_pass, cursor=report.cursor), *counted)
    return report


async def whole_rebuild(
    operator: Operator,
    *,
    needs_rebuild: bool,
    dry_run: bool = False,
    prune_stale: bool = False,
    restart: bool = False,
    tell: Callable[[int, int | None], object] = lambda done, total: None,
) -> Rebuild:
    async def rebuild(cursor: str | None) -> Rebuild:
        return await operator(
            rebuild_projections,
            needs_rebuild=needs_rebuild,
            dry_run=dry_run,
            prune_stale=prune_stale,
            cursor=cursor,
        )

    whole = await rebuild("" if restart else None)
    while whole.cursor:
        tell(whole.runs_done, whole.runs_total)
        part = await rebuild(whole.cursor)
        whole = replace(
            _added(whole, part, "rebuilt", "pruned"),
            found=dict(Counter(whole.found) + Counter(part.found)),
            resumed=whole.resumed,
            runs_total=whole.runs_total,
        )
    return whole


async def whole_pruning(operator: Operator, tell: Callable[[int], object]) -> RetentionPass:
    """Passes until nothing more can be deleted. The `results` are only those that failed."""
    pruned, skipped, failures = 0, 0, dict[str, Pruning]()
    while True:
        last = await operator(retention_pass)
        pruned, skipped = pruned + last.pruned, skipped + last.skipped
        for result in last.results:
            failures.pop(result.run_id, None)
        failures |= {each.run_id: each for each in last.results if each.outcome == "failed"}
        tell(pruned)
        if not (last.scan_pressure and last.processed > last.failed):
            return replace(
                last,
                processed=pruned + skipped + len(failures),
                pruned=pruned,
                skipped=skipped,
                failed=len(failures),
                results=list(failures.values()),
            )


def _added[R: Report](earlier: R, later: R, *names: str) -> R:
    """The later call's report, with these fields summed over both."""
    sums = {name: getattr(earlier, name) + getattr(later, name) for name in names}
    return replace(later, **sums)
