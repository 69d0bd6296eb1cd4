"""Each fact about a queue moves when its condition is made."""

import asyncio
from datetime import timedelta

import pytest

from perdure.core.routing import BUCKETS, bucket_of
from perdure.core.time import SECOND
from perdure.engine import Settings, census
from perdure.operator.routes import describe_task_queue, drain_build, list_task_queues
from tests.engine.conftest import EngineWire
from tests.harness import eventually
from tests.queues.fleet import Build, two_builds
from tests.workflows.commands import activity, timer
from tests.workflows.wire import NEVER

QUEUE = "objednávky/eu 1"


@pytest.fixture
def wire(site):
    return EngineWire(site.engine, QUEUE)


async def describe(site):
    return await site.remote(describe_task_queue, QUEUE)


async def whole(site):
    node = site.engine.node
    return (await census.take(node, (await node.namespaces.named("default")).id)).whole


def stop_deadlines(node):
    """As if no process were left to act on them."""

    async def never(*_, **__):
        await asyncio.Event().wait()

    node.deadlines._writer = type("Stuck", (), {"run": never})


async def test_tasks_are_counted_through_their_life(site, wire):
    run = await wire.start()
    await wire.start(workflow_start_delay=NEVER)
    site.engine.node.clock.advance(65 * SECOND)
    stats = (await describe(site)).stats
    assert (stats.approximate_backlog_count, stats.workflow_tasks.delayed_count) == (1, 1)
    assert stats.approximate_backlog_age.startswith("1m")
    assert (await whole(site)).workflow.starting.tasks == 1

    task = await wire.poll()
    found = await describe(site)
    assert (found.stats.approximate_backlog_count, found.stats.approximate_backlog_age) == (0, None)
    assert found.stats.workflow_tasks.leased_count == 1
    assert (await whole(site)).workflow.starting.tasks == 0

    slow = {"initial_interval": timedelta(minutes=30)}
    await wire.respond(task, *(activity(wire, n, retry_policy=slow) for n in "abc"), timer())
    await wire.fail_activity(await wire.poll_activity())
    held = await wire.poll_activity()
    found = await describe(site)
    tasks = found.stats.activity_tasks
    assert (tasks.ready_count, tasks.leased_count, tasks.delayed_count) == (1, 1, 1)
    assert (found.stats.tasks_added_last_minute, found.stats.tasks_dispatched_last_minute) == (3, 3)
    [lease] = found.current_leases
    assert (lease.workflow_id, lease.run_id) == (run.id, run.run_id)
    assert (lease.activity_id, lease.lease_owner) == (held.activity_id, "tester")
    [listed] = (await site.remote(list_task_queues)).task_queues
    assert (listed.name, listed.stats.activity_tasks) == (QUEUE, tasks)


async def test_a_sticky_task_counts_in_its_own_queue(site, wire):
    run = await wire.start()
    sticky = {"worker_task_queue": {"name": "mine"}, "schedule_to_start_timeout": NEVER}
    await wire.step(sticky_attributes=sticky)
    await run.signal()
    [listed] = (await site.local(list_task_queues)).task_queues
    assert (listed.name, listed.stats.workflow_tasks.ready_count) == (QUEUE, 1)


async def test_deadlines_that_nobody_acts_on_need_repair(site, wire):
    node = site.engine.node
    minute = timedelta(minutes=1)
    options = {"start_to_close_timeout": minute, "retry_policy": {"initial_interval": minute}}
    await wire.begin(*(activity(wire, name, **options) for name in "abc"))
    await wire.fail_activity(await wire.poll_activity())
    await wire.poll_activity()
    assert (await describe(site)).repair.candidates == 0
    stop_deadlines(node)
    node.clock.advance(80 * SECOND)
    found = await describe(site)
    repair = found.repair
    assert (repair.candidates, repair.expired_leases, repair.dispatch_overdue) == (2, 1, 1)
    assert found.stats.activity_tasks.expired_lease_count == 1
    assert repair.oldest_lease_expired_at == found.current_leases[0].lease_expires_at
    assert found.current_leases[0].is_expired and repair.oldest_dispatch_overdue_since
    assert 15_000 < repair.max_lease_expired_age_ms < 60_000
    assert 15_000 < repair.max_dispatch_overdue_age_ms < 60_000


