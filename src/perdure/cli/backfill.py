"""`perdure backfill-command-contracts`."""

import sys
from collections import Counter
from typing import Annotated

from cyclopts import Parameter

from perdure.cli.printing import print_json, print_table
from perdure.cli.targets import HERE, Target
from perdure.operator import routes
from perdure.operator.operations import Operator
from perdure.operator.reports.commands import Backfill


def backfill(
    *,
    dry_run: Annotated[
        bool, Parameter(negative=(), help="Ask nobody, and change nothing.")
    ] = False,
    target: Target = HERE,
) -> None:
    """Ask live workers for the signals, queries and updates of open runs that record none.

    Exits with 1 if some run's contract could not be had.
    """

    async def go_through(operator: Operator) -> Backfill:
        page = await operator(routes.backfill_contracts, dry_run=dry_run)
        inspected, runs = page.inspected_runs, page.runs
        while token := page.next_page_token:
            page = await operator(routes.backfill_contracts, dry_run=dry_run, next_page_token=token)
            inspected += page.inspected_runs
            runs += page.runs
        return Backfill(inspected, runs, None)

    done = target.work(go_through)
    if target.json:
        print_json(done)
    else:
        groups = Counter((run.workflow_type, run.result, run.reason) for run in done.runs)
        rows = [
            {"type": kind, "runs": count, "result": result, "reason": reason}
            for (kind, result, reason), count in groups.items()
        ]
        print_table(rows, f"None of the {done.inspected_runs} open runs needs a backfill.")
    if not dry_run and any(run.result != "backfilled" for run in done.runs):
        sys.exit(1)
