"""A run with a lost or unreadable row is named as damaged, harms no other, and can be deleted."""

import asyncio
import time
from datetime import timedelta

import pytest

from perdure.api.errors import Damaged, NotFound
from perdure.core.time import DAY
from perdure.engine import retention
from perdure.operator import routes
from perdure.store import projections, queues
from perdure.store.database import change, fetch
from tests.engine.conftest import EngineWire
from tests.engine.test_retention import keep_for, purge
from tests.harness import eventually
from tests.workflows import commands
from tests.workflows.wire import SOON, encode


@pytest.fixture
def wire(site, queue):
    return EngineWire(site.engine, queue)


async def harm(run, table, place=0, *, lose=False):
    """Delete one of the run's rows, or fill it with zeros. The engine must then read it again."""
    node, events = run.wire.node, table == "events"
    where, key = ("run_id = $1", run.run_id) if events else ("workflow_id = $1", run.id)
    order = "last_id" if events else "data"
    query = f"SELECT data FROM {table} WHERE {where} ORDER BY {order}"
    [data] = (await node.database.read(fetch(query, key)))[place]
    where += " AND data = $2"
    await node.database.write(
        change(f"DELETE FROM {table} WHERE {where}", key, data)
        if lose
        else change(f"UPDATE {table} SET data = $3 WHERE {where}", key, data, bytes(len(data)))
    )
    node.writer.evict((1, run.id))


async def broken_runs(site):
    return (await site.local(routes.read_stats)).operator_metrics.history.broken_runs


@pytest.mark.parametrize("lose", [True, False], ids=["lost", "unreadable"])
@pytest.mark.parametrize("place", [0, 1, -1], ids=["first", "middle", "last"])
async def test_a_history_with_a_hole_is_neither_complete_nor_absent(site, wire, place, lose):
    run = await wire.begin(commands.complete())
    await harm(run, "events", place, lose=lose)

    with pytest.raises(Damaged, match=f"run {run.run_id} is damaged"):
        await site.remote(routes.export_history, workflow_id=run.id)
    with pytest.raises(Damaged):
        await site.client.handle(run.id).history()


@pytest.mark.parametrize("lose", [True, False], ids=["lost", "unreadable"])
@pytest.mark.parametrize("kind", ["Workflow", "Activity"])
async def test_a_task_that_cannot_be_read_fails_no_poll(site, wire, kind, lose):
    async def with_a_task():
        if kind == "Workflow":
            return await wire.start()
        return await wire.begin(commands.activity(wire, input=encode("read from history" * 500)))

    def poll():
        return wire.call(f"Poll{kind}TaskQueue", SOON, task_queue={"name": wire.queue})

    bad = await with_a_task()
    assert await broken_runs(site) == 0
    await harm(bad, "events", -1, lose=lose)

    assert not any([(await poll()).task_token for _ in range(3)])
    assert await broken_runs(site) == 1
    assert (await bad.describe()).workflow_execution_info.history_length <= 5
    good = await with_a_task()
    task = await (wire.poll() if kind == "Workflow" else wire.poll_activity())
    assert task.workflow_execution.workflow_id == good.id


async def test_a_repair_pass_reads_again_what_was_sound_before(site, wire):
    run = await wire.begin()
    assert await broken_runs(site) == 0
    await harm(run, "events")

    [failure] = (await site.local(routes.repair_pass)).missing_run_failures

    assert (failure.run_id, await broken_runs(site)) == (run.run_id, 1)


@pytest.mark.parametrize("table", ["runs", "pending"])
async def test_a_run_that_cannot_be_loaded_is_shown_passed_over_and_deleted(site, wire, table):
    async def listed(view):
        found = (await site.remote(routes.list_runs, view=view)).workflows
        return {each.workflow_id: each.why and each.why.code for each in found}

    bad, good = await wire.start(), await wire.start()
    await harm(bad, table)

    assert (await asyncio.wait_for(wire.poll(), 30)).workflow_execution.workflow_id == good.id
    assert await broken_runs(site) == 1
    assert (await site.http.get("/metrics")).status_code == 200
    assert (await listed("all")).keys() == {bad.id, good.id}
    assert (await listed("stuck"))[bad.id] == "broken_history"
    with pytest.raises(Damaged, match="restore a backup, or delete the run"):
        await bad.terminate()

    await wire.call("DeleteWorkflowExecution", workflow_execution=bad.current.execution)

    assert ((await listed("all")).keys(), await broken_runs(site)) == ({good.id}, 0)
    with pytest.raises(NotFound):
        await bad.describe()
    assert (await wire.start(workflow_id=bad.id)).run_id != bad.run_id


async def test_a_sound_run_is_not_deleted_by_key_because_its_successor_is_damaged(wire):
    earlier = await wire.begin(commands.complete())
    await harm(await wire.start(workflow_id=earlier.id), "pending")

    with pytest.raises(Damaged):
        await wire.call("DeleteWorkflowExecution", workflow_execution=earlier.execution)
    assert len(await wire.node.database.read(fetch("SELECT 1 FROM runs"))) == 2


async def damaged_with_a_successor(wire):
    earlier = await wire.begin(commands.complete())
    await harm(earlier, "runs")
    await wire.node.database.write(change("DELETE FROM workflows"))  # So the ID starts afresh.
    return earlier, await wire.start(workflow_id=earlier.id)


async def test_a_damaged_run_does_not_fail_calls_about_its_successor(wire):
    earlier, current = await damaged_with_a_successor(wire)

    old, new = await asyncio.gather(earlier.describe(), current.signal(), return_exceptions=True)

    assert isinstance(old, Damaged) and earlier.run_id in str(old) and new is None
    assert not await wire.node.database.write(projections.clear_unreadable((1, current.id), ""))


async def test_retention_goes_past_a_damaged_run(wire, monkeypatch):
    monkeypatch.setattr(retention, "PAGE", 2)
    wire.node.retention.page = 2
    damaged, _ = await damaged_with_a_successor(wire)
    await wire.step(commands.complete())
    await harm(await wire.begin(commands.complete()), "runs")
    await wire.begin(commands.complete())
    await keep_for(wire, hours=1)

    await purge(wire, after=DAY)

    left = [run_id for (run_id,) in await wire.node.database.read(fetch("SELECT run_id FROM runs"))]
    assert len(left) == 2 and damaged.run_id in left


async def test_the_tasks_of_a_run_that_cannot_be_loaded_do_not_keep_the_head_of_a_queue(wire):
    bad = await wire.begin(*(commands.activity(wire, str(n)) for n in range(queues.HEAD + 1)))
    good = await wire.begin(commands.activity(wire))
    await harm(bad, "runs")

    assert (await wire.poll_activity()).workflow_execution.workflow_id == good.id


async def test_a_schedule_rests_between_steps_that_its_damaged_run_fails(site, wire, caplog):
    def failures():
        return caplog.messages.count("schedule_failed")

    every = timedelta(seconds=1)
    schedule = await site.client.schedules.create("job", id="a", queue="q", every=every)

    async def running():
        return (await schedule.describe()).running

    await harm(wire.run(*await eventually(running)), "runs")
    await eventually(failures)
    began_at = time.monotonic()
    await asyncio.sleep(0.3)

    assert failures() < 6 + 3 * (time.monotonic() - began_at)
