"""Which processes share the database. It is for people to read, and a hint at a worker's stop."""

import asyncio
import os
import socket
from contextlib import suppress

from perdure.api.errors import Unavailable
from perdure.api.release import VERSION
from perdure.core.time import SECOND
from perdure.core.topology import Topology
from perdure.engine.clock import Clock
from perdure.store import nodes as store
from perdure.store.database import Database
from perdure.store.nodes import Member

# The first word waits a little, so that a script which ends at once never writes a row.
FIRST_WORD_S, NEXT_WORD_S = 0.5, 30.0
STALE_AFTER = 90 * SECOND
LISTED_FOR = 600 * SECOND
LEAVE_S = 1.0


class Members:
    def __init__(
        self, database: Database, clock: Clock, me: int, topology: Topology, *, visiting: bool
    ) -> None:
        self._database = database
        self._clock = clock
        self._topology = topology
        self._started_at = clock.now()
        self._is_listed = False
        self.me = me
        self.visiting = visiting

    async def all(self) -> list[Member]:
        """The longest-running first. One that was killed stays for a while, as evidence."""
        stored = await self._database.read(store.load(self._clock.now() - LISTED_FOR))
        found = {member.id: member for member in stored}
        if not self.visiting:
            found[self.me] = self._describe()
        return sorted(found.values(), key=lambda member: member.started_at)

    async def announce_once(self) -> None:
        await asyncio.sleep(NEXT_WORD_S if self._is_listed else FIRST_WORD_S)
        await self.announce()

    async def announce(self) -> None:
        me, self._is_listed = self._describe(), True
        await self._database.write(store.save(me, me.seen_at - LISTED_FOR))

    async def leave(self) -> None:
        if self._is_listed:
            with suppress(Unavailable, TimeoutError):
                async with asyncio.timeout(LEAVE_S):
                    await self._database.write(store.remove(self.me))

    def _describe(self) -> Member:
        topology = self._topology
        return Member(
            *(self.me, socket.gethostname(), os.getpid(), VERSION),
            *(topology.shape, topology.process_class, topology.roles),
            *(self._started_at, self._clock.now()),
        )
