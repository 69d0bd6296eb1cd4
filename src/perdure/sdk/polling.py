"""Long polls that outlast outages, and that end without dropping a task."""

import asyncio
import logging
import time
from collections.abc import Callable, Coroutine, Iterator
from itertools import islice
from typing import Any

from google.protobuf.message import Message
from temporalio.api.workflowservice.v1 import (
    PollActivityTaskQueueResponse,
    PollWorkflowTaskQueueResponse,
)

from perdure.api.errors import DeadlineExceeded
from perdure.sdk.connection import LONG_POLL_S, Connection
from perdure.sdk.meters import Meters

log = logging.getLogger("perdure.worker")

COMPLAINT_INTERVAL_S = 30.0
MAX_PAUSE_S = 1.0
FIRST_LOOPS = 2

Loops = Iterator[Coroutine[Any, Any, None]]


async def wait_while(busy: Callable[[], object], patience_s: float) -> None:
    """For shutdown. Looking again and again keeps all bookkeeping off the path of a task."""
    deadline = time.monotonic() + patience_s
    while busy() and time.monotonic() < deadline:
        await asyncio.sleep(0.002)


class Pollers:
    """The polling loops of one worker."""

    def __init__(self, connection: Connection, meters: Meters) -> None:
        self.meters = meters
        self.stopping = False
        self.tasks: list[asyncio.Task[None]] = []
        self._connection = connection
        self._waiting: dict[asyncio.Task[Any] | None, None] = {}
        # For each loop, those of its kind that have yet to start.
        self._reserves: dict[asyncio.Task[Any] | None, Loops] = {}
        self._complain_at = 0.0

    @property
    def all_cancelled(self) -> bool:
        return all(task.cancelling() for task in self.tasks)

    def start(self, loops: Loops, at_once: int = FIRST_LOOPS) -> None:
        """Start a few now, and one more for each task that they get: a quiet queue needs few."""
        for loop in islice(loops, at_once):
            self.tasks.append(poller := asyncio.create_task(loop, eager_start=False))
            self._reserves[poller] = loops

    async def next_task[Task: (PollWorkflowTaskQueueResponse, PollActivityTaskQueueResponse)](
        self, request: Message, reply: type[Task]
    ) -> Task | None:
        """Poll until there is a task, or return None because the worker is stopping."""
        poller = asyncio.current_task()
        polls = self.meters.polls[
            "workflow" if reply is PollWorkflowTaskQueueResponse else "activity"
        ]
        pause_s = 0.01
        self._waiting[poller] = None
        try:
            while not self.stopping:
                try:
                    task = await self._connection.service.call(
                        request, reply, timeout_s=LONG_POLL_S
                    )
                except DeadlineExceeded:
                    polls["empty"] += 1
                except Exception as error:
                    polls["error"] += 1
                    self._complain(error)
                    pause_s = min(4 * pause_s, MAX_PAUSE_S)
                else:
                    if task.task_token:
                        polls["task"] += 1
                        if not self.stopping:
                            self.start(self._reserves[poller], 1)
                        return task
                    polls["empty"] += 1
                # An engine that is going down answers at once; do not spin on it.
                if not self.stopping:
                    await asyncio.sleep(pause_s)
            return None
        finally:
            del self._waiting[poller]

    async def end_polls(self, patience_s: float) -> None:
        """Wait for the engine to answer open polls, as a cancelled poll may drop a task."""
        await wait_while(lambda: self._waiting, patience_s)
        for poller in filter(None, self._waiting):
            poller.cancel()

    def _complain(self, error: Exception) -> None:
        if not self.stopping and time.monotonic() >= self._complain_at:
            self._complain_at = time.monotonic() + COMPLAINT_INTERVAL_S
            log.warning("cannot poll for tasks, and will keep trying: %r", error)
