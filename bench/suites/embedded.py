"""Perdure inside the application, beside DBOS and Restate, each with its own SDK."""

from collections.abc import Iterator

from bench import report, systems, workloads
from bench.contest import Contest, System, p50_ms, per_s
from bench.plan import Plan

_PERDURE = "bench.drivers.perdure_sdk:measure"
_DIRECT = "bench.drivers.dbos_sdk:measure"
_QUEUED = "bench.drivers.dbos_sdk:measure_queued"
SYSTEMS = {
    "perdure": System("Perdure, SQLite", systems.sqlite, _PERDURE),
    "perdure-postgres": System("Perdure, PostgreSQL", systems.postgres, _PERDURE),
    "dbos": System("DBOS, SQLite, direct", systems.sqlite, _DIRECT),
    "dbos-queue": System("DBOS, SQLite, queue", systems.sqlite, _QUEUED),
    "dbos-postgres": System("DBOS, PostgreSQL, direct", systems.postgres, _DIRECT),
    "dbos-postgres-queue": System("DBOS, PostgreSQL, queue", systems.postgres, _QUEUED),
    "restate": System("Restate", systems.restate, "bench.drivers.restate_sdk:measure"),
}
WORKLOADS = list(workloads.WORKLOADS)
EXTRAS = ["dbos-queue", "dbos-postgres-queue", "fan"]

_DBOS_ON_POSTGRES = ["dbos-postgres", "dbos-postgres-queue"]
# Perdure on which database, against the best of which peers, and by what factor in throughput.
_GOALS = [
    ("perdure", ["dbos", "dbos-queue", *_DBOS_ON_POSTGRES], "≥", 2),
    ("perdure", ["restate"], "≥", 2),
    ("perdure-postgres", _DBOS_ON_POSTGRES, ">", 1),
]


def run(plan: Plan) -> str:
    contest = Contest(SYSTEMS, plan)
    contest.run()
    return report.section(
        "Embedded",
        contest.speed_table(),
        contest.table("all CPU, ms per workflow", lambda r: r.load_cpu_ms + r.server_cpu_ms),
        report.targets(_verdicts(contest, plan)),
    )


def _verdicts(contest: Contest, plan: Plan) -> Iterator[report.Row]:
    for name, peers, factor_bound, factor in _GOALS:
        for workload in plan.workloads:
            if workload == "latency":
                title, figure, best, bound, limit = "p50", p50_ms, min, "<", 1
            else:
                title, figure, best, bound, limit = "throughput", per_s, max, factor_bound, factor
            rivals = [
                (contest.median(peer, workload, figure), SYSTEMS[peer].title)
                for peer in peers
                if contest.measured(workload, name, peer)
            ]
            if rivals and workload != "fan":
                theirs, rival = best(rivals)
                what = f"`{workload}` {title}: {SYSTEMS[name].title} / {rival}"
                ours = contest.median(name, workload, figure)
                yield report.verdict(what, ours / theirs, bound, limit)