async def test_dispatch_fails_while_wake_ups_are_down(open_site, postgres, unused_tcp_port):
    settings = Settings(redis_url=f"redis://127.0.0.1:{unused_tcp_port}")
    site = await open_site(postgres.create_database(), settings)
    wire, wakeups = EngineWire(site.engine, QUEUE), site.engine.node.wakeups

    async def is_down():
        return wakeups.down_for

    await eventually(is_down)
    await wire.start()
    repair = (await describe(site)).repair
    assert (repair.candidates, repair.dispatch_failed) == (1, 1)
    wakeups._links[0].lost_at_monotonic -= 20 * SECOND
    site.engine.node.clock.advance(20 * SECOND)
    repair = (await describe(site)).repair
    assert (repair.candidates, repair.dispatch_failed, repair.dispatch_overdue) == (1, 1, 1)
    assert repair.oldest_dispatch_failed_at and repair.max_dispatch_failed_age_ms >= 20_000
    await wire.poll()
    assert (await describe(site)).repair.candidates == 0


async def test_tasks_of_a_build_that_has_gone_are_blocked(site, wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    await old.step()
    await new.make_current()
    await run.signal()
    await wire.start()
    assert (await whole(site)).workflow.blocked.tasks == 0
    await old.stop()
    await wire.node.roster.dismiss(next(iter(wire.node.catalog.deployments))[0], "worker-1")
    found = await whole(site)
    assert (found.workflow.blocked.tasks, found.unserved) == (1, {"shop:1"})
    assert found.required == {"shop:1", "shop:2"}
    assert found.workflow.blocked.oldest_at == found.workflow.ready.oldest_at


async def test_pollers_go_stale(site, wire):
    await wire.start()
    assert (await describe(site)).status == "no_active_workers"
    await Build(wire).join("activity")
    assert (await describe(site)).status == "no_slots"
    await Build(wire).step()
    found = await describe(site)
    assert (found.status, found.stats.pollers.active_count) == ("accepting", 1)
    wire.node.clock.advance((found.stats.pollers.stale_after_seconds + 1) * SECOND)
    found = await describe(site)
    assert (found.stats.pollers.active_count, found.stats.pollers.stale_count) == (0, 1)
    assert (found.status, found.pollers[0].status) == ("no_active_workers", "stale")


async def test_a_large_census_is_shared_and_renewed(memory_site, monkeypatch):
    monkeypatch.setattr(census, "ALWAYS_FRESH", 0)
    monkeypatch.setattr(census, "SHARED_PER_TASK", SECOND)
    wire = EngineWire(memory_site.engine, QUEUE)

    async def backlog():
        return (await whole(memory_site)).workflow.ready.tasks

    async def is_renewed():
        return await backlog() == 2

    await wire.start()
    assert await backlog() == 1
    await wire.start()
    wire.node.clock.advance(60 * SECOND)
    assert await backlog() == 1
    await eventually(is_renewed)
    await wire.start()
    wire.node.clock.advance(200 * SECOND)
    assert await backlog() == 3


async def test_only_a_ramps_share_is_blocked_by_its_drain(memory_site):
    wire = EngineWire(memory_site.engine, QUEUE)
    _, new = await two_builds(wire)
    await new.ramp(50)
    runs = [await wire.start(workflow_id=f"order-{n}") for n in range(10)]
    await memory_site.local(drain_build, QUEUE, "2")
    ramped = sum(bucket_of(run.id) < BUCKETS // 2 for run in runs)
    assert 0 < (await whole(memory_site)).workflow.blocked.tasks == ramped < len(runs)
