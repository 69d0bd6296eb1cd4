"""The service that fires schedules. It sleeps until the earliest is due, and keeps none in memory.

Only the holder of scheduler duty takes steps. It may die or lose the duty between any two, and
`core.schedules` explains why each time still fires exactly once.
"""

import asyncio
import logging
from collections.abc import Callable
from contextlib import suppress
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
from perdure.engine.duty import Duty
from perdure.engine.ids import Ids
from perdure.engine.namespaces import Namespaces
from perdure.engine.schedule_writer import BATCH_SCHEDULES, ScheduleWriter
from perdure.engine.writer import Writer
from perdure.store import schedules as store
from perdure.store.database import Database
from perdure.store.duties import Fence
from perdure.store.schedules import Key

log = logging.getLogger("perdure.engine")

SCHEDULES_AT_ONCE = 10_000
RETRY_DELAY = SECOND
# Others may write many times a second, and few of their writes are to schedules.
DOUBT_DELAY = SECOND // 10
# How long a caller waits for the holder of the duty to take a step, and how often it looks.
HOLDER_PATIENCE_S, HOLDER_LOOK_S = 2.0, 0.02


class Scheduler:
    def __init__(
        self,
        database: Database,
        workflows: Writer,
        namespaces: Namespaces,
        duty: Duty,
        clock: Clock,
        ids: Ids,
        background: Background,
    ) -> None:
        self._database = database
        self._workflows = workflows
        self._namespaces = namespaces
        self._duty = duty
        self._clock = clock
        self._background = background
        self.alarm = Alarm(clock, self.fire_once)
        self.writer = ScheduleWriter(database, ids, background, self._deadline_seen)
        # Told of each deadline that this process writes.
        self.on_deadline: list[Callable[[Instant], None]] = []
        self._resting_until: Instant = 0
        # Only saves work: a second step would repeat the starts of the first, to no effect.
        self._turns: WeakValueDictionary[Key, asyncio.Lock] = WeakValueDictionary()

    def doubt(self) -> None:
        """Another process may have written a schedule."""
        self.alarm.expect(self._clock.now() + DOUBT_DELAY)

    async def fire_once(self, now: Instant) -> Instant:
        """Take one step with each schedule that is due by `now`. Return when to look again."""
        if not self._duty.offered:
            return NEVER
        keys, upcoming = await self._database.read(store.due(now, SCHEDULES_AT_ONCE))
        again_at = now if len(keys) == SCHEDULES_AT_ONCE else upcoming or NEVER
        for first in range(0, len(keys), BATCH_SCHEDULES):
            fence = await self._duty.hold()
            if fence is None:
                return now + RETRY_DELAY
            steps = (self._try_step(k, now, fence) for k in keys[first : first + BATCH_SCHEDULES])
            if not all(await asyncio.gather(*steps)):
                again_at = min(again_at, now + RETRY_DELAY)
        return again_at

    async def hurry(self, key: Key, patience_s: float) -> None:
        """Take a step now, so that a caller finds its trigger's run as soon as it is answered."""

        async def step() -> None:
            with suppress(Unavailable):
                if fence := await self._duty.hold():
                    await self._try_step(key, self._clock.now(), fence)
                else:
                    await self._await_holder(key)

        await asyncio.wait([self._background.spawn(step())], timeout=patience_s)

    async def hear(
        self, namespace: Namespace, workflow_id: str, report: ScheduledRunClosed
    ) -> None:
        record = partial(firing.record_end, workflow_id=workflow_id, report=report)
        await self._change((namespace.id, report.origin.schedule_id), record, None)

    def _deadline_seen(self, due_at: Instant, is_written: bool) -> None:
        # A step that keeps failing reads its own overdue deadline each time.
        self.alarm.expect(due_at if is_written else max(due_at, self._resting_until))
        for callback in self.on_deadline if is_written else ():
            callback(due_at)

    async def _await_holder(self, key: Key) -> None:
        for _ in range(int(HOLDER_PATIENCE_S / HOLDER_LOOK_S)):
            await asyncio.sleep(HOLDER_LOOK_S)
            schedule = await self.writer.read(key)
            if schedule is None or firing.due_at(schedule) != firing.AT_ONCE:
                return

    async def _try_step(self, key: Key, now: Instant, fence: Fence) -> bool:
        try:
            async with self._turns.setdefault(key, asyncio.Lock()):
                await self._step(key, now, fence)
        except Unavailable:  # The health probe reports an outage, once.
            return False
        except Exception:
            log.exception("schedule_failed", extra={"schedule_id": key[1]})
            self._resting_until = self._clock.now() + RETRY_DELAY
            return False
        return True

    async def _step(self, key: Key, now: Instant, fence: Fence) -> None:
        namespace = await self._namespaces.by_id(key[0])
        # An edit of nothing rather than a read, as it joins a batch and corrects a stale deadline.
        schedule = await self.writer.write(key, lambda found: found, fence)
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
            schedule = await self._change(key, advance, fence)
        if schedule:
            await self._carry_out(namespace, schedule, fence)

    async def _carry_out(self, namespace: Namespace, schedule: Schedule, fence: Fence) -> None:
        key = namespace.id, schedule.id
        if schedule.starting:
            start = NewWorkflowExecutionInfo.FromString(schedule.cargo.start)
            outcomes = await asyncio.gather(
                *(
                    self._start(namespace, schedule, start, each, fence)
                    for each in schedule.starting
                )
            )
            await self._change(key, partial(firing.record_starts, outcomes=outcomes), fence)
        for action in schedule.running:
            if action.stop != action.stopped:
                stop = partial(launches.stop, first_run_id=action.run_id, policy=action.stop)
                await self._workflows.run_fenced(fence, namespace, action.workflow_id, stop)
                request_id = schedule.request_id_of(action)
                record = partial(firing.record_stop, request_id=request_id, policy=action.stop)
                await self._change(key, record, fence)

    async def _start(
        self,
        namespace: Namespace,
        schedule: Schedule,
        start: NewWorkflowExecutionInfo,
        action: Action,
        fence: Fence,
    ) -> Started | NotStarted:
        request = launches.request_for(schedule, start, action)
        rule = partial(launches.start, request=request, schedule_id=schedule.id)
        for workflow_id in launches.workflow_ids(schedule, action):
            try:
                started = await self._workflows.run_fenced(
                    fence, namespace, workflow_id, rule, likely_new=True
                )
            except InvalidArgument as error:
                details = {"schedule_id": schedule.id, "reason": str(error)}
                log.warning("scheduled_start_refused", extra=details)
                return NotStarted(request.request_id, refusal=str(error))
            if started:
                return started
        return NotStarted(request.request_id)

    async def _change(
        self, key: Key, rule: Callable[[Schedule], None], fence: Fence | None
    ) -> Schedule | None:
        def edit(schedule: Schedule | None) -> Schedule | None:
            if schedule:  # Or else it has been deleted, and its runs go on without it.
                rule(schedule)
            return schedule

        return await self.writer.write(key, edit, fence)
