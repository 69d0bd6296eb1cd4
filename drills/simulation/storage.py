"""One real SQLite database, which each node reaches over a connection that can fail."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from functools import cache

import apsw

from drills.simulation.world import World
from perdure.api.errors import Unavailable
from perdure.store import schema, sqlite
from perdure.store.channels import Receive, Send
from perdure.store.database import Plan, Runner


@cache
def _empty() -> tuple[sqlite.Connection, bytes]:
    connection = sqlite.Connection(":memory:", apsw.SQLITE_OPEN_READWRITE)
    connection.run_and_commit(schema.migrate("", sqlite.LIST_TABLES, sqlite.DIALECT))
    return connection, connection.sqlite.serialize("main")


class Storage:
    def __init__(self) -> None:
        self.connection, empty = _empty()
        self.connection.roll_back()
        self.connection.sqlite.deserialize("main", empty)
        self.lock = asyncio.Lock()
        self.listeners: dict[Receive, None] = {}


class Link:
    """A node's `Database`, and its `Channel` for wake-ups."""

    name = kind = "simulation"

    def __init__(self, world: World, storage: Storage) -> None:
        self._world = world
        self._storage = storage
        self.is_cut = False

    async def read[T](self, plan: Plan[T]) -> T:
        """Others may commit between two statements, as on PostgreSQL."""
        await self._travel()
        result = None
        while True:
            try:
                statement = plan.send(result)
            except StopIteration as finished:
                await self._travel()
                return finished.value
            async with self._storage.lock:
                result = self._storage.connection.run(_only(statement))
            if self._world.happens(0.1):
                await self._world.hop()

    search = read

    async def write[T](self, plan: Plan[T]) -> T:
        async def commit() -> T:
            await self._world.hop()
            async with self._storage.lock:
                return self._storage.connection.run_and_commit(plan)

        self._may_fail()
        # Once sent it is out of the node's hands, and may land after its failure was reported.
        committing = self._world.spawn(commit())
        self._may_fail()
        result = await asyncio.shield(committing)
        await self._travel()
        return result

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Runner]:
        connection = self._storage.connection

        async def run[T](plan: Plan[T]) -> T:
            await self._travel()
            return connection.run(plan)

        await self._travel()
        async with self._storage.lock:
            connection.sqlite.execute("BEGIN")
            try:
                yield run
                self._may_fail()
                connection.sqlite.execute("COMMIT")
            finally:
                connection.roll_back()
        await self._travel()

    async def others_wrote(self) -> None:
        await asyncio.sleep(0.25)

    async def check(self) -> int:
        await self._travel()
        now = self._world.now()
        await self._travel()
        return now

    async def close(self) -> None:
        self.is_cut = True

    @asynccontextmanager
    async def connect(self, topic: str, receive: Receive) -> AsyncIterator[Send]:
        world, listeners = self._world, self._storage.listeners

        async def deliver(listener: Receive, message: bytes) -> None:
            await world.hop()
            if listener in listeners:
                listener(message)

        async def send(message: bytes) -> None:
            self._may_fail()
            for listener in listeners:
                if listener == receive or not world.happens(world.odds.lost_news):
                    world.spawn(deliver(listener, message))

        listeners[receive] = None
        try:
            yield send
        finally:
            del listeners[receive]

    async def _travel(self) -> None:
        await self._world.hop()
        self._may_fail()

    def _may_fail(self) -> None:
        if self.is_cut or self._world.happens(self._world.odds.lost_statement):
            raise Unavailable("the connection to the database was lost")


def _only(statement):
    return (yield statement)
