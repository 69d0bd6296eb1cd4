"""`perdure serve` beside Temporal's server, both through Temporal's Python SDK."""

from collections.abc import Iterator
from functools import partial

from bench import report, systems, workloads
from bench.contest import Contest, Figure, System, p50_ms, per_s
from bench.plan import Plan

_SDK = "bench.drivers.temporal_sdk:measure"
SYSTEMS = {
    "perdure": System("Perdure, SQLite", partial(systems.perdure, systems.sqlite), _SDK),
    "perdure-postgres": System(
        "Perdure, PostgreSQL", partial(systems.perdure, systems.postgres), _SDK
    ),
    "temporal-file": System("Temporal, file", partial(systems.temporal, on_file=True), _SDK),
    "temporal-memory": System(
        "Temporal, in memory", partial(systems.temporal, on_file=False), _SDK
    ),
}
WORKLOADS = list(workloads.WORKLOADS)
EXTRAS: list[str] = []


def run(plan: Plan) -> str:
    contest = Contest(SYSTEMS, plan)
    contest.run()
    return report.section(
        "As a server",
        contest.speed_table(),
        contest.table("server CPU, ms per workflow", lambda r: r.server_cpu_ms),
        contest.table("SDK CPU, ms per workflow", lambda r: r.load_cpu_ms),
        contest.table("SDK CPU, % of a core", lambda r: r.load_cpu_ms * r.per_s / 10),
        contest.table("server memory, MB", lambda r: r.memory_mb),
        contest.table("time to ready, s", lambda r: r.ready_s),
        report.targets(_verdicts(contest, plan)),
    )


def _verdicts(contest: Contest, plan: Plan) -> Iterator[report.Row]:
    loaded = [workload for workload in plan.workloads if workload != "latency"]
    goals: list[tuple[str, list[str], Figure, str, str, float]] = [
        ("throughput", loaded, per_s, "temporal-file", "≥", 5),
        ("throughput", loaded, per_s, "temporal-memory", "≥", 2),
        ("p50", ["latency"], p50_ms, "temporal-memory", "≤", 1 / 2),
        ("server CPU", loaded, lambda r: r.server_cpu_ms, "temporal-memory", "≤", 1 / 6),
        ("memory", loaded, lambda r: r.memory_mb, "temporal-memory", "≤", 1 / 2),
    ]
    for title, names, figure, peer, bound, limit in goals:
        for workload in names:
            if contest.measured(workload, "perdure", peer):
                ours, theirs = (contest.median(s, workload, figure) for s in ("perdure", peer))
                what = f"`{workload}` {title}: Perdure, SQLite / {SYSTEMS[peer].title}"
                yield report.verdict(what, ours / theirs, bound, limit)
    for workload in plan.workloads:
        if contest.measured(workload, "perdure", "perdure-postgres"):
            ours, base = (
                contest.median(s, workload, per_s) for s in ("perdure-postgres", "perdure")
            )
            what = f"`{workload}` throughput: Perdure, PostgreSQL / Perdure, SQLite"
            yield report.verdict(what, ours / base, "≥", 0.6)
    if "perdure" in plan.systems:
        ready_s = contest.median("perdure", plan.workloads[0], lambda r: r.ready_s)
        yield report.verdict("time to ready: Perdure, SQLite", ready_s, "<", 1.5, " s")
