"""Perdure beside itself, with ten times the history, the pending activities or the runs."""

import statistics
from collections.abc import Callable, Iterator

from bench import report, systems
from bench.drivers import growth
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.systems import Start, Target

SYSTEMS = {"perdure": systems.sqlite, "perdure-postgres": systems.postgres}
WORKLOADS = ["history", "pending", "stored"]
EXTRAS = ["perdure-postgres"]

_TITLES = {"perdure": "SQLite", "perdure-postgres": "PostgreSQL"}
_EVENTS = 10_000
_PENDING = 1_990  # A run may have 2,000.
_IDLE_DURATIONS = 3


def run(plan: Plan) -> str:
    return "\n\n".join(
        report.section(
            f"At scale, on {_TITLES[name]}", report.targets(_verdicts(SYSTEMS[name], plan))
        )
        for name in plan.systems
    )


def _verdicts(start: Start, plan: Plan) -> Iterator[report.Row]:
    def step_cpu_ms(events: int, pending: int) -> float:
        with start() as database:
            return in_fresh_process(growth.step_cpu_ms, database, events, pending)

    if "history" in plan.workloads:
        yield _tenfold(plan, "a step", _EVENTS, "events", lambda n: step_cpu_ms(n, 0))
    if "pending" in plan.workloads:
        yield _tenfold(plan, "a step", _PENDING, "pending activities", lambda n: step_cpu_ms(0, n))
    if "stored" in plan.workloads:
        yield from _stored(start, plan)


def _stored(start: Start, plan: Plan) -> Iterator[report.Row]:
    runs = plan.stored_runs
    asleep = f"{runs:,} sleeping runs"
    with start() as empty, start() as small, start() as large:
        progress(f"creating {asleep}, and a tenth as many")
        in_fresh_process(growth.fill, small, runs // 10)
        added_mb = in_fresh_process(growth.fill, large, runs)
        yield report.verdict(f"memory of {asleep}, where they were made", added_mb, "<", 20, " MB")

        progress("idling")
        with systems.perdure_on(empty) as server:
            without = in_fresh_process(growth.idle, server, plan.duration_s)
        with systems.perdure_on(large) as server:
            idle = in_fresh_process(growth.idle, server, plan.duration_s * _IDLE_DURATIONS)
            lookups = in_fresh_process(growth.lookups, server)
        added_mb = idle.memory_mb - without.memory_mb
        yield report.verdict(f"memory of {asleep}, after a restart", added_mb, "<", 20, " MB")
        yield report.verdict("idle CPU with them, and a worker", idle.cpu_percent, "<", 1, "%")
        yield _page(lookups, runs)

        databases: dict[int, Target] = {runs // 10: small, runs: large}
        yield _tenfold(
            plan,
            "a one-step run",
            runs,
            "stored runs",
            lambda n: in_fresh_process(growth.short_run_cpu_ms, databases[n]),
        )


def _page(lookups: growth.Lookups | None, runs: int) -> report.Row:
    what = f"a filtered first page of {runs:,} runs / a describe"
    if not lookups:
        return [what, "UNIMPLEMENTED", "", ""]
    times = " / ".join(map(report.figure, lookups))
    return report.verdict(f"{what} ({times} ms)", lookups.page_ms / lookups.describe_ms, "<", 20)


def _tenfold(
    plan: Plan, what: str, size: int, unit: str, cpu_ms: Callable[[int], float]
) -> report.Row:
    costs_ms: dict[int, list[float]] = {size: [], size // 10: []}
    for turn in plan.turns(costs_ms):
        progress(f"{what} with {turn:,} {unit}")
        costs_ms[turn].append(cpu_ms(turn))
    large, small = map(statistics.median, costs_ms.values())
    times = f"{report.figure(large)} / {report.figure(small)} ms"
    title = f"CPU of {what} with {size:,} / {size // 10:,} {unit} ({times})"
    return report.verdict(title, large / small, "≤", 1.3)
