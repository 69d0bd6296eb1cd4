import asyncio
import logging

import pytest

from perdure.api.errors import AlreadyExists, NotFound, ResourceExhausted, ServiceError, Unavailable
from perdure.core.records import Timer
from perdure.engine import cache, writer
from tests.harness import eventually
from tests.workflows import commands
from tests.workflows.wire import attributes, decode, encode, name, new_id


class Gate:
    """Holds writes back until it is opened, and counts them."""

    def __init__(self, wire):
        self.reached, self.open, self.writes = asyncio.Event(), asyncio.Event(), 0
        wire.intercept_writes(self)

    async def __call__(self, write, plan):
        self.writes += 1
        self.reached.set()
        await self.open.wait()
        return await write(plan)


def signal(wire, run, value, **fields):
    execution = {"workflow_id": run.id}
    return wire.call(
        "SignalWorkflowExecution",
        workflow_execution=execution,
        signal_name="add",
        input=encode(value),
        **fields,
    )


async def signalled(run):
    events = [e for e in await run.events() if name(e) == "WorkflowExecutionSignaled"]
    return [decode(attributes(event).input)[0] for event in events]


async def test_nothing_is_seen_before_its_commit(wire):
    poll = asyncio.create_task(wire.poll())
    gate = Gate(wire)
    start = asyncio.create_task(wire.start(workflow_id="order"))
    await gate.reached.wait()
    describe = asyncio.create_task(wire.run("order").describe())
    done, _ = await asyncio.wait([poll, start, describe], timeout=0.2)
    assert not done
    gate.open.set()
    await asyncio.gather(poll, start, describe)


async def test_calls_that_arrive_during_a_commit_share_the_next(wire):
    gate = Gate(wire)
    first = asyncio.create_task(wire.start())
    await gate.reached.wait()
    others = asyncio.gather(*(wire.start() for _ in range(100)))
    await asyncio.sleep(0.05)
    gate.open.set()
    await asyncio.gather(first, others)
    assert gate.writes == 2


async def test_worker_in_process_runs_ahead_but_cannot_build_on_a_lost_commit(wire):
    poll = asyncio.create_task(wire.poll(in_process=True))
    await asyncio.sleep(0.05)
    failed = asyncio.Event()

    async def fail_later(write, plan):
        await failed.wait()
        raise Unavailable("the disk is full")

    wire.intercept_writes(fail_later)
    start = asyncio.create_task(wire.start(workflow_id="order"))
    task = await poll
    failed.set()
    with pytest.raises(Unavailable):
        await start
    wire.restore_writes()
    await wire.start(workflow_id="order")
    await wire.poll()
    with pytest.raises(NotFound):
        await wire.respond(task, commands.complete())


async def test_retry_after_a_lost_commit_reply_is_applied_once(wire):
    run = await wire.start()

    async def lose_reply(write, plan):
        await write(plan)
        raise Unavailable("the connection dropped")

    wire.intercept_writes(lose_reply)
    with pytest.raises(Unavailable):
        await signal(wire, run, 1, request_id="once")
    wire.restore_writes()
    await signal(wire, run, 1, request_id="once")
    assert await signalled(run) == [1]


async def test_write_that_the_database_refuses_fails_alone(wire, caplog):
    bad, good = await wire.start(), await wire.start()
    namespace = await wire.node.namespaces.named("default")

    def overflow(workflow):
        workflow.add(Timer(name="t", due_at=2**63))

    with caplog.at_level(logging.CRITICAL):
        outcomes = await asyncio.gather(
            wire.node.writer.run(namespace, bad.id, overflow),
            wire.node.writer.run(namespace, good.id, lambda w: w.add(Timer(name="t"))),
            return_exceptions=True,
        )
    assert [type(outcome) for outcome in outcomes] == [ServiceError, type(None)]
    await signal(wire, bad, 1)
    assert await signalled(bad) == [1]


async def test_rule_that_crashes_half_way_leaves_nothing_and_spares_its_neighbours(wire, caplog):
    run = await wire.start()
    namespace = await wire.node.namespaces.named("default")

    def crash(workflow):
        workflow.add(Timer(name="half"))
        raise ZeroDivisionError

    async def crashing():
        with pytest.raises(ServiceError, match="internal error"):
            await wire.node.writer.run(namespace, run.id, crash)

    await asyncio.gather(signal(wire, run, 1), crashing(), signal(wire, run, 2))
    assert await signalled(run) == [1, 2]
    assert not await wire.node.writer.run(namespace, run.id, lambda w: w.all(Timer))
    assert "ZeroDivisionError" in caplog.text


async def test_cached_state_never_answers_for_another_process(open_wire):
    here, there = await open_wire(), await open_wire()
    with pytest.raises(NotFound):
        await here.run("order").describe()
    await there.start(workflow_id="order")
    with pytest.raises(AlreadyExists):
        await here.start(workflow_id="order")
    await there.call("TerminateWorkflowExecution", workflow_execution={"workflow_id": "order"})
    assert await here.run("order").status() == "TERMINATED"


