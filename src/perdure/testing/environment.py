"""A private engine for one test."""

import asyncio
from collections.abc import AsyncIterator, Iterable
from contextlib import AsyncExitStack, asynccontextmanager
from datetime import UTC, datetime, timedelta
from typing import Unpack

from perdure.core.time import SECOND
from perdure.sdk.client import Client
from perdure.sdk.connection import Connection
from perdure.sdk.options import duration
from perdure.sdk.worker import Definition, Worker, WorkerOptions
from perdure.server import listen
from perdure.testing.skipping import SkippingEngine


class Environment:
    """Made by `environment`, which also stops whatever was started through it."""

    def __init__(self, engine: SkippingEngine, exits: AsyncExitStack) -> None:
        self.client = Client(Connection(engine, "default", embedded=True))
        self._engine = engine
        self._exits = exits
        self._address: str | None = None

    async def work(
        self, queue: str, definitions: Iterable[Definition], **options: Unpack[WorkerOptions]
    ) -> Worker:
        """Start a worker that runs until the test ends."""
        options.setdefault("grace", timedelta(0))
        worker = Worker(self.client, queue, definitions, **options)
        return await self._exits.enter_async_context(worker)

    async def serve(self) -> str:
        """Serve this engine on a free loopback port, and return `host:port` for any SDK."""
        if self._address is None:
            self._address = await self._exits.enter_async_context(listen(self._engine, port=0))
        return self._address

    def now(self) -> datetime:
        """The engine's time, which runs on by itself between skips."""
        return datetime.fromtimestamp(self._engine.node.clock.now() / SECOND, UTC)

    async def skip(self, length: timedelta) -> None:
        """Let `length` pass, and return once workers have done all that became due."""
        nanoseconds = duration("a skip", length, zero=True) // timedelta(microseconds=1) * 1000
        await self._engine.skip(nanoseconds)


@asynccontextmanager
async def environment(*, skip_time: bool = True) -> AsyncIterator[Environment]:
    """An engine in memory. With `skip_time`, waiting for a result skips over timers."""
    async with AsyncExitStack() as exits:
        engine = await SkippingEngine.open(":memory:")
        env = Environment(engine, exits)
        exits.push_async_callback(env.client.close)
        if skip_time:
            skipping = asyncio.create_task(engine.skip_while_awaited())
            exits.push_async_callback(asyncio.wait, [skipping])
            exits.callback(skipping.cancel)
        yield env
