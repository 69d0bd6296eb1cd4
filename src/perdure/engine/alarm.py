"""Sleeping until a service's next deadline, which may move closer meanwhile."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable

from perdure.core.time import SECOND, Instant
from perdure.engine.clock import Clock

NEVER = 2**63


class Alarm:
    def __init__(self, clock: Clock, once: Callable[[Instant], Awaitable[Instant]]) -> None:
        """`once` acts on what is due by the time that it is given, and returns when to go on."""
        self._clock = clock
        self._once = once
        self._next: Instant = 0
        self._sooner = asyncio.Event()

    def expect(self, due_at: Instant = 0) -> None:
        """Look at the database no later than this."""
        if due_at < self._next:
            self._next = due_at
            self._sooner.set()

    async def serve_once(self) -> None:
        while (wait := self._next - self._clock.now()) > 0:
            self._sooner.clear()
            with contextlib.suppress(TimeoutError):
                # Event loops count in milliseconds, and round down.
                async with asyncio.timeout(wait / SECOND + 0.001):
                    await self._sooner.wait()
        self._next = NEVER
        try:
            self.expect(await self._once(self._clock.now()))
        except BaseException:
            self.expect()
            raise
