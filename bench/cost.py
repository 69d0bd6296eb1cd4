"""`python -m bench.cost`: what a workflow costs PostgreSQL, by PostgreSQL's own counters."""

import asyncio
import statistics
import time
from collections.abc import Callable
from functools import partial

import asyncpg

from bench import report, systems
from bench.drivers import temporal_sdk
from bench.processes import cpu_s, in_fresh_process
from bench.systems import Target
from bench.workloads import WORKLOADS, Workload, numbers
from perdure.core.records import Queue, QueueKind
from perdure.store import open_database, queues, work
from perdure.store.database import Database, Plan

WORKFLOWS = {"latency": 200, "short": 640, "chain": 128}
COUNTERS = {
    "commits": "pg_snapshot_xmax(pg_current_snapshot())::text::bigint",
    "statements": "SELECT sum(calls) FROM pg_stat_statements",
    "rows written": "SELECT sum(n_tup_ins + n_tup_upd + n_tup_del) FROM pg_stat_user_tables",
    "WAL bytes": "pg_current_wal_insert_lsn() - '0/0'",
    "bytes on disk": "SELECT sum(pg_total_relation_size(relid)) FROM pg_stat_user_tables",
}
DEAD_ROWS = 100_000
# Tasks with a deadline, all in one lane of one queue.
FILL = (
    "INSERT INTO perdure.pending SELECT 1, n, 1, n, $3, 'bench', '', '3', n, 0, 1, ''"
    " FROM generate_series($1::bigint, $2::bigint) n"
)
QUEUE = Queue(1, QueueKind.ACTIVITY, "bench")
SCANS: dict[str, Callable[[], Plan[object]]] = {
    "a queue's head, ms": partial(
        queues.read_heads, [(queues.Share(QUEUE, lambda pin: range(1)), queues.Ask([], (), ""))]
    ),
    "due deadlines, ms": partial(work.due_items, 0, 2 * DEAD_ROWS, 512),
}


def main() -> None:
    cluster = systems.cluster()
    cluster.execute("ALTER SYSTEM SET shared_preload_libraries = pg_stat_statements")
    cluster.crash()
    cluster.start()
    print(report.machine(), end="\n\n")
    rows = [[name, *map(report.figure, _cost(WORKLOADS[name]))] for name in WORKFLOWS]
    print(report.table(["per workflow", *COUNTERS, "PostgreSQL's CPU, ms"], rows), end="\n\n")
    with systems.postgres() as database:
        print(report.table(["10 live rows", *SCANS], asyncio.run(_churn(database.address))))


def _cost(workload: Workload) -> list[float]:
    with systems.postgres() as database:
        execute = partial(systems.cluster().execute, url=database.address)
        execute("CREATE EXTENSION pg_stat_statements")

        def count() -> list[float]:
            [row] = execute("SELECT " + ", ".join(f"({each})" for each in COUNTERS.values()))
            return [*map(float, row), 1000 * cpu_s(database.pids)]

        with systems.perdure_on(database) as server:
            before = count()
            in_fresh_process(_drive, server, workload)
        time.sleep(0.2)  # A session reports its rows as it ends.
        return [(b - a) / WORKFLOWS[workload.name] for a, b in zip(before, count(), strict=True)]


async def _drive(target: Target, workload: Workload) -> None:
    async with temporal_sdk.working(target, [temporal_sdk.Chain]) as client:

        async def lane() -> None:
            for _ in range(WORKFLOWS[workload.name] // workload.in_flight):
                args = [number := next(numbers), workload.steps]
                result = await client.execute_workflow(
                    workload.shape, args=args, id=str(number), task_queue=temporal_sdk.QUEUE
                )
                workload.check(number, result)

        await asyncio.gather(*(lane() for _ in range(workload.in_flight)))


async def _churn(url: str) -> list[report.Row]:
    database = await open_database(url)
    other, old = await asyncpg.connect(url), await asyncpg.connect(url)
    await other.execute("ALTER TABLE perdure.pending SET (autovacuum_enabled = off)")
    await other.execute(FILL, DEAD_ROWS + 1, DEAD_ROWS + 10, int(QUEUE.kind))
    rows = [["and no others", *await _time_scans(database)]]
    await other.execute(FILL, 1, DEAD_ROWS, int(QUEUE.kind))
    async with old.transaction(isolation="repeatable_read"):
        await old.execute("SELECT 1")
        await other.execute("DELETE FROM perdure.pending WHERE due_at <= $1", DEAD_ROWS)
        held = await _time_scans(database)
    await other.execute("SELECT pg_current_xact_id()")  # Any commit lets scans see that it ended.
    rows.append([f"behind {DEAD_ROWS:,} dead ones", *await _time_scans(database)])
    rows.append(["the same, while an old transaction can still see them", *held])
    await other.execute("VACUUM perdure.pending")
    rows.append(["after a vacuum", *await _time_scans(database)])
    await asyncio.gather(other.close(), old.close(), database.close())
    return rows


async def _time_scans(database: Database) -> list[str]:
    medians = []
    for scan in SCANS.values():
        times_ms = []
        for _ in range(21):
            began_s = time.perf_counter()
            await database.read(scan())
            times_ms.append(1000 * (time.perf_counter() - began_s))
        medians.append(report.figure(statistics.median(times_ms)))
    return medians


if __name__ == "__main__":
    main()
