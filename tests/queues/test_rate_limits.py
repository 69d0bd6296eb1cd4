"""Limits on how fast a queue's activities start. A slow machine can only make them start later."""

import asyncio
from collections import Counter

import pytest
from temporalio.api.enums.v1 import RateLimitSource

from perdure.api.errors import InvalidArgument
from perdure.core.time import SECOND
from perdure.store.budgets import BEHIND
from tests.queues.fleet import Build, configure, describe_queue
from tests.workflows import commands

RARELY = 0.001


def limit(rate):
    return {"rate_limit": {"requests_per_second": rate}}


def at_most(rate):
    return {"task_queue_metadata": {"max_tasks_per_second": {"value": rate}}}


async def schedule(wire, count, **fields):
    await wire.begin(*(commands.activity(wire, str(n), **fields) for n in range(count)))


async def test_limit_holds_across_processes(wire, open_wire):
    await configure(wire, update_queue_rate_limit=limit(50))
    await schedule(wire, 40)
    wires = [wire, await open_wire()]
    began = wire.node.clock.now()

    tasks = await asyncio.gather(*(wires[n % 2].poll_activity() for n in range(40)))

    starts = sorted(task.started_time.ToNanoseconds() for task in tasks)
    assert all(at >= began + n * SECOND // 50 - BEHIND for n, at in enumerate(starts))


async def test_limit_of_zero_holds_eager_activities_too_until_it_is_lifted(wire, open_wire):
    await configure(wire, update_queue_rate_limit=limit(0))
    await wire.start()

    reply = await wire.respond(
        await wire.poll(), commands.activity(wire, request_eager_execution=True)
    )

    assert not reply.activity_tasks
    assert not await Build(wire).ask("activity")
    waiting = asyncio.create_task(wire.poll_activity())
    await configure(await open_wire(), update_queue_rate_limit={"reason": "the partner is back"})
    await waiting
    config = (await describe_queue(wire)).config
    assert config.queue_rate_limit.metadata.reason == "the partner is back"


async def test_raised_limit_need_not_wait_out_the_old_one(wire):
    await configure(wire, update_queue_rate_limit=limit(RARELY))
    await schedule(wire, 2)
    await wire.poll_activity()
    assert not await Build(wire).ask("activity")

    await configure(wire, update_queue_rate_limit=limit(100))

    await wire.poll_activity()


async def test_task_that_is_gone_costs_nothing(wire):
    await configure(wire, update_queue_rate_limit=limit(RARELY))
    await Build(wire).ask("activity")
    await (await wire.begin(commands.activity(wire, "gone"))).terminate()
    await wire.begin(commands.activity(wire, "there"))

    assert (await wire.poll_activity()).activity_id == "there"


async def test_lowest_limit_of_the_present_workers_holds(wire):
    await schedule(wire, 4)
    await wire.poll_activity(worker_instance_key="slow", **at_most(RARELY))

    assert not await Build(wire).ask("activity", **at_most(200))
    effective = (await describe_queue(wire)).effective_rate_limit
    assert effective.rate_limit_source == RateLimitSource.RATE_LIMIT_SOURCE_WORKER
    await wire.call("ShutdownWorker", worker_instance_key="slow")
    assert (await describe_queue(wire)).effective_rate_limit.requests_per_second == 200
    await Build(wire).stop()
    assert not (await describe_queue(wire)).HasField("effective_rate_limit")
    await wire.poll_activity(**at_most(100_000))
    assert not (await describe_queue(wire)).HasField("effective_rate_limit")


async def test_operators_limit_outranks_the_workers(wire):
    await configure(wire, update_queue_rate_limit=limit(100))
    await schedule(wire, 2)

    for _ in range(2):
        await wire.poll_activity(**at_most(RARELY))


async def test_key_at_its_limit_does_not_hold_up_the_others(wire):
    await configure(
        wire,
        update_fairness_key_rate_limit_default=limit(0.1),
        set_fairness_weight_overrides={"fast": 1000, "slow": 0.01},
    )
    await schedule(wire, 5, priority={"fairness_key": "slow", "priority_key": 1})
    await schedule(wire, 5, priority={"fairness_key": "fast"})

    tasks = await asyncio.gather(*(wire.poll_activity() for _ in range(6)))

    assert Counter(task.priority.fairness_key for task in tasks) == {"slow": 1, "fast": 5}
    assert not await Build(wire).ask("activity")


async def test_bad_limits_are_refused(wire):
    for rate in (-1, float("nan")):
        with pytest.raises(InvalidArgument, match="requests_per_second"):
            await configure(wire, update_queue_rate_limit=limit(rate))
        with pytest.raises(InvalidArgument, match="max_tasks_per_second"):
            await wire.poll_activity(**at_most(rate))
    with pytest.raises(InvalidArgument, match="activities"):
        await configure(wire, "WORKFLOW", update_queue_rate_limit=limit(1))
    with pytest.raises(InvalidArgument, match="weight"):
        await configure(
            wire, update_queue_rate_limit=limit(1), set_fairness_weight_overrides={"a": 0}
        )

    assert not (await describe_queue(wire)).HasField("effective_rate_limit")
