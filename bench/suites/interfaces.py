"""The HTTP routes and the command line, beside Temporal's, for small inputs and ten times those."""

import statistics
from collections.abc import Iterator
from contextlib import ExitStack

from bench import report, systems
from bench.drivers import interfaces, upkeep
from bench.drivers.interfaces import SIZES, Server, Times
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.suites import server, shapes

SYSTEMS = {name: server.SYSTEMS[name] for name in ("perdure", "temporal-memory")}
WORKLOADS = ["http", "cli", "upkeep"]
EXTRAS: list[str] = []

# Of the `--stored-runs`, in the larger database of `upkeep`.
UPKEEP_SHARE = 1 / 20


def run(plan: Plan) -> str:
    blocks = []
    if {"http", "cli"} & {*plan.workloads}:
        times = _measure(plan)
        header = ["median ms", *(f"{SYSTEMS[n].title}, {size}" for n in times for size in SIZES)]
        blocks += report.table(header, _rows(times)), report.targets(_against_temporal(times))
    if "upkeep" in plan.workloads and "perdure" in plan.systems:
        blocks.append(report.targets(_upkeep(max(100, round(plan.stored_runs * UPKEEP_SHARE)))))
    return report.section("HTTP and the command line", *blocks)


def _measure(plan: Plan) -> dict[str, Times]:
    """Both servers run at once and take turns, as the machine drifts by more than they differ."""
    progress(f"interfaces on {' and '.join(plan.systems)}")
    with ExitStack() as stack:
        servers = {}
        for name in plan.systems:
            if name == "perdure":
                database = stack.enter_context(systems.sqlite())
                servers[name] = Server(stack.enter_context(systems.perdure_on(database)), database)
            else:
                servers[name] = Server(stack.enter_context(SYSTEMS[name].start()))
        return in_fresh_process(interfaces.measure, servers, plan.workloads, plan.rounds)


def _rows(times: dict[str, Times]) -> Iterator[report.Row]:
    for front, feature in dict.fromkeys(key[:2] for each in times.values() for key in each):
        found = [each.get((front, feature, size)) for each in times.values() for size in SIZES]
        yield [f"{front}: {feature}", *(report.median(ms) if ms else "" for ms in found)]


def _against_temporal(times: dict[str, Times]) -> Iterator[report.Row]:
    ours, theirs = (times.get(name, {}) for name in SYSTEMS)
    for front, feature in dict.fromkeys(key[:2] for key in ours if key in theirs):
        keys = [(front, feature, size) for size in SIZES]
        worst = max(statistics.median(ours[key]) / statistics.median(theirs[key]) for key in keys)
        yield report.verdict(f"{front}: {feature} / Temporal's, at the worse size", worst, "<", 1)


def _upkeep(most_runs: int) -> Iterator[report.Row]:
    per_run_ms = []
    for runs in (most_runs, most_runs // 10):
        progress(f"upkeep of {runs:,} runs")
        with systems.sqlite() as database:
            in_fresh_process(upkeep.fill_and_damage, database, runs)
            with systems.perdure_on(database) as target:
                times_ms = in_fresh_process(upkeep.mend, target, runs)
        per_run_ms.append({name: ms / runs for name, ms in times_ms.items()})
    much, little = per_run_ms
    for name in much:
        both = " / ".join(report.figure(each[name]) for each in per_run_ms)
        what = f"{name}, per run of {most_runs:,} / of {most_runs // 10:,} ({both} ms)"
        yield report.verdict(what, much[name] / little[name], "≤", shapes.MOST_GROWTH)
