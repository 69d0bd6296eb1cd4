"""The customers: orders that arrive by the clock, however slowly the earlier ones are served."""

import asyncio
import itertools
import time
from datetime import timedelta
from random import Random

import msgspec

from drills import checker, orders
from drills.ledger import Entry
from drills.soak.record import Record
from drills.soak.site import QUEUE, Site
from perdure.operator.routes import archive_run, export_history
from perdure.operator.runs.export import checksum_of

# An order that takes longer is a fault.
PATIENCE_S = 120
# One order in this many is exported and archived.
ARCHIVE_EVERY = 15
SCHEDULE_EVERY_S = 5
COUNTED_EVENTS = {
    "workflow_execution_started": "runs of orders and their children",
    "activity_task_completed": "activities",
    "timer_fired": "timers",
    "workflow_execution_signaled": "signals",
    "workflow_execution_update_completed": "updates",
}


class Traffic:
    def __init__(self, site: Site, record: Record, began_s: float) -> None:
        self._site = site
        self._record = record
        self._began_s = began_s

    async def run(self) -> None:
        every = timedelta(seconds=SCHEDULE_EVERY_S)
        schedule = await self._site.client.schedules.create(
            orders.parcel, 0.0, id="sweep", queue=QUEUE, every=every, overlap="buffer_all"
        )
        created_s = time.monotonic()
        await self._arrive()
        due, found = (time.monotonic() - created_s) // SCHEDULE_EVERY_S, await schedule.describe()
        self._record.mix["scheduled runs"] = found.started
        if found.started + found.waiting < due - 1:
            self._record.fault(f"the schedule started {found.started} runs of {due:.0f}")

    async def _arrive(self) -> None:
        plan, at_s = self._record.plan, 0.0
        async with asyncio.TaskGroup() as group:
            for number in itertools.count():
                if at_s >= plan.seconds:
                    return
                await asyncio.sleep(self._began_s + at_s - time.monotonic())
                group.create_task(self._see_through(number))
                at_s += 1 / plan.rate_at(at_s)

    async def _see_through(self, number: int) -> None:
        entry, record = Entry(f"order-{number}"), self._record
        record.mix["orders"] += 1
        with record.attempt(entry.id):
            async with asyncio.timeout(PATIENCE_S):
                client, seconds = self._site.client, record.plan.step_s
                await orders.place(client, QUEUE, entry, Random(number), seconds)
                await self._check(entry)
                if number % ARCHIVE_EVERY == 0:
                    await self._export_and_archive(entry.id)

    async def _check(self, entry: Entry) -> None:
        """At once, before retention takes its histories."""
        record, among = self._record, f"RootWorkflowId = '{entry.id}'"
        for finding in await checker.check(self._site.client, [entry], self._replay, among=among):
            record.fault(" ".join(finding))
        # A customer carries on after a refusal, but nothing here gives cause for one.
        record.expect(f"tries to start {entry.id}", entry.starts, 1)
        acknowledged = len(entry.signals) + len(entry.updates)
        record.expect(f"messages that {entry.id} took", acknowledged, len(entry.sent))
        record.mix.update({"orders checked": 1, "queries": len(entry.answers)})

    async def _export_and_archive(self, order_id: str) -> None:
        operator, record = self._site.operator, self._record
        export = await operator(export_history, order_id)
        checksum = checksum_of(msgspec.to_builtins(export))
        record.expect(f"the checksum of {order_id}'s export", checksum, export.integrity.checksum)
        record.expect(f"the status in {order_id}'s export", export.status, "completed")
        archived = await operator(archive_run, order_id)
        record.expect(f"archiving {order_id}", archived.outcome, "archived")
        record.mix.update(["exports", "archives"])

    async def _replay(self, run: checker.Run) -> None:
        await checker.replay_with_perdure(run)
        kinds = [checker.kind_of(event) for event in run.events]
        self._record.mix.update(COUNTED_EVENTS[kind] for kind in kinds if kind in COUNTED_EVENTS)
        started, taken = run.events[0], run.events[kinds.index("workflow_task_started")]
        waited = taken.event_time.ToDatetime() - started.event_time.ToDatetime()
        self._record.time("from a start to its first task", waited.total_seconds())
