"""`client.schedules` for code that has no event loop. See `schedules` for what each call does."""

from collections.abc import Callable, Coroutine
from datetime import datetime
from typing import TYPE_CHECKING, Any, TypeVarTuple, Unpack

from perdure.sdk.options import text
from perdure.sdk.schedule_options import Overlap, ScheduleOptions
from perdure.sdk.schedules import IfExists, ScheduleDescription, ScheduleSummary

if TYPE_CHECKING:
    from perdure.sdk.blocking import BlockingClient

Args = TypeVarTuple("Args")


class BlockingSchedule:
    def __init__(self, client: "BlockingClient", id: str) -> None:
        self.id = id
        self._call = client.call

    def describe(self) -> ScheduleDescription:
        return self._call(lambda c: c.schedules.handle(self.id).describe())

    def pause(self, note: str = "paused") -> None:
        self._call(lambda c: c.schedules.handle(self.id).pause(note))

    def resume(self, note: str = "resumed") -> None:
        self._call(lambda c: c.schedules.handle(self.id).resume(note))

    def trigger(self, *, overlap: Overlap = "buffer_all") -> None:
        self._call(lambda c: c.schedules.handle(self.id).trigger(overlap=overlap))

    def backfill(self, start: datetime, end: datetime, *, overlap: Overlap = "buffer_all") -> None:
        self._call(lambda c: c.schedules.handle(self.id).backfill(start, end, overlap=overlap))

    def update(self, **options: Unpack[ScheduleOptions]) -> None:
        self._call(lambda c: c.schedules.handle(self.id).update(**options))

    def delete(self) -> None:
        self._call(lambda c: c.schedules.handle(self.id).delete())


class BlockingSchedules:
    def __init__(self, client: "BlockingClient") -> None:
        self._client = client

    def create(
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
        *args: *Args,
        id: str,
        queue: str,
        paused: bool = False,
        if_exists: IfExists = "fail",
        **options: Unpack[ScheduleOptions],
    ) -> BlockingSchedule:
        self._client.call(
            lambda c: c.schedules.create(
                workflow, *args, id=id, queue=queue, paused=paused, if_exists=if_exists, **options
            )
        )
        return self.handle(id)

    def handle(self, id: str) -> BlockingSchedule:
        return BlockingSchedule(self._client, text("id", id))

    def list(self, query: str = "") -> list[ScheduleSummary]:
        return self._client.call(lambda c: c.schedules.list(query))