async def test_a_load_answers_only_for_calls_that_came_before_it(open_wire, monkeypatch):
    a, b = await open_wire(), await open_wire()
    run = await a.start()
    read, reads, loaded, go_on = b.node.database.read, [], asyncio.Event(), asyncio.Event()

    async def read_slowly(plan):
        reads.append(plan.__name__)
        found = await read(plan)
        if plan.__name__ == "load":
            loaded.set()
            await go_on.wait()
        return found

    monkeypatch.setattr(b.node.database, "read", read_slowly)
    namespace = await b.node.namespaces.named("default")

    def length():
        return b.node.writer.run(namespace, run.id, lambda workflow: workflow.run.next_event_id)

    before = length()
    before.add_done_callback(lambda _: reads.append("answered"))
    await loaded.wait()
    await run.signal()
    after = length()
    go_on.set()

    assert await after == await before + 1
    assert "commit" not in reads[: reads.index("answered")]


async def test_processes_that_fight_over_one_workflow_all_get_through_in_order(open_wire):
    wires = [await open_wire() for _ in range(3)]
    run = await wires[0].start()

    async def send(sender):
        for count in range(40):
            await signal(wires[sender], run, [sender, count])

    await asyncio.gather(*map(send, range(3)))
    received = await signalled(run)
    for sender in range(3):
        assert [count for who, count in received if who == sender] == list(range(40))


async def test_process_that_keeps_losing_takes_the_row_lock(open_wire):
    slow, fast = await open_wire(), await open_wire()
    run = await slow.start()

    async def be_overtaken(write, plan):
        await signal(fast, run, "fast")
        return await write(plan)

    slow.intercept_writes(be_overtaken)
    await asyncio.wait_for(signal(slow, run, "slow"), 30)
    assert (await signalled(run)).count("slow") == 1


async def test_lease_whose_poller_hung_up_during_the_commit_costs_no_attempt(wire):
    await wire.begin(commands.activity(wire))
    gate = Gate(wire)
    poll = asyncio.create_task(wire.poll_activity())
    await gate.reached.wait()
    poll.cancel()
    gate.open.set()
    assert (await wire.poll_activity()).attempt == 1


async def test_evicted_workflows_go_on_from_the_database(wire, monkeypatch):
    monkeypatch.setattr(cache, "IDLE_WORKFLOWS", 2)
    runs = [await wire.begin(commands.activity(wire, input=encode("x" * 5000))) for _ in range(6)]
    for _ in runs:
        task = await wire.poll_activity()
        assert decode(task.input) == ["x" * 5000]
        await wire.complete_activity(task)
    for _ in runs:
        await wire.step(commands.complete())
    assert [await run.status() for run in runs] == ["COMPLETED"] * 6


async def test_letter_outlives_the_process_that_wrote_it(open_wire):
    first = await open_wire()
    first.node.courier.send = lambda *mail: None
    child = first.run(new_id())
    await first.begin(commands.child(child))
    await first.engine.close()

    second = await open_wire()
    second.node.clock.advance(6 * 10**9)

    async def child_exists():
        try:
            return await second.run(child.id).status()
        except NotFound:
            return None

    assert await eventually(child_exists) == "RUNNING"


async def test_signal_that_its_sender_was_told_had_failed_never_arrives(wire):
    courier, deliver = wire.node.courier, wire.node.courier._deliver
    was_refused, may_report = asyncio.Event(), asyncio.Event()

    async def deliver_slowly(*trip):
        receipts = await deliver(*trip)
        was_refused.set()
        await may_report.wait()
        return receipts

    courier._deliver = deliver_slowly
    target = wire.run(new_id())
    sender = await wire.begin(commands.signal_external(target, input=encode("early")))
    await was_refused.wait()
    await wire.start(workflow_id=target.id, task_queue={"name": new_id()})
    await sender.signal()
    await wire.step(commands.signal_external(target, input=encode("late")))
    may_report.set()

    await sender.wait("ExternalWorkflowExecutionSignaled")
    assert len(await sender.all("SignalExternalWorkflowExecutionFailed")) == 1
    assert await signalled(target) == ["late"]


async def test_callers_who_await_a_workflow_cannot_crowd_out_its_worker(wire, monkeypatch):
    monkeypatch.setattr(writer, "QUEUED_PER_WORKFLOW", 3)
    run = await wire.start()
    task = await wire.poll()
    awaiting = {
        "wait_new_event": True,
        "history_event_filter_type": "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT",
    }
    *waits, one_too_many = [asyncio.create_task(run.page(**awaiting)) for _ in range(4)]
    with pytest.raises(ResourceExhausted):
        await one_too_many

    await wire.respond(task, commands.complete())

    for page in await asyncio.gather(*waits):
        assert name(page.history.events[0]) == "WorkflowExecutionCompleted"


async def test_closing_ends_polls_and_refuses_new_calls(wire):
    poll = asyncio.create_task(wire.call("PollActivityTaskQueue", task_queue={"name": wire.queue}))
    await asyncio.sleep(0.05)
    await wire.engine.close()
    assert not (await poll).task_token
    with pytest.raises(Unavailable):
        await wire.start()
