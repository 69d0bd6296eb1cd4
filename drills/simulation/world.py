"""Time and chance. Nothing in a simulation waits, and nothing draws but from the seed."""

import asyncio
import random
import selectors
from collections.abc import Coroutine
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any
from unittest.mock import patch

SECOND = 1_000_000_000
EPOCH = 1_800_000_000 * SECOND
# Each turn of the event loop takes this long, so that code which spins still sees time pass.
TURN = 1000


@dataclass
class Odds:
    """The chance of each fault, every time that it could happen."""

    # A request or its reply is lost, or the request arrives twice.
    lost_call: float = 0.0
    repeated_call: float = 0.0
    # The database's answer is lost, before or after the commit.
    lost_statement: float = 0.0
    # Any one hop takes seconds instead of milliseconds.
    stall: float = 0.0
    lost_news: float = 0.0


class World(selectors.SelectSelector):
    """As the event loop's selector, it jumps to the next timer instead of sleeping."""

    def __init__(self, seed: int) -> None:
        super().__init__()
        self.random = random.Random(seed)
        self.elapsed = 0
        self.odds = Odds()
        # When the last of the hops that have begun will arrive.
        self.hops_end = 0
        self.tasks: dict[asyncio.Task[Any], None] = {}

    def select(self, timeout: float | None = None) -> list[Any]:
        assert timeout is not None, "everything waits, and no timer is set"
        self.elapsed += int(timeout * SECOND) + TURN
        return []

    def now(self) -> int:
        return EPOCH + self.elapsed

    def happens(self, chance: float) -> bool:
        return self.random.random() < chance

    async def hop(self) -> None:
        longest_s = 15 if self.happens(self.odds.stall) else 0.004
        length_s = self.random.uniform(0, longest_s)
        self.hops_end = max(self.hops_end, self.elapsed + int(length_s * SECOND))
        await asyncio.sleep(length_s)

    async def outlast_stalls(self) -> None:
        """A stall goes on after the odds have changed. What it held up then has a second."""
        await asyncio.sleep(max(0, self.hops_end - self.elapsed) / SECOND + 1)

    def spawn(self, work: Coroutine[Any, Any, Any]) -> asyncio.Task[Any]:
        task = asyncio.create_task(work)
        self.tasks[task] = None
        task.add_done_callback(self.tasks.pop)
        return task

    def run(self, main: Coroutine[Any, Any, Any]) -> Any:
        with ExitStack() as stack:
            stack.callback(random.setstate, random.getstate())
            random.seed(self.random.random())
            for name, stand_in in {
                "time.monotonic": lambda: self.elapsed / SECOND,
                "time.monotonic_ns": lambda: self.elapsed,
                "time.time_ns": self.now,
                "os.urandom": self.random.randbytes,
            }.items():
                stack.enter_context(patch(name, stand_in))
            with asyncio.Runner(loop_factory=lambda: asyncio.SelectorEventLoop(self)) as runner:
                return runner.run(main)
