"""A poll that is known to be gone takes no task, so nobody waits out a timeout for it."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.service import RPCError

from tests.faults import scaled
from tests.faults.processes import serving, worker, write_lock
from tests.harness import eventually
from tests.harness.proxy import Proxy
from tests.workflows import commands
from tests.workflows.wire import TASK, Wire

LANES = 4


@workflow.defn
class Lanes:
    """A few activities at a time, so that tasks keep appearing while polls are open."""

    @workflow.run
    async def run(self, count: int):
        async def lane(first):
            for number in range(first, count, LANES):
                await workflow.execute_activity(
                    "work", number, start_to_close_timeout=timedelta(minutes=10)
                )

        await asyncio.gather(*map(lane, range(LANES)))


@pytest.mark.perdure_only
@pytest.mark.parametrize("eager", [False, True], ids=["polled", "eager"])
async def test_restarting_a_worker_five_times_costs_no_attempt(client, queue, eager):
    count, executions = scaled(100), []

    @activity.defn
    async def work(number: int):
        executions.append((number, activity.info().attempt))
        await asyncio.sleep(0.02)

    def new_worker():
        return worker(client, queue, [Lanes], [work], disable_eager_activity_execution=not eager)

    # A stopping SDK drops a workflow task that is already on its way, so only a timeout frees it.
    run = await client.start_workflow(
        Lanes.run, count, id=queue, task_queue=queue, task_timeout=timedelta(seconds=2)
    )
    for restart in range(1, scaled(5) + 1):
        async with new_worker():
            await eventually(lambda goal=15 * restart: len(executions) >= goal)
    async with new_worker():
        await asyncio.wait_for(run.result(), scaled(30))

    assert sorted(executions) == [(number, 1) for number in range(count)]


async def test_a_task_still_being_committed_is_not_sent_to_a_worker_that_stops(tmp_path, queue):
    async with serving(tmp_path / "perdure.db") as server:
        wire, leaver = Wire(await server.connect(), queue), {"worker_instance_key": "leaver"}
        run = await wire.start()

        async with write_lock(server.database):
            poll = asyncio.create_task(
                wire.call("PollWorkflowTaskQueue", task_queue={"name": queue}, **leaver)
            )
            # Neither call has an effect that could be awaited while nothing can commit.
            await asyncio.sleep(0.3)
            shutdown = asyncio.create_task(wire.call("ShutdownWorker", **leaver))
            await asyncio.sleep(1)

        await shutdown
        assert not (await poll).task_token
        await wire.step(commands.complete())
        assert await run.status() == "COMPLETED"


@pytest.fixture(params=["cancelled", "disconnected"])
async def abandon(request, server, wire):
    """Opens a poll, and then gives it up in a way that the server can see."""
    async with Proxy(server.port) as proxy:
        leaver = Wire(await Client.connect(f"127.0.0.1:{proxy.port}"), wire.queue)

        async def sent_by(action):
            before = proxy.bytes_sent
            outcome = action()
            await eventually(lambda: proxy.bytes_sent > before)
            # The server reads a connection in order, so this is answered after it saw the rest.
            await leaver.call("DescribeNamespace")
            return outcome

        async def abandon(poll):
            task = await sent_by(lambda: asyncio.create_task(poll(leaver)))
            if request.param == "cancelled":
                await sent_by(task.cancel)
            else:
                proxy.drop_connections()
                with pytest.raises(RPCError):
                    await task
                await wire.call("DescribeNamespace")

        yield abandon


async def test_an_abandoned_poll_takes_no_workflow_task(wire, abandon):
    for _ in range(scaled(5)):
        await abandon(Wire.poll)
        run = await wire.start()

        task = await wire.step(commands.complete())

        assert task.attempt == 1
        assert (await run.names())[1:-1] == TASK


async def test_an_abandoned_poll_takes_no_activity_task(wire, abandon):
    for _ in range(scaled(5)):
        await wire.start()
        workflow_task = await wire.poll()
        await abandon(Wire.poll_activity)
        await wire.respond(workflow_task, commands.activity(wire))

        assert (await wire.poll_activity()).attempt == 1
