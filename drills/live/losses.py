"""Drills in which a process dies, or stands still."""

import asyncio
import signal
import time
from datetime import timedelta

from temporalio.api.enums.v1 import PendingActivityState

from drills.live.drill import Drill
from drills.live.leases import Lease, status_of, take_over
from drills.live.site import PATIENCE_S, SDKS, Node
from drills.orders import HAND_HEARTBEAT, Order
from tests.harness import eventually

# Longer than a workflow task's lease, scheduler duty, and a node's patience with its database.
PAST_LEASES_S = 12


async def node_loss(drill: Drill) -> None:
    await drill.begin()
    other, victim = await drill.site.by_duty()
    lease = await Lease.of_new_order(drill, victim)
    victim.kill()
    drill.start_stopwatch()
    drill.prove(await lease.complete(other) == "OK", "a task that the dead node leased completed")
    await drill.recovered()
    drill.prove(victim.process.poll() == -signal.SIGKILL, "all recovered while it stayed dead")
    await asyncio.to_thread(victim.start)


async def scheduler_restart(drill: Drill) -> None:
    await drill.begin()
    scheduler, other = await drill.site.by_duty()
    scheduler.kill()
    drill.start_stopwatch()
    await duty_moves(drill, other)
    await asyncio.to_thread(scheduler.start)
    drill.prove(not await scheduler.holds_duty(), "the old scheduler came back without the duty")


async def duty_moves(drill: Drill, heir: Node) -> None:
    began = time.monotonic()
    while not await heir.holds_duty():
        assert time.monotonic() - began < PATIENCE_S, "scheduler duty did not move"
        await asyncio.sleep(0.2)
    drill.note(f"scheduler duty moved to the other node in {time.monotonic() - began:.1f} s")


async def paused_node(drill: Drill) -> None:
    await drill.begin()
    victim, other = await drill.site.by_duty()
    lease = await Lease.of_new_order(drill, victim)
    victim.pause()
    late = asyncio.create_task(lease.complete(victim))
    await asyncio.gather(
        duty_moves(drill, other), take_over(drill, lease, other), asyncio.sleep(PAST_LEASES_S)
    )
    drill.prove(not late.done(), f"the scheduler answered nothing for {PAST_LEASES_S} s")
    victim.resume()
    drill.start_stopwatch()
    # It may have been in the middle of a commit, which it now finds that it has lost.
    answers = {await late, await lease.complete(victim)} - {"UNAVAILABLE"}
    drill.prove(answers == {"NOT_FOUND"}, "it woke, and refused the answer that had waited there")
    drill.prove(not await victim.holds_duty(), "it gave up the duty")


async def database_outage(drill: Drill) -> None:
    await drill.begin()
    site = drill.site
    lease = await Lease.of_new_order(drill, site.nodes[0])
    await asyncio.to_thread(site.postgres.crash)
    for node in site.nodes:
        await refuses(drill, node, lease)
    await asyncio.sleep(HAND_HEARTBEAT.total_seconds())
    drill.start_stopwatch()
    await asyncio.to_thread(site.postgres.start)
    drill.prove("automatic recovery" in site.postgres.log, "PostgreSQL recovered from a crash")
    await take_over(drill, lease, site.nodes[1])


async def refuses(drill: Drill, node: Node, lease: Lease) -> None:
    """A node without its database says so, and does not answer from its cache."""
    ready, answer = await asyncio.gather(node.ask("/api/ready"), lease.complete(node))
    assert (ready.status_code, answer) == (503, "UNAVAILABLE"), (ready.text, answer)
    drill.note(f"node {drill.site.nodes.index(node)} was not ready, and said UNAVAILABLE")


async def redis_outage(drill: Drill) -> None:
    await drill.begin()
    site = drill.site
    site.redis.pause()
    drill.start_stopwatch()
    await asyncio.gather(*(node.becomes("warning") for node in site.nodes))
    drill.note("both nodes warned while Redis hung")
    site.redis.kill()
    lease = await Lease.of_new_order(drill, site.nodes[0])
    wire = await site.nodes[1].wire(lease.run.id)
    again = await wire.call(
        "PollActivityTaskQueue", timedelta(seconds=2), task_queue={"name": wire.queue}
    )
    drill.prove(not again.task_token, "with Redis dead, a second poll got no second lease")
    assert await lease.complete(site.nodes[1]) == "OK"
    await drill.recovered()
    await asyncio.to_thread(site.redis.start)
    await asyncio.gather(*(node.becomes("ready") for node in site.nodes))
    drill.note("both were ready without a warning once it was back")


async def worker_loss(drill: Drill) -> None:
    await drill.begin()
    site = drill.site
    runs = [
        await drill.order(site.nodes[0], sdk, Order(["activity"], 4), ["COMPLETED"]) for sdk in SDKS
    ]

    async def are_at_work() -> bool:
        pending = [each for run in runs for each in (await run.describe()).pending_activities]
        started = PendingActivityState.PENDING_ACTIVITY_STATE_STARTED
        return [each.state for each in pending] == [started] * len(runs)

    await eventually(are_at_work)
    for worker in site.workers:
        worker.kill()
    drill.start_stopwatch()
    wire = await site.nodes[0].wire("temporal")
    orphan = await wire.poll()
    for worker in site.workers:
        worker.start()
    for run in runs:
        await run.wait("WorkflowExecutionCompleted")
    attempts = [(await run.wait("ActivityTaskStarted")).attempt for run in runs]
    drill.prove(min(attempts) > 1, "each SDK's new worker took over an activity of the dead one")
    await drill.recovered()
    late = await status_of(wire.respond(orphan))
    drill.prove(late == "NOT_FOUND", "a workflow task's late answer was refused")


async def timers_across_restarts(drill: Drill) -> None:
    await drill.begin()
    site = drill.site
    runs = [
        await drill.order(site.nodes[0], sdk, Order(["timer"], seconds), ["COMPLETED"])
        for seconds in (14, 5)
        for sdk in SDKS
    ]
    for run in runs:
        await run.wait("TimerStarted")
    site.kill()
    killed_at = time.time()
    await asyncio.sleep(5)
    drill.start_stopwatch()
    await site.start()
    for run in runs:
        await eventually(lambda run=run: run.all("WorkflowExecutionCompleted"), PATIENCE_S)
        [_] = await run.all("TimerStarted")
        [fired] = [e for e in await run.events() if e.HasField("timer_fired_event_attributes")]
        assert fired.event_time.ToNanoseconds() / 1e9 > killed_at, "it fired before the restart"
    drill.note(f"{len(runs)} timers outlived every node and worker, and each fired once")
