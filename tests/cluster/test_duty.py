"""Scheduler duty: its fence at the worst moments, and how it moves between real processes."""

import os
import signal
import socket
import subprocess
import time
from datetime import datetime, timedelta
from functools import partial
from itertools import pairwise

import pytest
from temporalio.api.workflowservice import v1 as messages

from perdure.api.errors import Unavailable
from perdure.core import endings
from perdure.core.time import DAY, SECOND
from perdure.core.topology import Topology
from perdure.engine import duty, retention
from perdure.store import duties
from tests.harness import eventually
from tests.schedules.conftest import definition
from tests.workflows.commands import complete, timer
from tests.workflows.wire import names

EVERY_SECOND = {"interval": [{"interval": timedelta(seconds=1)}]}


async def create(wire, spec=EVERY_SECOND, **policies):
    schedule = definition(wire.queue, spec, "ALLOW_ALL", **policies)
    await wire.call("CreateSchedule", schedule_id="s", schedule=schedule)


async def info(wire):
    return (await wire.call("DescribeSchedule", schedule_id="s")).info


async def fires_again(wire):
    before = (await info(wire)).action_count

    async def has_fired():
        return (await info(wire)).action_count > before

    await eventually(has_fired)


def lose_duty_before_the_next_write(wire):
    """As if the process were paused between deciding and writing."""

    def take_over():
        lease = yield from duties.load()
        yield from duties.replace(lease, lease._replace(term=lease.term + 1))

    async def interceptor(write, plan):
        await write(take_over())
        return await write(plan)

    wire.intercept_writes(interceptor)


async def test_old_holder_cannot_write_a_workflow_but_others_in_its_batch_can(
    open_engine, database
):
    wire = await open_engine(database)
    doomed, other = await wire.begin(), await wire.begin()
    fence = await wire.node.duty.hold()
    namespace = await wire.node.namespaces.named("default")
    request = messages.TerminateWorkflowExecutionRequest()
    lose_duty_before_the_next_write(wire)

    def terminate(workflow):
        endings.terminate_asked(workflow, request)

    fenced = wire.node.writer.run_fenced(fence, namespace, doomed.id, terminate)
    await wire.node.writer.run(namespace, other.id, terminate)

    with pytest.raises(Unavailable, match="duty has moved"):
        await fenced
    assert (await doomed.status(), await other.status()) == ("RUNNING", "TERMINATED")


async def test_old_holder_cannot_write_a_schedule(open_engine, database):
    wire = await open_engine(database)
    await create(wire, {})
    fence = await wire.node.duty.hold()
    lose_duty_before_the_next_write(wire)

    with pytest.raises(Unavailable, match="duty has moved"):
        await wire.node.scheduler.writer.write((1, "s"), lambda _: None, fence)
    assert await wire.node.scheduler.writer.read((1, "s"))


@pytest.mark.parametrize("holder", ["killed", "alive", "elsewhere"])
async def test_a_new_process_waits_for_the_lease_unless_its_holder_is_known_dead(
    open_engine, database, holder
):
    killed = subprocess.Popen(["sleep", "60"])
    killed.kill()
    killed.wait()
    host = "another-machine" if holder == "elsewhere" else socket.gethostname()
    pid = os.getppid() if holder == "alive" else killed.pid
    api = await open_engine(database, topology=Topology.of_server(["server_http_node"]))
    lease = duties.Lease(7, api.node.clock.now() + 2 * duty.LEASE - SECOND, host, pid)
    assert await api.node.database.write(duties.replace(duties.VACANT, lease))

    node = (await open_engine(database)).node

    assert bool(await node.duty.hold()) == (holder == "killed")


async def test_a_holder_that_closes_leaves_the_duty_vacant(open_engine, database):
    first = await open_engine(database)
    assert await first.node.duty.hold()
    api = await open_engine(database, topology=Topology.of_server(["server_http_node"]))

    await first.engine.close()

    assert await api.node.duty.holder() == (duties.VACANT, False)


@pytest.fixture
async def retaining(open_engine, tmp_path, monkeypatch):
    """An engine on SQLite that has taken the duty, and whose retention works only when told to."""
    monkeypatch.setattr(duty, "LOOK_S", 0.01)
    monkeypatch.setattr(retention, "REST_S", 3600)
    wire = await open_engine(tmp_path / "perdure.db")
    hour = {"workflow_execution_retention_ttl": timedelta(hours=1)}
    await wire.call("UpdateNamespace", config=hour)
    await eventually(partial(lasts_past, wire.node, 0))
    return wire


async def lasts_past(node, instant):
    lease, is_ours = await node.duty.holder()
    return is_ours and lease.expires_at > instant


async def test_on_sqlite_the_duty_is_kept_through_retentions_rests(retaining):
    node = retaining.node
    await retaining.begin(complete())
    assert await node.retention.purge_once(node.clock.now() + DAY)

    node.clock.advance(duty.LEASE)

    await eventually(partial(lasts_past, node, node.clock.now()))


async def test_on_sqlite_retention_with_nothing_to_do_leaves_the_duty_alone(retaining):
    node = retaining.node
    before = await node.duty.holder()
    node.clock.advance(DAY)

    await node.retention.purge_once(node.clock.now())

    assert await node.duty.holder() == before


async def test_duty_leaves_a_paused_holder_and_each_time_fires_once(start_nodes):
    nodes = await start_nodes("", "")

    async def holders():
        return [node for node in nodes if await node.holds_duty()]

    [old] = await eventually(holders)
    [new] = set(nodes) - {old}
    await create(new)
    await fires_again(new)

    old.server.process.send_signal(signal.SIGSTOP)
    paused_at = time.monotonic()
    await eventually(new.holds_duty)
    assert time.monotonic() - paused_at < 15  # About 7 s, with room for a busy machine.
    await fires_again(new)
    old.server.process.send_signal(signal.SIGCONT)

    await eventually(lambda: "scheduler_duty_lost" in old.server.log)
    await fires_again(new)
    assert await holders() == [new]
    await new.call("PatchSchedule", schedule_id="s", patch={"pause": "counting"})
    runs = (await new.call("ListWorkflowExecutions")).executions
    times = sorted(datetime.fromisoformat(run.execution.workflow_id[4:]) for run in runs)
    assert {later - earlier for earlier, later in pairwise(times)} == {timedelta(seconds=1)}


async def test_without_a_scheduler_ticks_are_missed_and_timers_go_on(open_engine, url):
    api = await open_engine(url, topology=Topology.of_server(["server_http_node"]))
    await create(api, catchup_window=timedelta(seconds=10))
    await api.begin(timer(timedelta(seconds=30)))

    api.node.clock.advance(60 * SECOND)

    assert "TimerFired" in names((await api.poll()).history.events)
    assert (await info(api)).action_count == 0
    scheduler = await open_engine(url, topology=Topology.of_server(["scheduler_node"]))
    await eventually(scheduler.node.duty.hold)
    scheduler.node.clock.advance(60 * SECOND)

    async def missed():
        return (await info(api)).missed_catchup_window >= 45

    await eventually(missed)
