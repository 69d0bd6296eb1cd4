"""The survey: every stored run is examined in turn, a page at a time, while someone is asking.

A database that fits one page is examined whole for each look. A larger one is walked in the
background, on a small share of the time, and a look reads what has been found so far. Open runs
and known flaws have short rounds of their own. The position is stored, so all processes carry on
the same lap, and with nobody looking the survey costs nothing.
"""

import asyncio
import time
from contextlib import suppress

from msgspec import Struct

from perdure.api.errors import Unavailable
from perdure.core import limits
from perdure.core.records import Run
from perdure.core.time import Instant
from perdure.engine.background import Background
from perdure.engine.clock import Clock
from perdure.engine.examiner import Examiner
from perdure.engine.namespaces import Namespaces
from perdure.store import findings, inspection, notes
from perdure.store.database import Database
from perdure.store.findings import Finding
from perdure.store.inspection import FIRST_PLACE, Place

NOTE = "survey"
RUNS, OPEN_RUNS, FLAWED_RUNS = 256, 64, 64
# It rests this many times as long as a step took, for as long after a look as this.
REST_RATIO, ATTENTION_S = 100, 60.0
# A look waits this long for a step that it needs, and then makes do without.
PATIENCE_S = 5.0


class Totals(Struct):
    """Of one namespace's runs."""

    runs: int = 0
    events: int = 0
    history_bytes: int = 0
    most_events: int = 0
    most_bytes: int = 0
    # Open runs that are advised to continue as new.
    overgrown: int = 0


class Progress(Struct):
    """The lap under way, and the totals of the last whole one."""

    began_at: Instant = 0
    stepped_at: Instant = 0
    # None once that table has been walked to its end.
    run_id: str | None = ""
    summary: Place | None = FIRST_PLACE
    open_run: Place = FIRST_PLACE
    flawed_run: str = ""
    totals: dict[int, Totals] = {}
    lap_began_at: Instant = 0
    lap_ended_at: Instant = 0
    lap_totals: dict[int, Totals] = {}


class Survey:
    def __init__(
        self,
        database: Database,
        namespaces: Namespaces,
        clock: Clock,
        background: Background,
        suggest_continue_as_new_events: int,
    ) -> None:
        self.examiner = Examiner(database)
        self.event_threshold = suggest_continue_as_new_events
        self._database = database
        self._namespaces = namespaces
        self._clock = clock
        self._background = background
        self._progress = Progress()
        self._is_small = False
        self._stepping = asyncio.Lock()
        self._walking: asyncio.Task[None] | None = None
        self._looked_at = 0.0

    async def look(self) -> Progress:
        """Bring the stored findings up to date, as far as that is quick."""
        unattended = time.monotonic() - self._looked_at > ATTENTION_S or not self._looked_at
        if self._is_small or unattended:
            try:
                await asyncio.wait_for(self.step_once(), PATIENCE_S)
            except TimeoutError:
                self._is_small = False
        self._looked_at = time.monotonic()
        if not self._is_small and (self._walking is None or self._walking.done()):
            self._walking = self._background.spawn(self._walk())
        return self._progress

    async def step_once(self) -> Progress:
        async with self._stepping:
            stored = await self._database.read(notes.load(NOTE, Progress))
            progress = stored or Progress()
            is_first = not progress.began_at
            progress.began_at = progress.began_at or self._clock.now()
            await self._examine_page(progress)
            progress.stepped_at = self._clock.now()
            is_last = progress.run_id is None and progress.summary is None
            self._is_small = is_first and is_last
            if is_last:
                _end_lap(progress)
            # Of two processes that take the same step, the later one's record stands.
            if not self._is_small:
                await self._database.write(notes.put(NOTE, progress))
            elif stored:
                await self._database.write(notes.remove(NOTE))
            self._progress = progress
            return progress

    async def _walk(self) -> None:
        took_s = 0.02
        with suppress(Unavailable):  # The next look reports it, and begins again.
            while not self._is_small and time.monotonic() - self._looked_at < ATTENTION_S:
                await asyncio.sleep(min(REST_RATIO * took_s, ATTENTION_S / 2))
                began_at = time.monotonic()
                await self.step_once()
                took_s = time.monotonic() - began_at

    async def _examine_page(self, progress: Progress) -> None:
        read = self._database.read
        page: list[str] = []
        orphans: list[Finding] = []
        if progress.run_id is not None:
            page = await read(inspection.run_ids_after(progress.run_id, RUNS))
            progress.run_id = page[-1] if len(page) == RUNS else None
        if progress.summary is not None:
            orphans, progress.summary = await read(inspection.orphans_after(progress.summary, RUNS))
        flawed = await read(findings.after(progress.flawed_run, FLAWED_RUNS))
        progress.flawed_run = flawed[-1].run_id if len(flawed) == FLAWED_RUNS else ""
        also = [each.run_id for each in flawed]
        if progress.run_id is not None:
            also += await self._next_open(progress)
        examined = await self.examiner.examine([*page, *also], orphans)
        for run_id in page:
            if (stored := examined.stored.get(run_id)) and stored.run:
                self._count(progress.totals.setdefault(stored.key[0], Totals()), stored.run)

    async def _next_open(self, progress: Progress) -> list[str]:
        """A page of one namespace's open runs. The namespaces take turns."""
        ids = sorted(each.id for each in self._namespaces.known)
        if progress.open_run[0] not in ids:
            progress.open_run = (ids[0], 0, "")
        page = await self._database.read(inspection.open_after(progress.open_run, OPEN_RUNS))
        following = next((each for each in ids if each > progress.open_run[0]), ids[0])
        progress.open_run = page[-1] if len(page) == OPEN_RUNS else (following, 0, "")
        return [run_id for *_, run_id in page]

    def _count(self, totals: Totals, run: Run) -> None:
        events, size = run.next_event_id - 1, run.history_bytes
        totals.runs += 1
        totals.events += events
        totals.history_bytes += size
        totals.most_events = max(totals.most_events, events)
        totals.most_bytes = max(totals.most_bytes, size)
        if events >= self.event_threshold or size >= limits.SUGGEST_CONTINUE_AS_NEW_BYTES:
            totals.overgrown += not run.closed_at


def _end_lap(progress: Progress) -> None:
    progress.lap_began_at, progress.lap_ended_at = progress.began_at, progress.stepped_at
    progress.lap_totals, progress.totals = progress.totals, {}
    progress.began_at, progress.run_id, progress.summary = 0, "", FIRST_PLACE
