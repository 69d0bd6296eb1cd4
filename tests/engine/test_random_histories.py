"""Random commands, reports and faults, on two engines. Whatever happens, history is well formed."""

import asyncio
import random
from collections import Counter
from contextlib import suppress
from datetime import timedelta
from itertools import pairwise

import pytest

from perdure.api.errors import InvalidArgument, NotFound, Unavailable
from perdure.core.time import SECOND
from tests.workflows import commands
from tests.workflows.wire import attributes, encode, name, retries

BRIEFLY = timedelta(milliseconds=20)
ENDS = ("Completed", "Failed", "TimedOut", "Canceled")


class Player:
    def __init__(self, wires, seed):
        self.wires, self.random = wires, random.Random(seed)
        self.workflow_tasks, self.activity_tasks = [], []
        self.sent, self.acknowledged = 0, set()

    async def signal(self, wire):
        self.sent += 1
        number = str(self.sent)
        for _ in range(2):  # Sent twice, as by a client that had no reply.
            with suppress(Unavailable):
                await wire.call(
                    "SignalWorkflowExecution",
                    workflow_execution={"workflow_id": "order"},
                    signal_name=number,
                    request_id=number,
                )
                self.acknowledged.add(number)

    async def poll(self, wire):
        for kind, held in (("Workflow", self.workflow_tasks), ("Activity", self.activity_tasks)):
            queue = {"name": wire.queue}
            task = await wire.call(f"Poll{kind}TaskQueue", timeout=BRIEFLY, task_queue=queue)
            held += [task] * (2 if task.task_token else 0)  # Each may be answered twice.

    async def decide(self, wire):
        if not self.workflow_tasks:
            return await self.poll(wire)
        task = self.workflow_tasks.pop()
        if self.random.random() < 0.15:
            return await wire.fail_task(task)
        chosen = [self.command(wire, task) for _ in range(self.random.randrange(4))]
        return await wire.respond(task, *chosen)

    def command(self, wire, task):
        key = str(self.random.randrange(12))
        scheduled = [e.event_id for e in task.history.events if name(e) == "ActivityTaskScheduled"]
        options = {
            "start_to_close_timeout": timedelta(seconds=90),
            "retry_policy": retries(maximum_attempts=2),
        }
        return self.random.choices(
            [
                commands.activity(wire, key, **options),
                commands.timer(timedelta(seconds=self.random.randrange(1, 60)), key),
                commands.cancel_timer(key),
                commands.cancel_activity(scheduled[-1] if scheduled else 1),
            ],
            [6, 4, 1, 1],
        )[0]

    async def report(self, wire):
        if self.activity_tasks:
            task = self.activity_tasks.pop(self.random.randrange(len(self.activity_tasks)))
            if self.random.random() < 0.3:
                await wire.fail_activity(task)
            else:
                await wire.complete_activity(task, encode(1))

    async def pass_time(self, wire):
        span = self.random.randrange(30) * SECOND
        for each in self.wires:
            each.node.clock.advance(span)

    async def break_next_write(self, wire):
        commits = self.random.random() < 0.5

        async def interceptor(write, plan):
            with suppress(AttributeError):
                wire.restore_writes()
            if commits:
                await write(plan)
            raise Unavailable("the connection dropped")

        wire.intercept_writes(interceptor)

    async def move(self):
        moves = [self.signal, self.poll, self.decide, self.report]
        moves += [self.pass_time, self.break_next_write]
        [move] = self.random.choices(moves, [3, 3, 6, 4, 2, 1])
        with suppress(NotFound, InvalidArgument, Unavailable):
            await move(self.random.choice(self.wires))


def check_history(events):
    assert [event.event_id for event in events] == list(range(1, len(events) + 1))
    by_id = {event.event_id: name(event) for event in events}
    endings = Counter()
    for before, event in pairwise(events):
        kind, fields = name(event), attributes(event)
        if name(before) == "WorkflowTaskStarted":
            assert kind.startswith("WorkflowTask") and kind.endswith(ENDS), "an unbuffered event"
        if kind.startswith(("ActivityTask", "WorkflowTask")) and kind.endswith(ENDS):
            task = kind[: len("ActivityTask")]
            assert by_id[fields.scheduled_event_id] == f"{task}Scheduled"
            if fields.started_event_id or kind.endswith(("Completed", "Failed")):
                assert by_id[fields.started_event_id] == f"{task}Started"
            endings[fields.scheduled_event_id] += 1
        elif kind in ("TimerFired", "TimerCanceled"):
            assert by_id[fields.started_event_id] == "TimerStarted"
            endings[fields.started_event_id] += 1
    assert set(endings.values()) == {1}


@pytest.mark.parametrize("seed", range(3))
async def test_history_is_well_formed_and_holds_each_acknowledged_signal_once(open_wire, seed):
    wires = [await open_wire(), await open_wire()]
    player = Player(wires, seed)
    await wires[0].start(workflow_id="order")
    for _ in range(70):
        await asyncio.gather(player.move(), player.move())

    judge = await open_wire()
    await judge.call("TerminateWorkflowExecution", workflow_execution={"workflow_id": "order"})
    events = await judge.run("order").events()
    check_history(events)
    signals = [attributes(e).signal_name for e in events if name(e) == "WorkflowExecutionSignaled"]
    assert len(signals) == len(set(signals))
    assert player.acknowledged <= set(signals)
    assert player.acknowledged
