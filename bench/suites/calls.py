"""Calls on running workflows: `perdure serve` beside Temporal's server in memory."""

import statistics
from collections import defaultdict

from bench import report
from bench.drivers import calls
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.suites import server

SYSTEMS = {name: server.SYSTEMS[name] for name in ("perdure", "temporal-memory")}
WORKLOADS = list(calls.CALLS)
EXTRAS: list[str] = []

# A call is far shorter than a workflow, so a share of the time gives as many samples.
_SHARE = 1 / 4


def run(plan: Plan) -> str:
    p50s_ms: dict[tuple[str, str], list[float]] = defaultdict(list)
    rates: dict[tuple[str, str], list[float]] = defaultdict(list)
    for name in plan.turns(plan.systems):
        progress(f"calls on {name}")
        with SYSTEMS[name].start() as target:
            window = plan.window(target, _SHARE)
            measured = in_fresh_process(calls.measure, target, plan.workloads, window)
        for call, samples in measured.items():
            if samples:
                p50s_ms[name, call].append(samples.alone.p50_ms)
                rates[name, call].append(samples.together.per_s)

    def table(title: str, values: dict[tuple[str, str], list[float]]) -> str:
        def cell(name: str, call: str) -> str:
            found = values[name, call]
            return report.median_and_range(found) if found else "UNIMPLEMENTED"

        rows = [
            [SYSTEMS[name].title, *(cell(name, call) for call in plan.workloads)]
            for name in plan.systems
        ]
        return report.table([title, *plan.workloads], rows)

    verdicts = []
    for call in plan.workloads:
        for title, values, bound in [("p50", p50s_ms, "<"), ("rate", rates, ">")]:
            ours, theirs = values["perdure", call], values["temporal-memory", call]
            if ours and theirs:
                ratio = statistics.median(ours) / statistics.median(theirs)
                what = f"{call} {title}: Perdure, SQLite / Temporal, in memory"
                verdicts.append(report.verdict(what, ratio, bound, 1))
    return report.section(
        "Calls",
        table("one at a time, p50 ms", p50s_ms),
        table(f"{calls.IN_FLIGHT} at a time, per s", rates),
        report.targets(verdicts),
    )
