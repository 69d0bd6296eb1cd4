"""Counts that are too costly to make for every caller, kept for as long as their cost warrants."""

import asyncio
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import Protocol
from weakref import WeakKeyDictionary

from perdure.core.time import Instant, Nanos
from perdure.engine.node import Node


class Perishable(Protocol):
    @property
    def taken_at(self) -> Instant: ...

    @property
    def shelf_life(self) -> Nanos:
        """Zero for one that is cheap enough to be made every time."""
        ...


@dataclass(slots=True)
class _Shelf[T: Perishable]:
    last: T | None = None
    next: asyncio.Task[None] | None = None


class Shelves[T: Perishable]:
    """One for each namespace of each node."""

    def __init__(self, make: Callable[[Node, int], Awaitable[T]]) -> None:
        self._make = make
        self._shelves = WeakKeyDictionary[Node, dict[int, _Shelf[T]]]()

    async def take(
        self, node: Node, namespace_id: int, holds: Callable[[T], bool] = lambda _: True
    ) -> T:
        """It is renewed behind its callers' backs, for as long as they keep asking."""
        shelf = self._shelves.setdefault(node, {}).setdefault(namespace_id, _Shelf())
        last = shelf.last
        age = node.clock.now() - last.taken_at if last else 0
        if last is None or not (0 <= age < 3 * last.shelf_life and holds(last)):
            shelf.last = last = await self._make(node, namespace_id)
        elif age >= last.shelf_life and (shelf.next is None or shelf.next.done()):
            shelf.next = node.background.spawn(self._renew(node, namespace_id, shelf))
        return last

    async def _renew(self, node: Node, namespace_id: int, shelf: _Shelf[T]) -> None:
        try:
            shelf.last = await self._make(node, namespace_id)
        except Exception:
            shelf.last = None  # The next caller tries for itself, and gets the error.
