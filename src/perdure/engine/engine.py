"""The engine as its users see it: open it, call it, close it."""

import asyncio
import contextlib
import os
from collections.abc import Awaitable
from functools import partial
from typing import Self

from google.protobuf.message import Message

from perdure.api.errors import AlreadyExists, PerdureError, Unavailable, UnusableDatabase
from perdure.core.audit import TARGETS, method_of
from perdure.core.records import Namespace
from perdure.core.time import Instant
from perdure.engine import audit, calls
from perdure.engine.admission import Admission
from perdure.engine.calls.roles import roles_for
from perdure.engine.clock import Clock
from perdure.engine.ids import Ids
from perdure.engine.namespaces import DEFAULT
from perdure.engine.node import Caller, Node, Settings
from perdure.store import open_database, schedules
from perdure.store.channels import Channel, channels_for
from perdure.store.database import Database
from perdure.store.schema import Leave
from perdure.store.work import next_deadline

CHECK_S = 2
DRAIN_S = 5
AUDITED = frozenset(kind for kind in calls.HANDLERS if method_of(kind) in TARGETS)


class Engine:
    """A `Service` in this process. It belongs to the event loop that opened it."""

    def __init__(self, node: Node) -> None:
        self.node = node
        self.admission = Admission(node.background, self._flush)
        self._process = os.getpid()
        self._closed = False
        # The methods that this node serves with no more ado.
        self._plain = {
            kind: handler
            for kind, handler in calls.HANDLERS.items()
            if kind not in AUDITED and node.topology.has(*roles_for(kind))
        }

    @classmethod
    async def open(
        cls,
        db: str | os.PathLike[str],
        settings: Settings | None = None,
        clock: Clock | None = None,
    ) -> Self:
        """Open a SQLite path, ":memory:" or a PostgreSQL URL, creating the tables if need be."""
        settings = settings or Settings()
        channels = channels_for(db, settings.redis_url)
        leave = Leave.USE if settings.visiting else Leave.CREATE_OR_MIGRATE
        database = await open_database(db, leave)
        return await cls.start(database, channels, settings, clock or Clock(), Ids())

    @classmethod
    async def start(
        cls, database: Database, channels: list[Channel], settings: Settings, clock: Clock, ids: Ids
    ) -> Self:
        """These are all that the engine knows of the world, so a simulation can supply its own."""
        node = Node(database, channels, settings, clock, ids)
        try:
            await node.check()
            await node.catalog.refresh()
            with contextlib.suppress(AlreadyExists):
                await node.namespaces.register(
                    Namespace(0, DEFAULT, node.ids.uuid(node.clock.now()))
                )
            first_namespace = await node.namespaces.by_id(1)
        except BaseException as error:
            await database.close()
            if isinstance(error, Unavailable):
                raise UnusableDatabase(f"cannot use {database.name}: {error}") from None
            raise
        node.start(first_namespace.uuid)
        return cls(node)

    def call[Reply: Message](
        self, request: Message, reply: type[Reply], *, timeout_s: float | None = None
    ) -> Awaitable[Reply]:
        if os.getpid() != self._process:  # Its threads did not come along, so a call would hang.
            raise PerdureError("this engine was opened before a fork; open one in each process")
        return self.answer(request, Caller(timeout_s, True))  # type: ignore[return-value]

    def answer(self, request: Message, caller: Caller) -> Awaitable[Message]:
        """Like `call`, for a front that serves others."""
        if caller.in_process:  # The request is in its memory already, so refusing would free none.
            return self._dispatch(request, caller)
        return self.admission.admit(request, partial(self._dispatch, request, caller))

    def _dispatch(self, request: Message, caller: Caller) -> Awaitable[Message]:
        if self._closed:
            raise Unavailable("the engine has stopped")
        if handler := self._plain.get(type(request)):
            return handler(self.node, request, caller)
        act = partial(calls.handler_of(type(request)), self.node, request, caller)
        self.node.topology.require(*roles_for(type(request)))
        actor = audit.local_actor() if caller.in_process else audit.actor_of(caller.credential)
        return self.node.audit.perform(self.node.audit.draft(request, actor), act)

    async def check(self) -> None:
        """Raise `Unavailable` unless the engine can take work now."""
        if self.node.stopping:
            raise Unavailable("the engine is stopping")
        self.node.check_room()
        try:
            async with asyncio.timeout(CHECK_S):
                await self.node.check()
        except TimeoutError:
            raise Unavailable(f"the database did not answer within {CHECK_S} s") from None

    async def next_deadline(self) -> Instant | None:
        """The earliest stored deadline, once writes and letters under way have landed."""
        await self._settle()
        # Workflows first: a run's end stays due there until its schedule has heard of it.
        read = self.node.database.read
        deadlines = await read(next_deadline(0)), await read(schedules.next_due(0))
        return min(filter(None, deadlines), default=None)

    def end_polls(self) -> None:
        """Answer every long poll now, so that a server can stop without cutting any off."""
        self.node.stopping = True
        self.node.matching.close()
        self.node.writer.end_waits()

    async def close(self) -> None:
        if self._closed:
            return
        self._closed = True
        self.end_polls()
        with contextlib.suppress(TimeoutError):
            async with asyncio.timeout(DRAIN_S):
                await self._settle()
        await self.node.tallies.close()
        await self.node.wakeups.leave()
        await self.node.background.stop()
        self.node.writer.abandon()
        await asyncio.gather(self.node.duty.resign(), self.node.members.leave())
        await self.node.database.close()

    async def _flush(self) -> None:
        await self.node.writer.flush(await self.node.namespaces.by_id(1))

    async def _settle(self) -> None:
        await asyncio.sleep(0)
        while not (self.node.writer.is_settled and self.node.courier.is_settled):
            await asyncio.sleep(0.001)
