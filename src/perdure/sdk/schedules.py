"""`client.schedules`: workflows that start by the clock, and a handle on each schedule."""

import builtins
from collections.abc import Callable, Coroutine
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal, Unpack
from uuid import uuid4

from temporalio.api.schedule import v1 as messages
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import AlreadyExists, FailedPrecondition
from perdure.sdk.connection import Connection
from perdure.sdk.definitions import name_and_signature
from perdure.sdk.descriptions import Status, status_of
from perdure.sdk.errors import DefinitionError
from perdure.sdk.options import choice, text
from perdure.sdk.schedule_options import OVERLAPS, Overlap, ScheduleOptions, instant, write_options

IfExists = Literal["fail", "update"]
UPDATE_ATTEMPTS = 10


@dataclass(frozen=True)
class ScheduledRun:
    id: str
    run_id: str
    scheduled_at: datetime
    started_at: datetime
    status: Status


@dataclass(frozen=True)
class ScheduleSummary:
    id: str
    workflow: str
    paused: bool
    note: str
    next_times: tuple[datetime, ...]
    """As if it were not paused."""
    recent_runs: tuple[ScheduledRun, ...]
    """The oldest first."""


@dataclass(frozen=True)
class ScheduleDescription(ScheduleSummary):
    queue: str
    time_zone: str
    remaining: int | None
    """What is left of its `limit`."""
    running: tuple[str, ...]
    """The IDs of its open workflows."""
    started: int
    waiting: int
    skipped: int
    """By the overlap policy."""
    missed: int
    """For being later than `catch_up` allows."""
    dropped: int
    """By a pause or an update while they were waiting, or because they could not start."""


class Schedule:
    """A handle on one schedule. Its methods raise `NotFound` if there is none with this ID."""

    def __init__(self, connection: Connection, id: str) -> None:
        self.id = id
        self._connection = connection

    def __repr__(self) -> str:
        return f"<schedule {self.id!r}>"

    async def describe(self) -> ScheduleDescription:
        reply = await self._read()
        start, state, info = reply.schedule.action.start_workflow, reply.schedule.state, reply.info
        return ScheduleDescription(
            id=self.id,
            workflow=start.workflow_type.name,
            paused=state.paused,
            note=state.notes,
            next_times=tuple(each.ToDatetime(UTC) for each in info.future_action_times),
            recent_runs=tuple(map(_run, info.recent_actions)),
            queue=start.task_queue.name,
            time_zone=reply.schedule.spec.timezone_name or "UTC",
            remaining=state.remaining_actions if state.limited_actions else None,
            running=tuple(each.workflow_id for each in info.running_workflows),
            started=info.action_count,
            waiting=info.buffer_size,
            skipped=info.overlap_skipped,
            missed=info.missed_catchup_window,
            dropped=info.buffer_dropped,
        )

    async def pause(self, note: str = "paused") -> None:
        """Start no more runs, except by trigger or backfill. Open runs go on."""
        await self._patch(messages.SchedulePatch(pause=text("note", note)))

    async def resume(self, note: str = "resumed") -> None:
        """Go on from now. The times that passed meanwhile are not made up for."""
        await self._patch(messages.SchedulePatch(unpause=text("note", note)))

    async def trigger(self, *, overlap: Overlap = "buffer_all") -> None:
        """Start a run now or, by default, once the open one has ended."""
        patch = messages.SchedulePatch()
        patch.trigger_immediately.overlap_policy = choice("overlap", overlap, OVERLAPS)
        await self._patch(patch)

    async def backfill(
        self, start: datetime, end: datetime, *, overlap: Overlap = "buffer_all"
    ) -> None:
        """Start a run for each time from `start` to `end` inclusive; by default, one by one."""
        patch = messages.SchedulePatch()
        period = patch.backfill_request.add(overlap_policy=choice("overlap", overlap, OVERLAPS))
        period.start_time.FromDatetime(instant("start", start))
        period.end_time.FromDatetime(instant("end", end))
        await self._patch(patch)

    async def update(self, **options: Unpack[ScheduleOptions]) -> None:
        """Change the options that are given, and keep the others."""
        await self._revise(lambda schedule: write_options(options, schedule))

    async def delete(self) -> None:
        """Its open runs go on."""
        request = rpc.DeleteScheduleRequest(
            namespace=self._connection.namespace,
            schedule_id=self.id,
            identity=self._connection.identity,
        )
        await self._connection.call(request, rpc.DeleteScheduleResponse)

    async def _read(self) -> rpc.DescribeScheduleResponse:
        namespace = self._connection.namespace
        request = rpc.DescribeScheduleRequest(namespace=namespace, schedule_id=self.id)
        return await self._connection.call(request, rpc.DescribeScheduleResponse)

    async def _revise(self, change: Callable[[messages.Schedule], None]) -> None:
        for attempt in range(1, UPDATE_ATTEMPTS + 1):
            found = await self._read()
            change(found.schedule)
            request = rpc.UpdateScheduleRequest(
                schedule=found.schedule, conflict_token=found.conflict_token
            )
            try:
                await self._send(request, rpc.UpdateScheduleResponse)
                return
            except FailedPrecondition:  # Someone else changed it first.
                if attempt == UPDATE_ATTEMPTS:
                    raise

    async def _patch(self, patch: messages.SchedulePatch) -> None:
        await self._send(rpc.PatchScheduleRequest(patch=patch), rpc.PatchScheduleResponse)

    async def _send(
        self,
        request: rpc.CreateScheduleRequest | rpc.UpdateScheduleRequest | rpc.PatchScheduleRequest,
        reply: type[Any],
    ) -> None:
        request.namespace, request.identity = self._connection.namespace, self._connection.identity
        request.schedule_id, request.request_id = self.id, str(uuid4())
        await self._connection.call(request, reply)


