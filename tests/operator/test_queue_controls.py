"""The six states of a queue, and the controls, as operators and their tools meet them."""

import asyncio
import json
from datetime import timedelta

import durable_workflow
import pytest
from temporalio import activity as temporal_activity
from temporalio.client import Client as TemporalClient
from temporalio.runtime import Runtime, TelemetryConfig
from temporalio.worker import Worker as TemporalWorker

import perdure
from perdure import cli
from perdure.api.errors import InvalidArgument, NotFound
from perdure.core.records import Queue, QueueKind
from perdure.engine import permits
from perdure.operator import queue_controls as controls
from perdure.operator import routes
from perdure.operator.routes import describe_task_queue
from perdure.sdk import presence
from perdure.store import meters
from tests.engine.conftest import EngineWire
from tests.harness import eventually
from tests.queues.fleet import Build, configure, two_builds
from tests.workflows.commands import activity

QUEUE = "objednávky/eu 1"


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(controls, "SETTLE_S", 0)
    monkeypatch.setattr(presence, "FIRST_REPORT_S", 0)


@pytest.fixture
def wire(memory_site):
    return EngineWire(memory_site.engine, QUEUE)


async def reaches(site, status):
    async def look():
        found = await site.local(describe_task_queue, QUEUE)
        return found.admission.activity_tasks.status == status and found

    return await eventually(look)


async def test_an_embedded_worker_is_saturated_and_then_throttled(memory_site, wire):
    site, go = memory_site, asyncio.Event()

    @perdure.activity(name="Charge")
    async def charge() -> None:
        await go.wait()

    async with perdure.Worker(site.client, QUEUE, [charge], max_activities=2, build_id="7"):
        await wire.begin(*(activity(wire, name) for name in "abc"))
        found = await reaches(site, "saturated")
        state = found.admission.activity_tasks
        assert (state.configured_slot_count, state.available_slot_count) == (2, 0)
        assert (found.status, state.leased_count, state.ready_count) == ("saturated", 2, 1)
        [worker] = [each for each in found.pollers if each.build_id == "7"]
        assert (worker.max_concurrent_activity_tasks, worker.task_kinds) == (2, ["activity"])

        found = await site.remote(routes.limit_task_queue, QUEUE, max_active_leases=2)
        state = found.admission.activity_tasks
        assert (found.status, state.server_max_active_leases_per_queue) == ("throttled", 2)
        assert state.server_active_lease_count == 2 and state.server_lock_required
        assert state.server_remaining_active_lease_capacity == 0
        go.set()
        state = (await reaches(site, "accepting")).admission.activity_tasks
        assert state.server_remaining_active_lease_capacity > 0


async def test_a_temporal_worker_reports_its_slots(memory_site):
    @temporal_activity.defn
    async def charge() -> None: ...

    async def admission():
        found = (await memory_site.local(describe_task_queue, QUEUE)).admission
        return found.activity_tasks.configured_slot_count and found

    runtime = Runtime(telemetry=TelemetryConfig(), worker_heartbeat_interval=timedelta(seconds=1))
    client = await TemporalClient.connect(memory_site.address, runtime=runtime)
    async with TemporalWorker(
        client, task_queue=QUEUE, activities=[charge], max_concurrent_activities=7
    ):
        found = await eventually(admission)
    assert found.activity_tasks.configured_slot_count == 7
    assert (found.activity_tasks.status, found.workflow_tasks.status) == ("accepting", "no_slots")


async def test_a_limit_per_second_throttles(memory_site, wire):
    await Build(wire).join()
    await configure(wire, update_queue_rate_limit={"rate_limit": {"requests_per_second": 0}})
    await wire.begin(activity(wire))
    found = await memory_site.local(describe_task_queue, QUEUE)
    assert (found.status, found.admission.activity_tasks.max_tasks_per_second) == ("throttled", 0)


async def test_a_capped_queue_is_unavailable_while_its_lock_is_held(
    open_site, database, monkeypatch
):
    site, other = await open_site(database), await open_site(database)
    await site.local(routes.limit_task_queue, QUEUE, 2)
    with monkeypatch.context() as patch:
        patch.setattr(permits, "LOCK_PATIENCE_S", 0.05)
        node = other.engine.node
        row = Queue((await node.namespaces.named("default")).id, QueueKind.ACTIVITY, QUEUE)
        await node.database.write(meters.lock([row]))
        async with node.database.transaction() as run:
            await run(meters.lock([row]))
            found = await site.local(describe_task_queue, QUEUE)
    assert found.status == "unavailable"
    assert not found.admission.activity_tasks.server_lock_supported
    await reaches(site, "no_active_workers")


