"""What is known of queues and workers, from any process."""

import pytest
from temporalio.api.enums.v1 import TaskQueueType

from perdure.api.errors import InvalidArgument, NotFound
from perdure.core.time import SECOND
from perdure.engine.roster import LISTED_FOR
from tests.harness import eventually
from tests.queues.fleet import Build, describe_queue, two_builds
from tests.workflows import commands


def heartbeat(key, **fields):
    return {"worker_instance_key": key, "status": "WORKER_STATUS_RUNNING", **fields}


async def listed(wire, **fields):
    return [info.worker_instance_key for info in (await wire.call("ListWorkers", **fields)).workers]


async def test_pollers_are_seen_from_another_process_until_they_stop_or_expire(wire, open_wire):
    other = await open_wire()
    stopping, silent = Build(wire, "1"), Build(wire)
    await stopping.ask("activity", identity="stopping")
    await silent.ask("activity", identity="silent")

    async def pollers():
        return (await describe_queue(other)).pollers

    async def both_are_seen():
        return len(await pollers()) == 2

    await eventually(both_are_seen)
    builds = {poller.identity: poller.deployment_options.build_id for poller in await pollers()}
    assert builds == {"stopping": "1", "silent": ""}
    assert not (await describe_queue(other, "WORKFLOW")).pollers
    await stopping.stop()
    assert [poller.identity for poller in await pollers()] == ["silent"]
    other.node.clock.advance(LISTED_FOR + SECOND)
    assert not await pollers()


async def test_polls_are_not_written_one_by_one(wire):
    writes = []

    async def count(write, plan):
        writes.append(plan)
        return await write(plan)

    wire.intercept_writes(count)
    for _ in range(200):
        await Build(wire).join()

    assert len(writes) < 10


async def test_backlog_is_counted_by_priority_and_rates_are_measured(wire):
    await wire.begin(
        *(commands.activity(wire, f"a{n}") for n in range(6)),
        *(commands.activity(wire, f"b{n}", priority={"priority_key": 5}) for n in range(2)),
    )
    for _ in range(2):
        await wire.poll_activity()

    reply = await describe_queue(wire)

    assert reply.stats.approximate_backlog_count == 6
    by_priority = reply.stats_by_priority_key
    assert {key: by_priority[key].approximate_backlog_count for key in by_priority} == {3: 4, 5: 2}
    assert 2 / 30 <= reply.stats.tasks_dispatch_rate <= 2 / 24
    assert 8 / 30 <= reply.stats.tasks_add_rate <= 8 / 24
    wire.node.clock.advance(60 * SECOND)
    stats = (await describe_queue(wire)).stats
    assert (stats.tasks_add_rate, stats.tasks_dispatch_rate) == (0, 0)
    assert stats.approximate_backlog_age.seconds >= 60


async def test_backlog_of_a_version_without_workers_is_shown(wire):
    old, new = await two_builds(wire)
    await wire.start(versioning_override=new.override)
    await new.stop()

    reply = await describe_queue(
        wire, api_mode="DESCRIBE_TASK_QUEUE_MODE_ENHANCED", report_pollers=True
    )

    seen = {
        version: info.types_info[TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW]
        for version, info in reply.versions_info.items()
    }
    assert {v: (len(i.pollers), i.stats.approximate_backlog_count) for v, i in seen.items()} == {
        "": (0, 0),
        f"shop:{old.id}": (1, 0),
        f"shop:{new.id}": (0, 1),
    }


async def test_workers_are_listed_filtered_and_counted_from_another_process(wire, open_wire):
    other = await open_wire()
    await wire.call(
        "RecordWorkerHeartbeat",
        worker_heartbeat=[
            heartbeat("a", task_queue="orders", start_time={"seconds": 100}),
            heartbeat("b", task_queue="orders", start_time={"seconds": 200}),
            heartbeat("c", task_queue="o'brien", sdk_name="go"),
        ],
    )

    first = await other.call("ListWorkers", page_size=2)
    assert [info.worker_heartbeat.worker_instance_key for info in first.workers_info] == ["a", "b"]
    assert await listed(other, next_page_token=first.next_page_token) == ["c"]
    assert await listed(other, query='TaskQueue = "o\'brien"') == ["c"]
    assert await listed(other, query="StartTime > '1970-01-01T00:02:00Z'") == ["b"]
    query = "WorkerStatus = 'Running' and TaskQueue starts_with 'ord'"
    assert (await other.call("CountWorkers", query=query)).count == 2
    described = await other.call("DescribeWorker", worker_instance_key="c")
    assert described.worker_info.worker_heartbeat.sdk_name == "go"
    with pytest.raises(InvalidArgument, match="Colour"):
        await listed(other, query="Colour = 'red'")


async def test_worker_leaves_the_list_when_it_has_shut_down_or_gone_silent(wire):
    await wire.call("RecordWorkerHeartbeat", worker_heartbeat=[heartbeat("a"), heartbeat("b")])

    leaving = heartbeat("a", status="WORKER_STATUS_SHUTTING_DOWN")
    await wire.call("ShutdownWorker", worker_instance_key="a", worker_heartbeat=leaving)
    assert await listed(wire, query="WorkerStatus = 'ShuttingDown'") == ["a"]
    assert await listed(wire, query="WorkerStatus = 'shutting down'") == ["a"]
    gone = heartbeat("a", status="WORKER_STATUS_SHUTDOWN")
    await wire.call("RecordWorkerHeartbeat", worker_heartbeat=[gone])
    assert await listed(wire) == ["b"]
    wire.node.clock.advance(LISTED_FOR + SECOND)

    assert await listed(wire) == []
    with pytest.raises(NotFound):
        await wire.call("DescribeWorker", worker_instance_key="b")