class Schedules:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def create[*Args](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
        *args: *Args,
        id: str,
        queue: str,
        paused: bool = False,
        if_exists: IfExists = "fail",
        **options: Unpack[ScheduleOptions],
    ) -> Schedule:
        """Start the workflow at the times of `cron` or `every`, each run as "<id>-<time>".

        With `if_exists="update"`, an application can declare its schedules whenever it starts.
        That undoes neither a pause nor the use of a `limit`.
        """
        replaces = choice("if_exists", if_exists, {"fail": False, "update": True})
        wanted = messages.Schedule(state=messages.ScheduleState(paused=paused))
        write_options(options, wanted)
        if not options.keys() & {"cron", "every"}:
            raise DefinitionError('a schedule needs its times, like cron="0 9 * * *" or every=...')
        start = wanted.action.start_workflow
        start.workflow_type.name, signature = name_and_signature(workflow)
        start.workflow_id, start.task_queue.name = text("id", id), text("queue", queue)
        signature.write_arguments(args, None, start.input)

        def replace(existing: messages.Schedule) -> None:
            state = wanted.state
            state.paused, state.notes = existing.state.paused, existing.state.notes
            if state.limited_actions and existing.state.limited_actions:
                state.remaining_actions = existing.state.remaining_actions
            existing.CopyFrom(wanted)

        handle = self.handle(id)
        try:
            await handle._send(
                rpc.CreateScheduleRequest(schedule=wanted), rpc.CreateScheduleResponse
            )
        except AlreadyExists:
            if not replaces:
                raise
            await handle._revise(replace)
        return handle

    def handle(self, id: str) -> Schedule:
        return Schedule(self._connection, text("id", id))

    async def list(self, query: str = "") -> builtins.list[ScheduleSummary]:
        """All schedules, or those that match a filter such as "TemporalSchedulePaused = true"."""
        request = rpc.ListSchedulesRequest(namespace=self._connection.namespace, query=query)
        pages = self._connection.pages(request, rpc.ListSchedulesResponse)
        return [_summary(entry) async for page in pages for entry in page.schedules]


def _summary(entry: messages.ScheduleListEntry) -> ScheduleSummary:
    return ScheduleSummary(
        id=entry.schedule_id,
        workflow=entry.info.workflow_type.name,
        paused=entry.info.paused,
        note=entry.info.notes,
        next_times=tuple(each.ToDatetime(UTC) for each in entry.info.future_action_times),
        recent_runs=tuple(map(_run, entry.info.recent_actions)),
    )


def _run(result: messages.ScheduleActionResult) -> ScheduledRun:
    return ScheduledRun(
        id=result.start_workflow_result.workflow_id,
        run_id=result.start_workflow_result.run_id,
        scheduled_at=result.schedule_time.ToDatetime(UTC),
        started_at=result.actual_time.ToDatetime(UTC),
        status=status_of(result.start_workflow_status),
    )
