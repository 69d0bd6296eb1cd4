"""The one write path of schedules: load, edit, commit under the version that was read.

All edits that are waiting go in one transaction. Nothing is cached, so an idle schedule takes no
memory, and an edit that changes nothing has still seen the truth. If another process wrote
first, a schedule's edits are made again.
"""

import asyncio
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

from perdure.api.errors import ServiceError, Unavailable
from perdure.core.schedules import firing
from perdure.core.schedules.records import Schedule
from perdure.core.time import Instant
from perdure.engine.background import Background
from perdure.engine.ids import Ids
from perdure.store import schedules as store
from perdure.store.database import Database, Plan
from perdure.store.duties import Fence
from perdure.store.schedules import Key, Stored

# Returns the schedule as it should be. None, on either side, is one that does not exist.
type Edit = Callable[[Schedule | None], Schedule | None]

BATCH_SCHEDULES = 128


class Request(NamedTuple):
    edit: Edit
    reply: asyncio.Future[Schedule | None]
    fence: Fence | None


class Decision(NamedTuple):
    schedule: Schedule | None
    row: Stored
    refusals: dict[Request, ServiceError]


class ScheduleWriter:
    def __init__(
        self,
        database: Database,
        ids: Ids,
        background: Background,
        deadline_seen: Callable[[Instant, bool], None],
    ) -> None:
        self._database = database
        self._ids = ids
        self._background = background
        self._deadline_seen = deadline_seen
        self._waiting: dict[Key, list[Request]] = {}
        self.is_settled = True

    async def read(self, key: Key) -> Schedule | None:
        return (await self._database.read(store.load([key])))[key].decode()

    def write(
        self, key: Key, edit: Edit, fence: Fence | None = None
    ) -> asyncio.Future[Schedule | None]:
        """Return the schedule as committed, with any other edits of the same batch."""
        reply = asyncio.get_running_loop().create_future()
        request = Request(fence.around(edit) if fence else edit, reply, fence)
        self._waiting.setdefault(key, []).append(request)
        if self.is_settled:
            self.is_settled = False
            self._background.spawn(self._commit_all())
        return request.reply

    async def _commit_all(self) -> None:
        batch: dict[Key, list[Request]] = {}
        try:
            while keys := list(islice(self._waiting, BATCH_SCHEDULES)):
                batch = {key: self._waiting.pop(key) for key in keys}
                try:
                    await self._commit(batch)
                except Exception as error:
                    for requests in batch.values():
                        _fail(requests, error)
        except asyncio.CancelledError:
            for requests in (*batch.values(), *self._waiting.values()):
                _fail(requests, Unavailable("the engine has stopped"))
            raise
        finally:
            self.is_settled = True

    async def _commit(self, batch: dict[Key, list[Request]]) -> None:
        found = await self._database.read(store.load(batch))
        decisions = {}
        for key, requests in batch.items():
            try:
                decisions[key] = _decide(found[key], requests)
            except Exception as error:  # Our own fault. It need not fail the other schedules.
                _fail(requests, error)
        rows = {key: made.row for key, made in decisions.items() if made.row != found[key]}
        fences = {r.fence for key in rows for r in batch[key] if r not in decisions[key].refusals}
        saved = await self._database.write(_save(rows, self._ids.nonce(), fences)) if rows else ()
        for key, (schedule, row, refusals) in decisions.items():
            if key in rows and key not in saved:
                self._waiting[key] = batch[key] + self._waiting.get(key, [])
                continue
            for request, refusal in refusals.items():
                _fail([request], refusal)
            for request in batch[key]:
                if not request.reply.done():
                    request.reply.set_result(schedule)
            if row.due_at:
                self._deadline_seen(row.due_at, key in rows)


def _save(rows: dict[Key, Stored], version: int, fences: set[Fence | None]) -> Plan[set[Key]]:
    for fence in fences:
        if fence and not (yield from fence.holds()):
            return set()  # All are edited again, and then its edits are refused.
    return (yield from store.save(rows, version))


def _decide(row: Stored, requests: list[Request]) -> Decision:
    schedule, refusals = row.decode(), {}
    for request in requests:
        try:
            schedule = request.edit(schedule)
        except ServiceError as error:
            refusals[request] = error
    due_at = firing.due_at(schedule) if schedule else None
    return Decision(schedule, row.holding(schedule, due_at), refusals)


def _fail(requests: list[Request], error: Exception) -> None:
    for request in requests:
        if not request.reply.done():
            request.reply.set_exception(error)
