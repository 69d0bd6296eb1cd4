"""The engine's own tasks. They belong to no caller, so no caller's cancellation stops them."""

import asyncio
import contextvars
import logging
from collections.abc import Awaitable, Callable, Coroutine
from typing import Any

from perdure.api.errors import Unavailable

log = logging.getLogger("perdure.engine")

RETRY_S = 0.5


class Background:
    def __init__(self) -> None:
        self._tasks: dict[asyncio.Task[None], None] = {}
        self._stopped = False

    def spawn(self, work: Coroutine[Any, Any, None]) -> asyncio.Task[None]:
        # Callers finish their own bookkeeping before `work` begins, even where the application
        # has given the loop an eager task factory.
        task = asyncio.create_task(work, context=contextvars.Context(), eager_start=False)
        self._tasks[task] = None
        task.add_done_callback(self._finished)
        if self._stopped:  # A call that ends late has left something to tidy.
            task.cancel()
        return task

    def repeat(self, once: Callable[[], Awaitable[None]]) -> None:
        """Call a service's step for ever. The step does its own waiting."""
        self.spawn(_forever(once))

    async def stop(self) -> None:
        self._stopped = True
        while self._tasks:
            for task in self._tasks:
                task.cancel()
            await asyncio.wait(self._tasks)
            await asyncio.sleep(0)  # Let their callbacks run.

    def _finished(self, task: asyncio.Task[None]) -> None:
        del self._tasks[task]
        if not task.cancelled() and (error := task.exception()):
            log.error("task_failed", exc_info=error)


async def _forever(once: Callable[[], Awaitable[None]]) -> None:
    while True:
        try:
            await once()
        except Unavailable:  # The health probe reports an outage, once.
            await asyncio.sleep(RETRY_S)
        except Exception:
            log.exception("service_failed", extra={"service": once.__qualname__})
            await asyncio.sleep(RETRY_S)
