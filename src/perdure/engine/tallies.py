"""How many tasks and runs came and went, in every process, over the last minute, hour and day.

A commit only appends its marks to a list. A second later they are added to rows that all processes
share, so an idle process writes nothing, and a killed one loses its last second's counts.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress

from perdure.api.errors import Unavailable
from perdure.core.histograms import Histogram
from perdure.core.marks import DISPATCHED, Mark, Marked
from perdure.core.time import SECOND, Instant
from perdure.engine.clock import Clock
from perdure.store import tallies as store
from perdure.store.database import Database
from perdure.store.tallies import LAST_MINUTE, Counts, Place, Tally, Window

FLUSH_S = 1.0
# A sample reads every waiting task's index entry, so a very long backlog is sampled less often.
SAMPLE_S, SAMPLE_S_PER_TASK = 20.0, 0.0001
TRIM_PERIOD = 60 * SECOND


class Tallies:
    def __init__(self, database: Database, clock: Clock) -> None:
        self._database = database
        self._clock = clock
        # By namespace and second.
        self._noted = defaultdict[tuple[int, int], list[Marked]](list)
        self._unwritten = defaultdict[Place, Tally](Tally)
        self._news = asyncio.Event()
        self._writing = asyncio.Lock()
        self._trimmed_at: Instant = 0
        self._backlog = 0
        self._totals = defaultdict[int, Counts](Counts)
        self._waits = defaultdict[tuple[int, Mark], Histogram](Histogram)

    def note(self, namespace_id: int, at: Instant, marks: list[Marked]) -> None:
        if not self._noted:
            self._news.set()
        self._noted[namespace_id, at // SECOND] += marks

    async def by_queue(
        self, namespace_id: int, window: Window = LAST_MINUTE
    ) -> defaultdict[str, Counts]:
        """Use as `found[queue].of(*marks.ADDED).times`."""
        await self.flush()
        return await self._database.read(store.by_queue(namespace_id, window, self._clock.now()))

    async def by_time(
        self, namespace_id: int, window: Window, queue: str | None = None
    ) -> dict[Instant, Counts]:
        """Every step of the window, oldest first."""
        await self.flush()
        now = self._clock.now()
        found = await self._database.search(store.by_time(namespace_id, window, now, queue))
        return {at: found[at] for at in window.steps(now)}

    def own(self, namespace_id: int) -> Counts:
        """What this process has counted since it started."""
        self._gather()
        return self._totals[namespace_id]

    def own_waits(self, namespace_id: int, mark: Mark) -> Histogram:
        self._gather()
        return self._waits[namespace_id, mark]

    async def sample_once(self) -> None:
        await asyncio.sleep(max(SAMPLE_S, self._backlog * SAMPLE_S_PER_TASK))
        await self.sample()

    async def sample(self) -> None:
        """Note the age of each backlog, which no dispatch tells of while nobody takes it."""
        backlogs, now = await self._database.search(store.backlogs()), self._clock.now()
        self._backlog = sum(tasks for *_, tasks in backlogs)
        for namespace_id, queue, oldest_at, _ in backlogs:
            self.note(namespace_id, now, [(Mark.BACKLOG_SEEN, queue, max(0, now - oldest_at))])

    async def flush_once(self) -> None:
        await self._news.wait()
        await asyncio.sleep(FLUSH_S)
        self._news.clear()
        await self.flush()

    async def flush(self) -> None:
        async with self._writing:
            self._gather()
            if not self._unwritten:
                return
            # Not kept for another try: a commit whose reply was lost would be counted twice.
            tallies, self._unwritten = self._unwritten, defaultdict(Tally)
            await self._database.write(store.add(tallies))
            now = self._clock.now()
            if now >= self._trimmed_at + TRIM_PERIOD:
                self._trimmed_at = now
                await self._database.write(store.trim(now))

    async def close(self) -> None:
        with suppress(Unavailable, TimeoutError):
            async with asyncio.timeout(FLUSH_S):
                await self.flush()

    def _gather(self) -> None:
        while self._noted:
            (namespace_id, second), marks = self._noted.popitem()
            spans = defaultdict[tuple[Mark, str], list[int]](list)
            for mark, queue, span in marks:
                spans[mark, queue].append(span)
            for (mark, queue), each in spans.items():
                tally = Tally(len(each), sum(each), max(each))
                self._unwritten[second * SECOND, namespace_id, queue, mark].add(tally)
                self._totals[namespace_id].setdefault(mark, Tally()).add(tally)
                if mark in DISPATCHED:
                    self._waits[namespace_id, mark].observe_all(each)
