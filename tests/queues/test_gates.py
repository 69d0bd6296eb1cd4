"""Caps, pauses, drains and breakers, with two engines on one database."""

import asyncio
import random
from contextlib import suppress
from datetime import timedelta

import pytest

from perdure.api.errors import NotFound
from perdure.core.time import SECOND
from perdure.operator import queue_controls as controls
from perdure.operator import routes
from perdure.operator.desk import LocalOperator
from perdure.operator.routes import describe_task_queue
from perdure.store.database import fetch
from tests.harness import eventually
from tests.queues.fleet import GLANCE, Build, on_queue
from tests.workflows.commands import activity
from tests.workflows.wire import NEVER, failure, retries


@pytest.fixture(autouse=True)
def _no_waiting(monkeypatch):
    monkeypatch.setattr(controls, "SETTLE_S", 0)


@pytest.fixture
async def wires(wire, open_wire):
    return [wire, await open_wire()]


async def ask(wires, operation, *args, **kwargs):
    operator = LocalOperator(wires[0].engine, wires[0].namespace, in_process=True)
    reply = await operator(operation, *args, **kwargs)
    for wire in wires:
        await wire.node.catalog.refresh()
    return reply


def advance(wires, seconds):
    for wire in wires:
        wire.node.clock.advance(seconds * SECOND)


async def take_exactly(count, wires, kind="activity"):
    """Have more pollers than that race for the tasks."""
    polls = [asyncio.create_task(Build(w).take(kind)) for w in wires for _ in range(count + 1)]
    await eventually(lambda: sum(poll.done() for poll in polls) >= count)
    await asyncio.sleep(GLANCE.total_seconds())
    taken = [poll.result() for poll in polls if poll.done()]
    for poll in polls:
        poll.cancel()
    await asyncio.gather(*polls, return_exceptions=True)
    assert len(taken) == count
    return taken


async def test_two_leases_hold_through_timeouts_terminations_and_a_crash(wires, open_wire, queue):
    chance, peaks, runs, finished = random.Random(6), [], [], set()
    await ask(wires, routes.limit_task_queue, queue, 2)
    count = "SELECT count(*) FROM pending WHERE stage = 3 AND queue_kind = 2 AND home = $1"

    def watch(wire):
        """Count the leases at the end of every transaction, before anyone else can write."""

        def counted(plan):
            yield from fetch("SELECT 1")  # Or a commit of one statement would end the transaction.
            result = yield from plan
            peaks.append((yield from fetch(count, queue))[0][0])
            return result

        wire.intercept_writes(lambda write, plan: write(counted(plan)))

    options = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": retries()}
    for _ in range(20):
        commands = [activity(wires[0], str(n), **options) for n in range(10)]
        runs.append(await wires[0].start())
        await wires[0].respond(await wires[0].poll(), *commands)
    wanted = {(run.id, str(n)) for run in runs for n in range(10)}
    faults = {10: "hang", 40: "terminate", 41: "hang", 90: "crash", 130: "terminate", 150: "hang"}
    turns, crashed = iter(range(10_000)), asyncio.Event()

    async def work(wire):
        while True:
            task = await wire.poll_activity()
            workflow_id, fault = task.workflow_execution.workflow_id, faults.get(next(turns))
            with suppress(NotFound):
                if fault == "terminate":
                    await wire.run(workflow_id).terminate()
                    finished.update((workflow_id, str(n)) for n in range(10))
                elif fault == "hang":  # Its worker is killed, so its lease must run out.
                    advance(wires, 62)
                elif fault == "crash":
                    crashed.set()
                elif chance.random() < 0.05:
                    await wire.fail_activity(task)
                else:
                    finished.add((workflow_id, task.activity_id))
                    await wire.complete_activity(task)

    def staff(wire):
        watch(wire)
        return [asyncio.create_task(work(wire)) for _ in range(4)]

    async def dismiss(workers):
        for worker in workers:
            worker.cancel()
        await asyncio.gather(*workers, return_exceptions=True)

    async def is_drained():
        tasks = (await ask(wires, describe_task_queue, queue)).stats.activity_tasks
        return not (tasks.ready_count or tasks.leased_count or tasks.delayed_count)

    crews = [staff(wire) for wire in wires]
    try:
        await asyncio.wait_for(crashed.wait(), 60)
        dead = wires.pop()
        await dead.node.background.stop()  # Whatever it had decided or promised is lost.
        await dismiss(crews.pop())
        await dead.node.background.stop()
        dead.node.writer.abandon()
        wires.append(await open_wire())
        wires[1].node.clock.advance(wires[0].node.clock._skipped)
        crews.append(staff(wires[1]))
        advance(wires, 62)
        await eventually(lambda: finished == wanted, 60)
        await eventually(is_drained)
    finally:
        await dismiss([worker for crew in crews for worker in crew])
    assert max(peaks) == 2
    state = (await ask(wires, describe_task_queue, queue)).admission.activity_tasks
    assert state.server_active_lease_count == 0


