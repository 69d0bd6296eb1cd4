"""Steady work for a server that is being mistreated, and the audit of what became of it."""

import asyncio
import random
from collections import Counter
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.common import RetryPolicy
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner

from tests.faults import SEED
from tests.faults.processes import worker
from tests.harness import eventually
from tests.workflows.wire import Wire, attributes, decode, encode, name, names, new_id

CUSTOMERS = 16
ITEMS = ["first", "second", "third"]
# A task that a fault swallows comes back after this long.
LEASE = timedelta(seconds=2)
PATIENCE_SECONDS = 90

# What the SDK reports when its own deadline passes, and when a connection breaks under a call.
TIMED_OUT = {RPCStatusCode.DEADLINE_EXCEEDED, RPCStatusCode.CANCELLED}
DISCONNECTED = {RPCStatusCode.UNAVAILABLE, RPCStatusCode.UNKNOWN, RPCStatusCode.CANCELLED}


@workflow.defn
class Order:
    """Charges for each item that is signalled, sleeps, and ships with a child workflow."""

    def __init__(self):
        self.items = []

    @workflow.signal
    def add(self, item: str):
        self.items.append(item)

    @workflow.run
    async def run(self) -> list[str]:
        receipts = []
        while len(receipts) < len(ITEMS):
            await workflow.wait_condition(lambda: len(self.items) > len(receipts))
            receipts.append(
                await workflow.execute_activity(
                    "charge",
                    self.items[len(receipts)],
                    start_to_close_timeout=LEASE,
                    retry_policy=RetryPolicy(timedelta(milliseconds=50), backoff_coefficient=1),
                )
            )
        await workflow.sleep(0.01)
        return await workflow.execute_child_workflow(
            Shipment.run, receipts, id=f"{workflow.info().workflow_id}-shipment", task_timeout=LEASE
        )


@workflow.defn
class Shipment:
    @workflow.run
    async def run(self, receipts: list[str]) -> list[str]:
        return receipts


@dataclass
class Finished:
    """What a customer was told."""

    id: str
    run_id: str
    receipts: list[str]


class Load:
    """Customers who each place one order after another, as careful clients do.

    A call that fails with one of the `tolerated` statuses is sent again with the same request ID.
    Any other status fails the test.
    """

    def __init__(self, client, tolerated, first_deadlines_ms=(30_000,)):
        self.wire = Wire(client, new_id())
        self.finished = []
        self.writes = 0
        self.failed_writes = 0
        self.random = random.Random(SEED)
        self._tolerated = tolerated
        self._first_deadlines_ms = first_deadlines_ms
        self._charges = Counter()
        self._open = True
        self._customers = []

    @asynccontextmanager
    async def running(self):
        """Run during the block. Then let the open orders finish, and audit every one."""
        client, queue = self.wire.client, self.wire.queue
        options = {"sticky_queue_schedule_to_start_timeout": LEASE / 2}
        async with worker(client, queue, [Order, Shipment], [self._charge], **options):
            self._customers = [asyncio.create_task(self._customer()) for _ in range(CUSTOMERS)]
            try:
                await self.progress()
                yield self
                self._open = False
                await asyncio.wait_for(asyncio.gather(*self._customers), PATIENCE_SECONDS)
            finally:
                for customer in self._customers:
                    customer.cancel()
        await self._audit()

    async def progress(self, orders=5):
        """Wait until this many more orders have finished."""
        goal = len(self.finished) + orders
        await self.until(lambda: len(self.finished) >= goal)

    async def until(self, condition):
        def holds():
            for customer in self._customers:
                if customer.done():
                    customer.result()
            return condition()

        await eventually(holds, PATIENCE_SECONDS)

    @activity.defn(name="charge")
    async def _charge(self, item: str) -> str:
        info = activity.info()
        receipt = f"{info.workflow_id} {item} {info.attempt}"
        self._charges[receipt] += 1
        return receipt

    async def _customer(self):
        while self._open:
            run = await self._write(
                self.wire.start,
                workflow_id=new_id(),
                workflow_type={"name": "Order"},
                workflow_task_timeout=LEASE,
            )
            for item in ITEMS:
                # So that signals land in every phase of a workflow task.
                await asyncio.sleep(self.random.uniform(0, 0.1))
                await self._write(run.signal, signal_name="add", input=encode(item))
            self.finished.append(Finished(run.id, run.run_id, await self._result(run)))

    async def _write(self, call, **fields):
        self.writes += 1
        request_id = new_id()
        deadline = timedelta(milliseconds=self.random.choice(self._first_deadlines_ms))
        while True:
            try:
                return await call(request_id=request_id, timeout=deadline, **fields)
            except RPCError as error:
                await self._tolerate(error)
                self.failed_writes += 1
                deadline = timedelta(seconds=30)

    async def _result(self, run):
        only_the_end = {"history_event_filter_type": "HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT"}
        while True:
            try:
                for event in (await run.page(wait_new_event=True, **only_the_end)).history.events:
                    assert name(event) == "WorkflowExecutionCompleted", event
                    return decode(attributes(event).result)[0]
            except RPCError as error:
                await self._tolerate(error)

    async def _tolerate(self, error):
        if error.status not in self._tolerated:
            raise AssertionError(f"a call got {error.status.name}: {error.message}") from error
        await asyncio.sleep(0.1)

    async def _audit(self):
        assert [receipt for receipt, count in self._charges.items() if count > 1] == []
        histories = []
        for order in self.finished:
            # By workflow ID alone, so that a second run would be the one found.
            pair = [
                await self.wire.client.get_workflow_handle(workflow_id).fetch_history()
                for workflow_id in (order.id, f"{order.id}-shipment")
            ]
            self._audit_order(order, *(history.events for history in pair))
            histories += pair

        async def each_history():
            for history in histories:
                yield history

        replayer = Replayer(
            workflows=[Order, Shipment], workflow_runner=UnsandboxedWorkflowRunner()
        )
        await replayer.replay_workflows(each_history())

    def _audit_order(self, order, events, child_events):
        def recorded(kind):
            return [attributes(event) for event in events if name(event) == kind]

        [started] = recorded("WorkflowExecutionStarted")
        assert started.original_execution_run_id == order.run_id
        assert [decode(each.input)[0] for each in recorded("WorkflowExecutionSignaled")] == ITEMS

        receipts = [decode(each.result)[0] for each in recorded("ActivityTaskCompleted")]
        attempts = [each.attempt for each in recorded("ActivityTaskStarted")]
        assert receipts == [f"{order.id} {i} {a}" for i, a in zip(ITEMS, attempts, strict=True)]
        assert receipts == order.receipts == decode(attributes(events[-1]).result)[0]
        assert len(recorded("TimerFired")) == 1

        [child] = recorded("ChildWorkflowExecutionStarted")
        assert len(recorded("ChildWorkflowExecutionCompleted")) == 1
        child_run_id = attributes(child_events[0]).original_execution_run_id
        assert child_run_id == child.workflow_execution.run_id

        for history in (events, child_events):
            assert [event.event_id for event in history] == list(range(1, len(history) + 1))
            assert names(history)[-1] == "WorkflowExecutionCompleted"
