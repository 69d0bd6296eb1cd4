"""Health and stats, among ten times the `--stored-runs` and with a backlog of as many tasks."""

import math
import statistics
from collections.abc import Iterator

from bench import report, systems
from bench.drivers import watching
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.systems import Start

SYSTEMS = {"perdure": systems.sqlite, "perdure-postgres": systems.postgres}
WORKLOADS = ["answers", "slowdown"]
EXTRAS = ["perdure-postgres"]

_TITLES = {"perdure": "SQLite", "perdure-postgres": "PostgreSQL"}
# Long enough for the shared counts to be renewed during a measurement.
_POLLED_DURATIONS, _LOADED_DURATIONS = 20, 5


def run(plan: Plan) -> str:
    runs, backlog = plan.stored_runs * 10, plan.stored_runs
    return "\n\n".join(
        report.section(
            f"Watching {runs:,} runs and a backlog of {backlog:,}, on {_TITLES[name]}",
            report.targets(_verdicts(SYSTEMS[name], plan, runs, backlog)),
        )
        for name in plan.systems
    )


def _verdicts(start: Start, plan: Plan, runs: int, backlog: int) -> Iterator[report.Row]:
    with start() as database:
        progress(f"storing {runs:,} runs, and starting {backlog:,} more")
        in_fresh_process(watching.fill, database, runs, backlog)
        if "answers" in plan.workloads:
            seconds = math.ceil(plan.duration_s * _POLLED_DURATIONS)
            with systems.perdure_on(database) as server:
                found = in_fresh_process(watching.answers, server, runs, backlog, seconds)
            for path, usual_ms in found.usual_ms.items():
                times = " / ".join(map(report.figure, (usual_ms, found.describe_ms)))
                first = report.figure(found.first_ms[path])
                what = f"`{path}` / a describe ({times} ms; the first answer took {first} ms)"
                yield report.verdict(what, usual_ms / found.describe_ms, "<", 50)
            what = "CPU of reading both every second, of one core"
            yield report.verdict(what, found.cpu_percent, "<", 5, "%")
        if "slowdown" in plan.workloads:
            rates: dict[bool, list[float]] = {False: [], True: []}
            for watched in plan.turns(rates):
                progress(f"short workflows, {'watched' if watched else 'unwatched'}")
                window = plan.window(database, _LOADED_DURATIONS)
                rates[watched].append(
                    in_fresh_process(watching.throughput, database, window, watched)
                )
            without, beside = map(statistics.median, rates.values())
            both = " and ".join(map(report.median_and_range, rates.values()))
            what = f"embedded throughput lost to those readings ({both} per s)"
            yield report.verdict(what, (1 - beside / without) * 100, "<", 5, "%")
