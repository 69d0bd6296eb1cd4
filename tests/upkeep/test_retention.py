"""Setting a retention, seeing what is past it, and getting the space back."""

import asyncio
import os

import pytest

from perdure.api.errors import InvalidArgument
from perdure.core.time import DAY
from perdure.operator.passes import whole_pruning
from perdure.operator.routes import retention_pass, retention_status, set_retention
from tests.workflows.commands import complete
from tests.workflows.wire import encode, new_id


async def test_only_closed_runs_past_a_retention_are_deleted(memory_bench):
    bench = memory_bench
    old = [await bench.begin(complete()) for _ in range(3)]
    running = await bench.begin()
    bench.node.clock.advance(2 * DAY)
    young = await bench.begin(complete())

    kept = await bench.operator(retention_pass, run_ids=[old[0].run_id])
    assert (kept.retention_mode, kept.cutoff, kept.pruned, kept.skipped) == ("forever", None, 0, 1)
    assert (await bench.operator(retention_pass)).processed == 0

    await bench.operator(set_retention, " 1 Day ")
    status = await bench.operator(retention_status, limit=2)
    assert (status.retention_days, status.expired_run_count, status.scan_pressure) == (1, 2, True)
    assert status.expired_run_ids == [run.run_id for run in old[:2]]
    named = [old[2].run_id, running.run_id, young.run_id, new_id()]
    results = (await bench.operator(retention_pass, run_ids=named)).results
    assert [each.outcome for each in results] == ["pruned", "skipped", "skipped", "skipped"]
    first, last = [await bench.operator(retention_pass, limit=1) for _ in range(2)]
    assert (first.pruned, first.scan_pressure, last.pruned, last.scan_pressure) == (
        1,
        True,
        1,
        False,
    )
    assert [await run.status() for run in (running, young)] == ["RUNNING", "COMPLETED"]


async def test_wrong_summary_neither_deletes_a_run_nor_blocks_the_rest(bench):
    running, gone = await bench.begin(), await bench.begin(complete())
    await bench.execute("UPDATE summaries SET closed_at = 1")
    await bench.lose("runs", gone)
    await bench.operator(set_retention, "1d")

    assert not await bench.node.retention.purge_once(bench.node.clock.now())

    assert await running.status() == "RUNNING"
    assert (await bench.operator(retention_status)).expired_run_ids == []
    assert not await bench.warnings()


async def test_unclear_periods_are_refused(memory_bench):
    for period in ("30", "0", "0d", "30m", "soon", "", "-1d", "1mo"):
        with pytest.raises(InvalidArgument):
            await memory_bench.operator(set_retention, period)

    assert (await memory_bench.operator(retention_status)).retention_days is None


async def test_pruning_shrinks_the_database(bench, backend, database):
    async def size():
        if backend == "sqlite":
            return sum(os.path.getsize(database + ending) for ending in ("", "-wal"))
        return (await bench.rows("SELECT pg_database_size(current_database())"))[0][0]

    async def bulky():
        await (await bench.start(input=encode(os.urandom(100_000)))).terminate()

    await asyncio.gather(*(bulky() for _ in range(40)))
    full = await size()
    await bench.operator(set_retention, "1d")
    bench.node.clock.advance(2 * DAY)

    report = await whole_pruning(bench.operator, tell=lambda _: None)

    assert (report.pruned, report.results) == (40, [])
    assert report.freed_bytes > 3_500_000
    assert await size() < full - 3_500_000


async def test_commands(bench, database, cli):
    bench.node.clock.advance(-2 * DAY)
    await bench.begin(complete())
    here = "--db", database

    assert "no retention is set" in await cli("prune", *here)
    assert "keeps closed runs for 36h" in await cli("namespace", "retention", "36h", *here)
    assert "due to be deleted: 1." in await cli("prune", "--dry-run", *here)
    assert "Runs deleted: 1." in await cli("prune", *here)
    assert "for ever" in await cli("namespace", "retention", "forever", *here)
