"""Counts over time: shared by all processes, bounded, and free while nothing happens."""

from datetime import timedelta

from perdure.api.errors import Unavailable
from perdure.core import marks
from perdure.core.marks import Mark
from perdure.core.time import DAY, SECOND
from perdure.engine import Engine
from perdure.operator.routes import read_series
from tests.engine.conftest import EngineWire
from tests.workflows.commands import activity, complete, fail

START = {"workflow_id": "a", "workflow_type": "Order", "task_queue": "q"}


async def counts(wire):
    found = (await wire.node.tallies.by_queue(1))[wire.queue]
    return {mark: tally.times for mark, tally in found.items()}


async def test_every_process_adds_to_the_same_counts(stored_watch, database):
    wire = stored_watch
    other = EngineWire(await Engine.open(database), wire.queue)
    await other.start()
    await other.engine.close()
    await wire.step(activity(wire, retry_policy={"maximum_attempts": 1}))
    await wire.fail_activity(await wire.poll_activity())
    await wire.fail_task(await wire.poll())
    await wire.step(fail())
    assert await counts(wire) == {
        Mark.RUN_STARTED: 1,
        Mark.WORKFLOW_TASK_ADDED: 3,
        Mark.WORKFLOW_TASK_DISPATCHED: 3,
        Mark.WORKFLOW_TASK_FAILED: 1,
        Mark.ACTIVITY_TASK_ADDED: 1,
        Mark.ACTIVITY_TASK_DISPATCHED: 1,
        Mark.ACTIVITY_TASK_FAILED: 1,
        Mark.RUN_FAILED: 1,
    }
    wire.node.clock.advance(60 * SECOND)
    assert await counts(wire) == {}


async def test_series_have_waits_and_sampled_ages(stored_watch):
    wire = stored_watch
    await wire.start()
    wire.node.clock.advance(200 * SECOND)
    await wire.node.tallies.sample()
    wire.node.clock.advance(100 * SECOND)
    await wire.step(complete())
    hour = await wire.site.remote(read_series, "hour")
    assert (len(hour.points), hour.step_seconds) == (60, 60)
    started, sampled, taken = (p for p in hour.points if p.runs_started or p.max_backlog_age_ms)
    assert (started.runs_started, started.tasks_added, started.tasks_dispatched) == (1, 1, 0)
    assert 200_000 <= sampled.max_backlog_age_ms < 260_000
    assert sampled.mean_schedule_to_start_ms is None
    assert 300_000 <= taken.mean_schedule_to_start_ms < 360_000
    day = await wire.site.remote(read_series, "day", wire.queue)
    assert sum(point.runs_completed for point in day.points) == 1
    elsewhere = await wire.site.remote(read_series, "day", "another")
    assert not any(point.tasks_added for point in elsewhere.points)


async def test_a_step_that_does_not_commit_is_not_counted(watch):
    async def refuse(write, plan):
        raise Unavailable("the disk is full")

    watch.intercept_writes(refuse)
    assert (await watch.site.http.post("/api/workflows", json=START)).status_code == 503
    watch.restore_writes()
    assert await watch.node.tallies.by_queue(1) == {}
    assert (await watch.site.http.post("/api/workflows", json=START)).is_success
    assert (await watch.node.tallies.by_queue(1))["q"].of(*marks.ADDED).times == 1


async def test_a_task_that_moves_and_a_query_are_not_added(watch):
    run = await watch.start()
    sticky = {"worker_task_queue": {"name": "mine"}, "schedule_to_start_timeout": timedelta(days=1)}
    await watch.step(sticky_attributes=sticky)
    await run.signal()
    await watch.call("ResetStickyTaskQueue", execution=run.execution)
    await watch.step()
    await watch.site.http.post(
        f"/api/workflows/{run.id}/query/state", json={"wait_timeout_seconds": 0.05}
    )
    assert (await counts(watch))[Mark.WORKFLOW_TASK_ADDED] == 2


async def test_old_rows_go_and_idleness_writes_nothing(stored_watch, monkeypatch):
    wire, tallies = stored_watch, stored_watch.node.tallies
    await wire.begin(complete())
    await tallies.flush()
    wire.node.clock.advance(2 * DAY)
    since = wire.node.clock.now() - 900 * SECOND
    await wire.begin(complete())
    await tallies.flush()
    [(oldest,)] = await wire.rows("SELECT min(at) FROM tallies")
    assert oldest >= since

    written, write = [], wire.node.database.write
    monkeypatch.setattr(
        wire.node.database, "write", lambda plan: written.append(plan.__name__) or write(plan)
    )
    await tallies.sample()
    await tallies.flush()
    assert not {"add", "trim"} & set(written)
