"""Each field of `operator_metrics` moves when its condition is made."""

from datetime import timedelta

import durable_workflow
import pytest

from perdure.core.time import SECOND
from perdure.core.topology import Topology
from perdure.engine import Settings
from perdure.operator import routes, run_totals
from perdure.operator.routes import pause_task_queue
from tests.diagnose.conftest import QUEUE, Watch
from tests.harness import eventually
from tests.operator.test_queues import stop_deadlines
from tests.queues.fleet import Build, two_builds
from tests.workflows import commands
from tests.workflows.commands import activity, complete
from tests.workflows.wire import NEVER


def pick(facts, *names):
    return tuple(facts[name] for name in names)


async def test_backlog_and_starts(stored_watch):
    wire = stored_watch
    empty = await wire.metrics()
    for family in ("backlog", "starts", "tasks"):
        assert not any(empty[family].values())

    await wire.start()
    await wire.start(workflow_start_delay=NEVER)
    wire.node.clock.advance(30 * SECOND)
    await wire.start()
    found = await wire.metrics()
    backlog, starts, tasks = pick(found, "backlog", "starts", "tasks")
    assert pick(backlog, "runnable_tasks", "delayed_tasks", "leased_tasks") == (2, 1, 0)
    assert pick(starts, "pending_runs", "pending_commands", "ready_tasks") == (2, 2, 2)
    assert starts["oldest_pending_start_at"] == tasks["oldest_ready_due_at"] is not None
    assert 30_000 <= starts["max_pending_ms"] == tasks["max_ready_due_age_ms"] < 60_000

    wire.node.clock.advance(31 * SECOND)
    await wire.step(activity(wire))
    await wire.poll()
    found = await wire.metrics()
    backlog = found["backlog"]
    assert pick(backlog, "runnable_tasks", "leased_tasks") == (1, 1)
    assert pick(backlog, "tasks_added_last_minute", "tasks_dispatched_last_minute") == (2, 2)
    assert not any(found["starts"].values())


async def test_expired_leases_and_overdue_dispatches(watch):
    minute = timedelta(minutes=1)
    options = {"start_to_close_timeout": minute, "retry_policy": {"initial_interval": minute}}
    await watch.begin(*(activity(watch, name, **options) for name in "ab"))
    await watch.fail_activity(await watch.poll_activity())
    await watch.poll_activity()
    assert (await watch.metrics())["backlog"]["tasks_failed_last_minute"] == 1
    assert await watch.amiss() == {}
    stop_deadlines(watch.node)
    watch.node.clock.advance(80 * SECOND)
    found = await watch.metrics()
    tasks = found["tasks"]
    assert (found["backlog"]["unhealthy_tasks"], tasks["dispatch_overdue"]) == (2, 1)
    assert tasks["oldest_dispatch_overdue_since"] and tasks["oldest_lease_expired_at"]
    assert 15_000 < tasks["max_dispatch_overdue_age_ms"] < 60_000
    assert 15_000 < tasks["max_lease_expired_age_ms"] < 60_000
    assert found["repair"]["total_candidates"] == 2
    assert await watch.amiss() == {"task_transport": "warning"}
    assert await watch.alerts() == {"retry_storm": "warning"}


async def test_runs_are_counted_by_status(stored_watch):
    wire = stored_watch
    for ending in (complete(), complete(), commands.fail(), commands.continue_as_new()):
        run = await wire.begin(ending)
    await run.current.terminate()
    await (await wire.start()).cancel()
    await wire.step(commands.confirm_cancel())
    late = await wire.start(workflow_run_timeout=timedelta(minutes=1))
    await wire.start()
    wire.node.clock.advance(61 * SECOND)
    await late.wait("WorkflowExecutionTimedOut")
    found = await wire.metrics()
    del found["runs"]["counted_at"]
    ones = "running", "failed", "cancelled", "terminated", "continued_as_new", "timed_out"
    assert found["runs"] == {"total": 8, "completed": 2, **dict.fromkeys(ones, 1)}
    assert found["history"]["events"] > 8 * 2 and found["history"]["max_event_count"] == 6


async def test_a_large_count_is_shared_and_then_renewed(watch, monkeypatch):
    monkeypatch.setattr(run_totals, "ALWAYS_FRESH", 0)
    monkeypatch.setattr(run_totals, "SHARED_PER_RUN", 100 * SECOND)

    async def total():
        return (await watch.metrics())["runs"]["total"]

    async def renewed():
        return await total() == 2

    await watch.start()
    assert await total() == 1
    await watch.start()
    assert await total() == 1
    watch.node.clock.advance(101 * SECOND)
    await eventually(renewed)
    await watch.start()
    watch.node.clock.advance(601 * SECOND)  # Too old to be given out while it is renewed.
    assert await total() == 3


