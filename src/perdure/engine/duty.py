"""Scheduler duty: any number of processes offer it, and one holds it.

The holder keeps it until another takes it, which that may do once the lease has run out. Time
decides only when the duty moves. What keeps an old holder from writing is the fence.
"""

import asyncio
import contextlib
import logging
import os
import socket

from perdure.api.errors import Unavailable
from perdure.core.time import SECOND, Instant
from perdure.engine.clock import Clock
from perdure.engine.ids import Ids
from perdure.store import duties as store
from perdure.store.database import Database
from perdure.store.duties import VACANT, Fence, Lease

log = logging.getLogger("perdure.engine")

LEASE = 6 * SECOND
RENEW_AFTER = 3 * SECOND // 2
# Where it is kept only for work: for this long after the last, which spans retention's rests.
LINGER = 10 * SECOND
LOOK_S = 1.0
RESIGN_S = 1.0


class Duty:
    def __init__(self, database: Database, clock: Clock, ids: Ids, *, offered: bool) -> None:
        self._database = database
        self._clock = clock
        self._ids = ids
        self.offered = offered
        self._lease = VACANT
        self._fence: Fence | None = None
        self._asking = asyncio.Lock()
        self._has_asked = False
        self._used = asyncio.Event()
        self._used_at = 0

    async def hold(self) -> Fence | None:
        """The duty, for a piece of work. None if it is another process's."""
        if fence := await self._claim():
            self._used_at = self._clock.now()
            self._used.set()
        return fence

    async def keep_once(self, *, when_idle: bool) -> None:
        await self._claim()
        await asyncio.sleep(LOOK_S)
        if not when_idle and self._clock.now() > self._used_at + LINGER:
            self._used.clear()
            await self._used.wait()

    async def is_within_reach(self) -> bool:
        """Whether to look for work. This takes nothing, and so writes nothing."""
        if not self.offered:
            return False
        lease, is_ours = await self.holder()
        return is_ours or not _is_running(lease, self._clock.now())

    async def holder(self) -> tuple[Lease, bool]:
        """The lease as the database has it, and whether it is this process's."""
        lease = await self._database.read(store.load())
        return lease, self._is_ours(lease)

    async def resign(self) -> None:
        if self._fence:
            with contextlib.suppress(Unavailable, TimeoutError):  # Then it runs out by itself.
                async with asyncio.timeout(RESIGN_S):
                    lease, is_ours = await self.holder()
                    if is_ours:
                        await self._database.write(store.replace(lease, VACANT))

    async def _claim(self) -> Fence | None:
        """Take or renew the duty if that is due."""
        if not self.offered:
            return None
        async with self._asking:
            is_fresh = self._clock.now() < self._lease.expires_at - LEASE + RENEW_AFTER
            if not (self._fence and not self._fence.is_broken and is_fresh):
                await self._ask()
            return self._fence

    async def _ask(self) -> None:
        found = await self._database.read(store.load())
        now, is_ours = self._clock.now(), self._is_ours(found)
        if self._fence and not is_ours:
            log.info("scheduler_duty_lost", extra={"host": found.host, "pid": found.pid})
            self._fence.is_broken, self._fence = True, None
        is_free = not _is_running(found, now) or (not self._has_asked and _has_died(found))
        self._has_asked = True
        if not (is_ours or is_free):
            return
        term = found.term if is_ours else self._ids.nonce()
        lease = Lease(term, now + LEASE, socket.gethostname(), os.getpid())
        if await self._database.write(store.replace(found, lease)):
            self._lease = lease
            if not is_ours:
                self._fence = Fence(term)
            if not is_ours and found.term:
                log.info("scheduler_duty_taken", extra={"from": f"{found.pid}@{found.host}"})

    def _is_ours(self, lease: Lease) -> bool:
        return self._fence is not None and lease.term == self._fence.term


def _is_running(lease: Lease, now: Instant) -> bool:
    # One that is far ahead was written before the database's clock was set back.
    return now < lease.expires_at <= now + 2 * LEASE


def _has_died(holder: Lease) -> bool:
    """Spares a restarted process the wait. A wrong guess only moves the duty, which is safe."""
    if holder.host != socket.gethostname():
        return False
    try:
        os.kill(holder.pid, 0)
    except ProcessLookupError:
        return True
    except PermissionError:
        return False
    return holder.pid == os.getpid()  # A restarted container has the same one again.
