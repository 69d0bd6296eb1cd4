"""The service that fires schedules. It sleeps until the earliest is due, and keeps none in memory.

Any number of processes may act on one schedule at once, and any may die between two steps.
`core.schedules` explains why each time still fires exactly once.
"""

import asyncio
import logging
from collections.abc import Callable
from functools import partial
from weakref import WeakValueDictionary

from temporalio.api.workflow.v1 import NewWorkflowExecutionInfo

from perdure.api.errors import InvalidArgument, Unavailable
from perdure.core.records import Namespace, Origin, ScheduledRunClosed
from perdure.core.schedules import firing, launches
from perdure.core.schedules.firing import NotStarted, Started
from perdure.core.schedules.records import Action, Schedule
from perdure.core.time import SECOND, Instant
from perdure.engine.alarm import NEVER, Alarm
from perdure.engine.background import Background
from perdure.engine.clock import Clock
from perdure.engine.ids import Ids
from perdure.engine.namespaces import Namespaces
from perdure.engine.schedule_writer import BATCH_SCHEDULES, ScheduleWriter
from perdure.engine.writer import Writer
from perdure.store import schedules as store
from perdure.store.database import Database
from perdure.store.schedules import Key

log = logging.getLogger("perdure.engine")

SCHEDULES_AT_ONCE = 10_000
RETRY_DELAY = SECOND
# Whoever writes a schedule also fires it, so looking for others' writes matters only if they stop.
DOUBT_DELAY = SECOND


class Scheduler:
    def __init__(
        self,
        database: Database,
        workflows: Writer,
        namespaces: Namespaces,
        clock: Clock,
        ids: Ids,
        background: Background,
    ) -> None:
        self._database = database
        self._workflows = workflows
        self._namespaces = namespaces
        self._clock = clock
        self._background = background
        self.alarm = Alarm(clock, self.fire_once)
        self.writer = ScheduleWriter(database, ids, background, self.alarm.expect)
        # Only saves work: a second step would repeat the starts of the first, to no effect.
        self._turns: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def doubt(self) -> None:
        """Another process may have written a schedule."""
        self.alarm.expect(self._clock.now() + DOUBT_DELAY)

    async def fire_once(self, now: Instant) -> Instant:
        """Take one step with each schedule that is due by `now`. Return when to look again."""
        keys, upcoming = await self._database.read(store.due(now, SCHEDULES_AT_ONCE))
        again_at = now if len(keys) == SCHEDULES_AT_ONCE else upcoming or NEVER
        for first in range(0, len(keys), BATCH_SCHEDULES):
            steps = (self._try_step(key, now) for key in keys[first : first + BATCH_SCHEDULES])
            if not all(await asyncio.gather(*steps)):
                again_at = min(again_at, now + RETRY_DELAY)
        return again_at

    async def hurry(self, key: Key, patience_s: float) -> None:
        """Take a step now, so that a caller finds its trigger's run as soon as it is answered."""

        async def step() -> None:
            await self._try_step(key, self._clock.now())

        await asyncio.wait([self._background.spawn(step())], timeout=patience_s)

    async def hear(
        self, namespace: Namespace, workflow_id: str, report: ScheduledRunClosed
    ) -> None:
        record = partial(firing.record_end, workflow_id=workflow_id, report=report)
        await self._change((namespace.id, report.origin.schedule_id), record)

    async def _try_step(self, key: Key, now: Instant) -> bool:
        try:
            async with self._turns.setdefault(key, asyncio.Lock()):
                await self._step(key, now)
        except Unavailable:  # The health probe reports an outage, once.
            return False
        except Exception:
            log.exception("schedule_failed", extra={"schedule_id": key[1]})
            return False
        return True

    async def _step(self, key: Key, now: Instant) -> None:
        namespace = await self._namespaces.by_id(key[0])
        # An edit of nothing rather than a read, as it joins a batch and corrects a stale deadline.
        schedule = await self.writer.write(key, lambda found: found)
        if schedule is None or (firing.due_at(schedule) or NEVER) > now:
            return
        if not schedule.starting:  # Or else first finish what an earlier step began.
            last_number = schedule.last_number
            if blocker := schedule.blocker:
                origin = Origin(schedule.id, schedule.request_id_of(blocker), blocker.started_at)
                look = partial(launches.look, origin=origin, first_run_id=blocker.run_id)
                if report := await self._workflows.run(namespace, blocker.workflow_id, look):
                    await self.hear(namespace, blocker.workflow_id, report)
            advance = partial(firing.advance, now=now, last_number=last_number)
            schedule = await self._change(key, advance)
        if schedule:
            await self._carry_out(namespace, schedule)

    async def _carry_out(self, namespace: Namespace, schedule: Schedule) -> None:
        key = namespace.id, schedule.id
        if schedule.starting:
            start = NewWorkflowExecutionInfo.FromString(schedule.cargo.start)
            outcomes = await asyncio.gather(
                *(self._start(namespace, schedule, start, each) for each in schedule.starting)
            )
            await self._change(key, partial(firing.record_starts, outcomes=outcomes))
        for action in schedule.running:
            if action.stop != action.stopped:
                stop = partial(launches.stop, first_run_id=action.run_id, policy=action.stop)
                await self._workflows.run(namespace, action.workflow_id, stop)
                request_id = schedule.request_id_of(action)
                record = partial(firing.record_stop, request_id=request_id, policy=action.stop)
                await self._change(key, record)

    async def _start(
        self,
        namespace: Namespace,
        schedule: Schedule,
        start: NewWorkflowExecutionInfo,
        action: Action,
    ) -> Started | NotStarted:
        request = launches.request_for(schedule, start, action)
        rule = partial(launches.start, request=request, schedule_id=schedule.id)
        for workflow_id in launches.workflow_ids(schedule, action):
            try:
                started = await self._workflows.run(namespace, workflow_id, rule, likely_new=True)
            except InvalidArgument as error:
                details = {"schedule_id": schedule.id, "reason": str(error)}
                log.warning("scheduled_start_refused", extra=details)
                return NotStarted(request.request_id, refusal=str(error))
            if started:
                return started
        return NotStarted(request.request_id)

    async def _change(self, key: Key, rule: Callable[[Schedule], None]) -> Schedule | None:
        def edit(schedule: Schedule | None) -> Schedule | None:
            if schedule:  # Or else it has been deleted, and its runs go on without it.
                rule(schedule)
            return schedule

        return await self.writer.write(key, edit)
