"""How long a commit and its news may wait for company, in a process that has peers.

Most of what a small commit costs is its round trip, and each peer pays again to hear of it. So the
more processes share a load, the smaller their batches and the dearer each step. Waiting mends that,
and costs little when workers are behind: a step's task would only have stood in a queue.

Nothing waits unless tasks are queueing *and* commits are shared by several workflows. So a lone
workflow never does, nor a backlog that is worked off one task at a time.
"""

import asyncio
from collections import deque
from typing import Any

from perdure.core.time import MILLISECOND, Instant
from perdure.engine.clock import Clock

# Workers are behind if a task has been queued for longer than the waits here could explain.
LATE = 100 * MILLISECOND
# Late tasks come in waves, and this outlasts the gaps between them.
BEHIND_FOR_S = 1.0
# The wait for each workflow that has lately joined the first in a commit, and the most in all.
PER_WORKFLOW_S, LONGEST_S = 0.005, 0.02
# The share of the latest commit in the average size.
SMOOTHING = 1 / 8


class Pace:
    def __init__(self, clock: Clock) -> None:
        self._clock = clock
        self._loop = asyncio.get_running_loop()
        self._behind_until = self._began_at = 0.0
        self._workflows = 1.0
        self._late_replies: deque[asyncio.Future[Any]] = deque()
        self._go = asyncio.Event()

    @property
    def slack_s(self) -> float:
        if self._loop.time() > self._behind_until:
            return 0
        return min(LONGEST_S, (self._workflows - 1) * PER_WORKFLOW_S)

    def note_lease(self, ready_at: Instant, reply: asyncio.Future[Any]) -> None:
        """Nothing waits until a late task's poller has its reply: the whole queue needs it back."""
        if self._clock.now() - ready_at > LATE:
            self._behind_until = self._loop.time() + BEHIND_FOR_S
            self._forget_answered()
            self._late_replies.append(reply)
            self._go.set()

    def note_commit(self, workflows: int) -> None:
        self._workflows += (max(1, workflows) - self._workflows) * SMOOTHING

    async def gather(self) -> None:
        """Return when the next commit should begin."""
        due_at = self._began_at + self.slack_s
        self._forget_answered()
        if due_at > self._loop.time() and not self._late_replies:
            self._go.clear()
            timer = self._loop.call_at(due_at, self._go.set)
            await self._go.wait()
            timer.cancel()
        self._began_at = self._loop.time()

    def _forget_answered(self) -> None:
        while self._late_replies and self._late_replies[0].done():
            self._late_replies.popleft()
