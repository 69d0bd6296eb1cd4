import asyncio
import time
from datetime import timedelta

from perdure.api.service import HANDED_BACK
from perdure.core.time import SECOND
from perdure.engine import Clock, deadlines
from tests.harness import eventually
from tests.workflows import commands
from tests.workflows.wire import failure, names

HOUR = 3600 * SECOND


async def fired(run):
    return names(await run.events()).count("TimerFired")


async def test_timer_fires_once_when_the_clock_steps_back_as_it_comes_due(wire):
    run = await wire.begin(commands.timer(timedelta(hours=1)))
    node = wire.node
    found_due_at = await wire.engine.next_deadline()
    node.clock.advance(found_due_at - node.clock.now() - 2 * SECOND)
    await node.deadlines.expire_once(found_due_at)  # The scan began before the step back.
    assert await fired(run) == 0

    node.clock.advance(2 * SECOND)
    await eventually(lambda: fired(run))
    node.clock.advance(-2 * SECOND)
    await wire.step()
    node.clock.advance(4 * SECOND)
    await node.deadlines.expire_once(node.clock.now())
    events = await run.events()
    assert names(events).count("TimerFired") == 1
    times = [event.event_time.ToNanoseconds() for event in events]
    assert times == sorted(times)


async def test_more_deadlines_than_a_page_all_fire_in_order(wire, monkeypatch):
    monkeypatch.setattr(deadlines, "PAGE", 7)
    timers = [commands.timer(timedelta(minutes=50 - n), str(n)) for n in range(30)]
    run = await wire.begin(*timers)
    wire.node.clock.advance(HOUR)

    async def all_fired():
        return await fired(run) == 30

    await eventually(all_fired)
    order = [e.timer_fired_event_attributes.timer_id for e in await run.events()]
    assert [int(n) for n in order if n] == list(reversed(range(30)))


async def test_cancelling_some_timers_that_fired_unseen_keeps_the_other_firings(wire):
    timers = [commands.timer(timedelta(seconds=30), name) for name in "abc"]
    run = await wire.begin(*timers)
    await run.signal()
    task = await wire.poll()
    wire.node.clock.advance(30 * SECOND)
    await wire.node.deadlines.expire_once(wire.node.clock.now())

    await wire.respond(task, commands.cancel_timer("c"), commands.cancel_timer("a"))

    assert [timer.started_event_id for timer in await run.all("TimerCanceled")] == [7, 5]
    assert [timer.timer_id for timer in await run.all("TimerFired")] == ["b"]


async def test_processes_that_see_one_deadline_fire_it_once(open_wire):
    wires = [await open_wire() for _ in range(3)]
    run = await wires[0].begin(commands.timer(timedelta(minutes=1)))
    for wire in wires:
        wire.node.clock.advance(HOUR)
    await asyncio.gather(*(w.node.deadlines.expire_once(w.node.clock.now()) for w in wires))
    assert await fired(run) == 1


async def test_activity_that_is_handed_back_has_its_time_in_the_queue_afresh(wire):
    await wire.begin(commands.activity(wire, schedule_to_start_timeout=timedelta(minutes=1)))
    task = await wire.poll_activity()
    wire.node.clock.advance(HOUR // 2)

    await wire.fail_activity(task, failure(type=HANDED_BACK))

    assert (await wire.poll_activity(timeout=timedelta(seconds=5))).attempt == 1


def test_clock_follows_the_database_but_not_the_delay_of_asking():
    clock, jumps = Clock(), []
    clock.on_jump.append(lambda: jumps.append(True))
    asked_at = time.monotonic_ns()
    clock.correct(time.time_ns(), asked_at)
    assert not jumps
    clock.correct(time.time_ns() + HOUR, time.monotonic_ns())
    assert jumps
    assert abs(clock.now() - time.time_ns() - HOUR) < 5 * SECOND