async def test_the_commit_refuses_a_lease_that_its_process_saw_room_for(wires, queue):
    await ask(wires, routes.limit_task_queue, queue, 3)
    await wires[0].begin(*(activity(wires[0], str(n)) for n in range(8)))
    first = await wires[0].poll_activity()
    await take_exactly(2, wires[1:])
    [room] = wires[0].node.matching.permits.rooms.values()
    room.free = 50
    await take_exactly(0, wires)
    await wires[1].complete_activity(first)
    await take_exactly(1, wires[:1])


async def test_a_namespace_has_one_cap_for_all_its_queues(wires, queue):
    await ask(wires, routes.limit_namespace, max_active_leases=3)
    apart = [wires[0], on_queue(wires[1], f"{queue}-b")]
    await wires[0].begin(*(activity(w, f"{w.queue}{n}") for w in apart for n in range(4)))
    await take_exactly(3, apart)
    state = (await ask(wires, describe_task_queue, queue)).admission.activity_tasks
    assert (state.status, state.server_namespace_active_lease_count) == ("throttled", 3)
    await ask(wires, routes.limit_namespace, max_active_leases="unlimited")
    await take_exactly(5, [*apart, *apart])


@pytest.mark.parametrize("whole", [False, True])
async def test_no_minute_has_more_dispatches_than_the_limit(wires, queue, whole):
    limit = (routes.limit_namespace,) if whole else (routes.limit_task_queue, queue)
    await ask(wires, *limit, max_dispatches_per_minute=3)
    await wires[0].begin(activity(wires[0], "first"))
    await wires[1].poll_activity()
    advance(wires, 40)
    await wires[0].begin(*(activity(wires[0], str(n)) for n in range(8)))
    await take_exactly(2, wires)
    state = (await ask(wires, describe_task_queue, queue)).admission.activity_tasks
    own = state.server_dispatch_count_this_minute, state.server_remaining_dispatch_capacity
    shared = (
        state.server_namespace_dispatch_count_this_minute,
        state.server_remaining_namespace_dispatch_capacity,
    )
    assert (state.status, shared if whole else own) == ("throttled", (3, 0))
    advance(wires, 22)
    await take_exactly(1, wires)


async def test_no_shortcut_gets_round_a_cap(wire, queue):
    for kind in ("workflow", "activity"):
        await ask([wire], routes.limit_task_queue, queue, 1, kind=kind)
    first = await wire.start(request_eager_execution=True)
    second = await wire.start(request_eager_execution=True)
    assert not (
        first.reply.eager_workflow_task.task_token or second.reply.eager_workflow_task.task_token
    )
    [task] = await take_exactly(1, [wire], "workflow")

    waiting = asyncio.create_task(take_exactly(1, [wire]))
    await asyncio.sleep(0.01)
    await first.signal()
    eager = [activity(wire, name, request_eager_execution=True) for name in "abc"]
    reply = await wire.respond(task, *eager, return_new_workflow_task=True)
    assert not (reply.activity_tasks or reply.workflow_task.task_token)
    await waiting

    sticky = {"name": "mine", "kind": "TASK_QUEUE_KIND_STICKY", "normal_name": queue}
    cached = asyncio.create_task(wire.poll(task_queue=sticky))
    await wire.step(
        sticky_attributes={"worker_task_queue": sticky, "schedule_to_start_timeout": NEVER}
    )
    task = await wire.poll()
    await second.signal()
    await asyncio.sleep(GLANCE.total_seconds())
    assert not cached.done()
    await wire.respond(task)
    task = await cached
    assert task.history.events[0].event_id > 1  # A cap does not cost a worker its cache.