async def test_a_build_without_workers_blocks_its_runs(stored_watch):
    wire = stored_watch
    old, new = await two_builds(wire)
    workers = (await wire.metrics())["workers"]
    counts = "active_workers", "active_worker_scopes", "active_workers_supporting_required"
    assert (workers["required_compatibility"], pick(workers, *counts)) == (["1"], (2, 1, 1))
    first, second = sorted(workers["fleet"], key=lambda scope: scope["worker_id"])
    assert first.pop("recorded_at")
    assert first == {
        "worker_id": "worker-1",
        "connection": "default",
        "queue": QUEUE,
        "supported": ["1"],
        "supports_required": True,
        "source": "database",
    }
    assert pick(second, "supported", "supports_required") == (["2"], False)
    assert await wire.amiss() == {}

    run = await wire.start()
    await old.step()
    await wire.site.remote(routes.drain_build, QUEUE, "1")
    assert pick((await wire.metrics())["workers"], *counts) == (2, 1, 0)
    health = await wire.health()
    assert (health["status"], health["categories"]["correctness"]["status"]) == ("warning",) * 2
    assert await wire.amiss() == {"worker_compatibility": "warning"}
    assert await wire.alerts() == {"compatible_worker_coverage": "error"}

    await new.make_current()
    assert await wire.amiss() == {}
    await run.signal()
    wire.node.clock.advance(20 * SECOND)
    found = await wire.metrics()
    assert found["workers"]["required_compatibility"] == ["1", "2"]
    assert found["backlog"]["oldest_compatibility_blocked_started_at"]
    assert 20_000 <= found["backlog"]["max_compatibility_blocked_age_ms"] < 60_000
    [alert] = (await wire.health())["coordination_alerts"]
    assert (alert["family"], alert["queue"]) == ("compatible_worker_coverage", QUEUE)
    evidence = pick(alert["evidence"], "diagnostic", "required_compatibility")
    assert evidence == ("no_compatible_worker_for_task", ["1"])

    await wire.site.remote(pause_task_queue, QUEUE)
    assert (await wire.amiss(), await wire.alerts()) == ({}, {"poller_pressure": "warning"})


@pytest.mark.parametrize(
    ("role", "wakes", "shape"), [("matching", True, "in_worker"), ("scheduler", False, "dedicated")]
)
async def test_any_node_answers_and_tells_its_own_matching_role(open_site, role, wakes, shape):
    watch = Watch(await open_site(":memory:", Settings(topology=Topology.of_server([role]))))
    assert (await watch.metrics())["matching_role"] == {
        "queue_wake_enabled": wakes,
        "shape": shape,
        "task_dispatch_mode": "poll",
        "partition_primitives": ["connection", "queue", "compatibility", "namespace"],
        "backpressure_model": "lease_ownership",
    }
    assert (await watch.health())["status"] == "ok"
    assert (await watch.scrape()).value("perdure_health_status") == 0


async def test_the_durable_workflow_client(watch):
    await Build(watch, "7").join()
    async with durable_workflow.Client(f"http://{watch.site.address}") as client:
        assert (await client.health())["status"] == "serving"
        assert (await client.get_cluster_info())["topology"]["current_shape"] == "embedded"

        listed = await client.list_workers(task_queue=QUEUE, status="active")
        [worker] = listed.workers
        assert (listed.namespace, listed.stale_after_seconds) == ("default", 90)
        assert (worker.worker_id, worker.task_queue, worker.build_id) == ("worker-7", QUEUE, "7")
        assert (await client.list_workers(task_queue="another")).workers == []
        watch.node.clock.advance(91 * SECOND)
        assert (await client.list_workers(status="active")).workers == []
        assert (await client.describe_worker("worker-7")).status == "stale"
        assert (await watch.metrics())["workers"]["stale_workers"] == 1
        await client.deregister_worker("worker-7")
        assert (await client.list_workers()).workers == []
        await watch.get("/api/workers/worker-7", 404)

        made = await client.create_namespace("eu/shop", description="Orders", retention_days=3)
        assert (made.name, made.description, made.retention_days) == ("eu/shop", "Orders", 3)
        await client.update_namespace("eu/shop", retention_days=0)
        found = await client.describe_namespace("eu/shop")
        assert (found.description, found.retention_days) == ("Orders", None)
        assert len((await client.list_namespaces()).namespaces) == 2
        assert (await client.delete_namespace("eu/shop")).status == "deleted"
        assert [each.name for each in (await client.list_namespaces()).namespaces] == ["default"]
