"""Group commit for the small writes that belong to no workflow."""

import asyncio
from collections.abc import Awaitable, Callable, Iterable
from itertools import chain, islice

CALLERS_PER_WRITE = 256


class Gathering[T]:
    """Whoever's turn it is writes for all who are waiting. If that fails, the next one tries.

    So `write` must be safe to repeat.
    """

    def __init__(self, write: Callable[[list[T]], Awaitable[object]]) -> None:
        self._write = write
        self._waiting: dict[object, list[T]] = {}
        self._turn = asyncio.Lock()

    async def add(self, items: Iterable[T]) -> None:
        """Return once the items are written."""
        ticket = object()
        self._waiting[ticket] = list(items)
        try:
            if self._waiting[ticket]:
                async with self._turn:
                    while ticket in self._waiting:
                        await self._write_oldest()
        finally:
            self._waiting.pop(ticket, None)

    async def _write_oldest(self) -> None:
        taken = dict(islice(self._waiting.items(), CALLERS_PER_WRITE))
        await self._write(list(chain(*taken.values())))
        for ticket in taken:
            self._waiting.pop(ticket, None)