async def test_a_pause_holds_tasks_until_it_ends(wires, queue):
    await wires[0].begin(activity(wires[0]))
    await ask(wires, routes.pause_task_queue, queue, reason="audit")
    await wires[1].start(request_eager_execution=True)
    waiting = asyncio.create_task(Build(wires[1]).take("activity"))
    await take_exactly(0, wires, "workflow")
    found = await ask(wires, describe_task_queue, queue)
    assert (found.status, found.admission.workflow_tasks.pause_reason) == ("throttled", "audit")
    assert not waiting.done()
    await ask(wires[:1], routes.resume_task_queue, queue, "activity")
    assert (await waiting).attempt == 1
    await take_exactly(0, wires, "workflow")


async def test_a_drained_build_gets_nothing_while_others_go_on(wires, queue):
    old, new = ({"worker_version_capabilities": {"build_id": build}} for build in "12")
    await wires[0].start()
    task = await wires[1].poll(**old)
    waiting = asyncio.create_task(wires[1].poll_activity(**old))
    await ask(wires, routes.drain_build, queue, "1")
    eager = [activity(wires[1], name, request_eager_execution=True) for name in "ab"]
    reply = await wires[1].respond(task, *eager, worker_version_stamp={"build_id": "1"})
    await wires[1].poll_activity(**new)
    assert not (reply.activity_tasks or waiting.done())
    await ask(wires, routes.resume_build, queue, "1")
    await waiting


async def test_a_breaker_holds_attempts_unspent_and_sends_one_probe(wires, queue):
    async def facts():
        found = await ask(wires, describe_task_queue, queue)
        return found.breakers[0].state, found.stats.activity_tasks.held_count

    async def holds(state, count):
        async def check():
            assert not any([await Build(wire).ask("activity") for wire in wires])
            return await facts() == (state, count)

        await eventually(check)

    await ask(wires, routes.set_breaker, queue, "Charge")
    once = {"retry_policy": {"maximum_attempts": 1}}
    await wires[0].begin(*(activity(wires[0], str(n), **once) for n in range(15)))
    for ending in [*[{}] * 4, None, *[{}] * 4, {"non_retryable": True}, *[{}] * 5]:
        assert await facts() == ("closed", 0)
        wires.reverse()
        task = await wires[0].poll_activity()
        if ending is None:
            await wires[1].complete_activity(task)
        else:
            await wires[1].fail_activity(task, failure(**ending))
    assert await facts() == ("open", 0)

    other = activity(wires[0], "x", activity_type={"name": "Refund"})
    impatient = once | {"schedule_to_start_timeout": timedelta(seconds=25)}
    apart = on_queue(wires[0], f"{queue}-b")
    await apart.begin(*(activity(wires[0], str(n), **impatient) for n in range(5)), other)
    assert (await wires[0].poll_activity()).activity_id == "x"
    await holds("open", 5)
    assert (
        await ask(wires, describe_task_queue, queue)
    ).admission.activity_tasks.status == "throttled"

    advance(wires, 31)
    [probe] = await take_exactly(1, wires)
    await holds("half_open", 4)
    await wires[0].fail_activity(probe)
    await holds("open", 4)
    advance(wires, 31)
    [probe] = await take_exactly(1, wires)
    await holds("half_open", 3)
    await wires[1].complete_activity(probe)
    rest = [await wires[0].poll_activity(timeout=timedelta(seconds=15)) for _ in range(3)]
    assert [task.attempt for task in rest] == [1, 1, 1]
    assert await facts() == ("closed", 0)


async def test_removing_a_breaker_lets_its_attempts_go(wire, queue):
    await ask([wire], routes.set_breaker, queue, "Charge", 1, 3600)
    await wire.begin(
        activity(wire, retry_policy=retries(), start_to_close_timeout=timedelta(minutes=1))
    )
    await wire.poll_activity()
    advance([wire], 62)  # A timeout is a failure too.

    async def is_held():
        assert await Build(wire).ask("activity") is None
        return (await ask([wire], describe_task_queue, queue)).stats.activity_tasks.held_count

    await eventually(is_held)
    await ask([wire], routes.remove_breaker, queue, "Charge")
    assert (await wire.poll_activity()).attempt == 2
