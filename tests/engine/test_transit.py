"""A stopping worker's empty replies wait for its last tasks to arrive, and for nothing else."""

import asyncio

import pytest

from perdure.engine import transit
from tests.harness import eventually
from tests.workflows import commands
from tests.workflows.wire import NEVER

LEAVER = {"worker_instance_key": "leaver"}


@pytest.fixture
async def stop(wire, monkeypatch):
    """Stops the worker, and returns a poll that it had open."""
    for span in ("HEAD_START_S", "ARRIVED_AFTER_S"):
        monkeypatch.setattr(transit, span, NEVER.total_seconds())
    fields = {"task_queue": {"name": wire.other_queue().queue}, **LEAVER}
    poll = asyncio.create_task(wire.call("PollActivityTaskQueue", NEVER, **fields))
    await eventually(lambda: wire.node.roster.sightings)

    async def stop():
        await wire.call("ShutdownWorker", **LEAVER)
        return poll

    yield stop
    poll.cancel()


async def is_held_back(poll):
    done, _ = await asyncio.wait([poll], timeout=0.2)
    return not done


async def test_a_worker_that_has_answered_its_tasks_stops_at_once(wire, stop):
    await wire.start()
    await wire.respond(await wire.poll(**LEAVER), commands.activity(wire))
    await wire.complete_activity(await wire.poll_activity(**LEAVER))
    await wire.poll(worker_instance_key="another")

    assert not (await asyncio.wait_for(await stop(), 30)).task_token


async def test_an_unanswered_task_holds_the_empty_replies_back(wire, stop):
    await wire.start()
    await wire.poll(**LEAVER)

    assert await is_held_back(await stop())


async def test_so_does_a_query(wire, stop):
    query = asyncio.create_task((await wire.begin()).query())
    assert (await wire.poll(**LEAVER)).HasField("query")

    assert await is_held_back(await stop())
    query.cancel()


async def test_so_does_a_task_that_another_node_may_have_sent(stop, open_wire):
    await (await open_wire()).node.members.announce()

    assert await is_held_back(await stop())


async def test_a_task_is_forgotten_once_it_has_had_time_to_arrive(wire, monkeypatch):
    monkeypatch.setattr(transit, "ARRIVED_AFTER_S", 0)
    for _ in range(3):
        await wire.start()
        await wire.poll(**LEAVER)
        await asyncio.sleep(0.002)

    assert len(wire.node.transit._sent["leaver"]) == 1
    wire.node.transit.forget_idle()
    assert not wire.node.transit._sent
