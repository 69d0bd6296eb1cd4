"""A filtered first page beside a describe, among ten times the `--stored-runs`."""

from collections.abc import Iterator

from bench import report, systems
from bench.drivers import search
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.systems import Start

SYSTEMS = {"perdure": systems.sqlite, "perdure-postgres": systems.postgres}
WORKLOADS = ["filters"]
EXTRAS = ["perdure-postgres"]

_TITLES = {"perdure": "SQLite", "perdure-postgres": "PostgreSQL"}


def run(plan: Plan) -> str:
    runs = plan.stored_runs * 10 // search.BLOCKS * search.BLOCKS
    return "\n\n".join(
        report.section(
            f"The first {search.PAGE} of {runs:,} runs / a describe, on {_TITLES[name]}",
            report.targets(_verdicts(SYSTEMS[name], runs)),
        )
        for name in plan.systems
    )


def _verdicts(start: Start, runs: int) -> Iterator[report.Row]:
    with start() as database:
        progress(f"storing {runs:,} runs")
        in_fresh_process(search.fill, database, runs)
        with systems.perdure_on(database) as server:
            timings = in_fresh_process(search.first_pages, server, runs)
    for query, timing in timings.items():
        times = " / ".join(map(report.figure, timing))
        yield report.verdict(
            f"`{query}` ({times} ms)", timing.page_ms / timing.describe_ms, "<", 20
        )
