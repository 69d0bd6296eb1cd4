"""Drills in which every process lives, and the network, the clocks or the disk fail them."""

import asyncio
import os
import time
from datetime import datetime

from drills.live import machine
from drills.live.drill import Drill
from drills.live.leases import Lease, status_of, take_over
from drills.live.losses import PAST_LEASES_S, duty_moves, refuses
from drills.live.site import PATIENCE_S, SDKS, Node
from drills.orders import Order
from tests.harness import eventually
from tests.workflows.wire import encode

SKEW_S = 300
FULL_S = 5


async def partition(drill: Drill) -> None:
    """The scheduler loses its database, while the balancer and Redis can still reach it."""
    site, wiring = drill.site, machine.Wiring(drill.site.folder)
    postgres = await site.keep(machine.FarPostgres(wiring))
    await drill.begin(postgres.url_by(0), postgres.url_by(1))
    victim, other = await site.by_duty()
    lease = await Lease.of_new_order(drill, victim)
    wiring.cut(cable := site.nodes.index(victim))
    await asyncio.gather(
        refuses(drill, victim, lease),
        duty_moves(drill, other),
        take_over(drill, lease, other),
        asyncio.sleep(PAST_LEASES_S),
    )
    wiring.mend(cable)
    drill.start_stopwatch()
    await victim.becomes("ready")
    await drill.recovered()
    drill.prove(await lease.complete(victim) == "NOT_FOUND", "afterwards it refused the old lease")
    drill.prove(not await victim.holds_duty(), "it gave up the duty")


async def clock_skew(drill: Drill) -> None:
    """The database keeps true time. A node and a worker jump ahead, and the other two behind."""
    site = drill.site
    fast, slow = (machine.Clock(site.folder / name) for name in ("fast", "slow"))
    await drill.begin(pythons=[fast.python, slow.python, slow.python, fast.python])
    one, other = site.nodes
    began = time.time()
    timers = [await drill.order(one, sdk, Order(["timer"], 6), ["COMPLETED"]) for sdk in SDKS]
    lease = await Lease.of_new_order(drill, other)
    fast.set(SKEW_S)
    slow.set(-SKEW_S)
    drill.start_stopwatch()
    await asyncio.sleep(2)  # Each process reads its clock's file once a second.
    drill.prove(await lease.complete(one) == "OK", "no lease was cut short by the jump")
    await drill.recovered()
    for node, skew_s in (one, SKEW_S), (other, -SKEW_S):
        await asyncio.to_thread(node.stop)
        logged = datetime.fromisoformat(node.records()[-1]["time"]).timestamp()
        drill.prove(abs(logged - time.time() - skew_s) < 30, f"a node's log was {skew_s:+} s out")
        await asyncio.to_thread(node.start)
        timers += [await drill.order(node, sdk, Order(["timer"], 2), ["COMPLETED"]) for sdk in SDKS]
    times = []
    for run in timers:
        await eventually(lambda run=run: run.all("WorkflowExecutionCompleted"), PATIENCE_S)
        times += [event.event_time.ToNanoseconds() / 1e9 for event in await run.events()]
    is_true = began - 1 < min(times) and max(times) < time.time() + 1
    drill.prove(is_true, "timers and histories kept true time, also on nodes that started so")


async def full_disk(drill: Drill, store: str) -> None:
    site, disk = drill.site, machine.Disk(drill.site.folder)
    await drill.begin(await site.new_database(store, disk.path))
    await asyncio.to_thread(disk.fill)

    async def is_refused(node: Node) -> bool:
        """Files have room inside them, which large values soon use up."""
        disk.fill()
        padding = {"fields": {"padding": encode(os.urandom(200_000)).payloads[0]}}
        answer = await status_of(drill.order(node, "perdure", Order([], 0), [], memo=padding))
        assert answer in ("OK", "UNAVAILABLE"), answer
        return answer == "UNAVAILABLE" and (await node.ask("/api/ready")).status_code == 503

    for node in site.nodes:
        await eventually(lambda node=node: is_refused(node), PATIENCE_S)
    drill.note("with the disk full, both nodes refused a start, and were not ready")
    await asyncio.sleep(FULL_S)
    words = {"sqlite": "disk is full", "postgres": "No space left"}[store]
    drill.prove(any(words in node.log for node in site.nodes), f"the log said {words!r}")
    disk.free()
    drill.start_stopwatch()
    if store == "postgres" and not site.postgres.is_running:  # It stops if its log has no room.
        await asyncio.to_thread(site.postgres.start)
    await asyncio.gather(*(node.becomes("ready") for node in site.nodes))