async def test_the_durable_workflow_client_steers_builds(memory_site, wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    await old.step()
    await memory_site.local(routes.limit_namespace, 5, 100)
    async with durable_workflow.Client(f"http://{memory_site.address}") as client:
        [listed] = (await client.list_task_queues()).task_queues
        state = listed.admission.activity_tasks
        assert (listed.name, state.status) == (QUEUE, "accepting")
        assert state.server_remaining_namespace_active_lease_capacity == 5
        assert state.server_max_dispatches_per_minute_per_namespace == 100

        assert (await client.promote_task_queue_build_id(QUEUE, "2")).new_start_selected
        drained = await client.drain_task_queue_build_id(QUEUE, "1")
        assert drained.drain_intent == "draining"
        assert (await client.drain_task_queue_build_id(QUEUE, "1")).drained_at == drained.drained_at
        await run.signal()
        assert await old.ask() is None
        found = await client.describe_task_queue(QUEUE)
        assert found.raw["diagnostics"] == ["no_compatible_worker_for_task"]
        assert found.stats["workflow_tasks"]["compatibility_blocked_count"] == 1
        assert {p["build_id"]: p["status"] for p in found.pollers} == {
            "1": "draining",
            "2": "active",
        }
        first, second = (await client.list_task_queue_build_ids(QUEUE)).build_ids
        assert (first.rollout_status, first.draining_worker_count) == ("draining", 1)
        assert (second.rollout_status, second.active_worker_count) == ("active", 1)
        assert (first.new_start_selected, first.raw["has_blocked_tasks"]) == (False, True)

        waiting = asyncio.create_task(old.take())
        await asyncio.sleep(0)
        assert (await client.resume_task_queue_build_id(QUEUE, "1")).drained_at is None
        assert (await waiting).workflow_execution.workflow_id == run.id
        [lease] = (await client.describe_task_queue(QUEUE)).current_leases
        assert (lease["task_type"], lease["workflow_id"]) == ("workflow", run.id)
    await wire.start()
    await new.take()


async def test_bad_controls_change_nothing(memory_site):
    ask = memory_site.remote
    for arguments in [(), (-1,), ("many",), (1, 1, "query")]:
        with pytest.raises(InvalidArgument):
            await ask(routes.limit_task_queue, QUEUE, *arguments)
    with pytest.raises(InvalidArgument, match="name"):  # It would stand for the namespace.
        await memory_site.local(routes.pause_task_queue, "")
    with pytest.raises(InvalidArgument, match="threshold"):
        await ask(routes.set_breaker, QUEUE, "Charge", 0)
    with pytest.raises(NotFound, match="no breaker"):
        await ask(routes.remove_breaker, QUEUE, "Charge")
    assert not memory_site.engine.node.catalog.settings


async def test_the_command_line(memory_site, wire, capsys):
    def call(words):
        try:
            cli.app(["task-queue", *words, "--address", memory_site.address])
        except SystemExit as stop:
            return stop.code or 0
        return 0

    async def perdure_(*words):
        return await asyncio.to_thread(call, words), capsys.readouterr().out

    await wire.start()
    code, out = await perdure_("list")
    assert code == 1 and f"{QUEUE}  no_active_workers  1" in out
    await Build(wire).join("activity")
    await Build(wire).step(activity(wire))
    await wire.poll_activity()
    code, out = await perdure_("describe", QUEUE)
    assert code == 0 and "accepting" in out and "Charge" in out
    assert "1 of 3 at once" in (await perdure_("limit", QUEUE, "--leases", "3"))[1]
    assert "at once" not in (await perdure_("limit", QUEUE, "--leases", "unlimited"))[1]
    assert "0 of 9" in (await perdure_("limit", "--all-queues", "--per-minute", "9"))[1]
    assert "paused: audit" in (await perdure_("pause", QUEUE, "--reason", "audit"))[1]
    assert json.loads((await perdure_("resume", QUEUE, "--json"))[1])["status"] == "accepting"
    assert "closed" in (await perdure_("breaker", QUEUE, "Charge"))[1]
    assert "closed" not in (await perdure_("breaker", QUEUE, "Charge", "--remove"))[1]
    assert "draining" in (await perdure_("drain-build", QUEUE, ""))[1]
    assert (await perdure_("describe", QUEUE))[0] == 1
    await perdure_("resume-build", QUEUE, "")
    assert "active  yes" in (await perdure_("builds", QUEUE))[1]
