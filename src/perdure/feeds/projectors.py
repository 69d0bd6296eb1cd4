"""Projectors: keeping the live generation current, and building a shadow to replace it."""

import asyncio
import logging
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from typing import Any

from msgspec.structs import replace

from perdure.core.time import SECOND
from perdure.feeds import generations
from perdure.feeds.events import Unknown
from perdure.feeds.generations import Generation, Shape, Stage
from perdure.feeds.home import Fault, Home, Place
from perdure.feeds.tables import Draft, Rows, Table
from perdure.feeds.tenure import Stretch, Tenure, moved
from perdure.feeds.views import View
from perdure.store.database import Plan

log = logging.getLogger("perdure.feeds")

# How long a replaced generation stays, for the readers who have it open.
GRACE = 60 * SECOND
# Each run of a batch can follow one more reference from record to record.
MOST_RUNS = 100
MISFIT = "the code does not fit the projection"


@dataclass(frozen=True, eq=False)
class Projector:
    feed: str
    name: str
    version: int
    tables: Sequence[Table[Any]]
    function: Callable[..., object]

    async def view(self, place: Place, *, despite_doubts: bool = False) -> View:
        """Open the projection for reading. Raises `Unknown` unless it is whole and current.

        With `despite_doubts`, the caller must look at `view.freshness` before saying "not found".
        """
        view = await View.open(await Home.at(place, self.feed), self.name)
        if view.freshness.doubts and not despite_doubts:
            raise Unknown(f"{self.name!r} cannot answer: {view.freshness.explain()}")
        return view

    @property
    def shape(self) -> Shape:
        return {table.name: list(table.lookups) for table in self.tables}

    def made(self, generation: Generation) -> bool:
        same_shape = list(generation.shape.items()) == list(self.shape.items())
        return generation.version == self.version and same_shape


async def project_once(tenure: Tenure, projectors: Sequence[Projector]) -> bool:
    """Do one bounded step for each projector, and return whether there was any to do."""
    home = tenure.home
    stored = await home.node.database.read(generations.load(home))
    asked = await home.node.database.read(generations.replays_asked(home))
    worked = False
    for projector in projectors:
        live = generations.pick(stored, projector.name, Stage.LIVE)
        shadow = generations.pick(stored, projector.name, Stage.SHADOW)
        if changes := _arrange(home, projector, live, shadow, projector.name in asked):
            await tenure.write(_rearrange(home, projector, changes, projector.name in asked))
            return True
        if live and projector.made(live) and tenure.has_work(live.progress):
            live = await _advance(tenure, projector, live)
            worked = True
        if live and shadow and projector.made(shadow):
            if tenure.has_work(shadow.progress):
                shadow = await _advance(tenure, projector, shadow)
                worked = True
            # Not when it is level with the replica, which a busy source might never let it be.
            if shadow.progress.position >= live.progress.position:
                await _swap(tenure, live, shadow)
                worked = True
    return await _purge_once(tenure, stored) or worked


def _arrange(
    home: Home,
    projector: Projector,
    live: Generation | None,
    shadow: Generation | None,
    asked: bool,
) -> list[Generation]:
    """The generations to add or change, so that the stored ones suit this code."""

    def new(stage: Stage) -> Generation:
        id = home.node.ids.nonce() >> 16  # Every row holds it, and SQLite stores short ones short.
        return Generation(id, projector.name, projector.version, projector.shape, stage, home.now())

    if live is None:
        return [new(Stage.LIVE)]
    dropped = [replace(shadow, stage=Stage.PURGING)] if shadow else []
    if asked:
        return [*dropped, new(Stage.SHADOW)]
    if shadow and projector.made(shadow):
        return []
    if projector.version > live.version:
        return [*dropped, new(Stage.SHADOW)]
    if projector.made(live):
        return dropped
    if live.progress.fault and live.progress.fault.summary == MISFIT:
        return []
    # An old deployment that gets the lease must not undo a fix.
    why = "its tables or look-ups have changed: raise the version"
    if projector.version < live.version:
        why = f"the code has version {projector.version}: ask for a replay to go back to it"
    fault = Fault(home.now(), MISFIT, f"version {live.version} is stored, but {why}")
    return [replace(live, progress=replace(live.progress, fault=fault))]


def _rearrange(
    home: Home, projector: Projector, changes: list[Generation], asked: bool
) -> Plan[None]:
    yield from generations.save(home, *changes)
    if asked:
        yield from generations.take_up_replay(home, projector.name)


async def _swap(tenure: Tenure, live: Generation, shadow: Generation) -> None:
    current_at = max(live.progress.current_at, shadow.progress.current_at)
    progress = replace(shadow.progress, current_at=current_at)
    retired = replace(live, stage=Stage.RETIRED, retired_at=tenure.home.now())
    promoted = replace(shadow, stage=Stage.LIVE, progress=progress)
    await tenure.write(generations.save(tenure.home, retired, promoted))
    facts = {"feed": tenure.home.feed, "projector": shadow.projector, "version": shadow.version}
    log.info("projection_swapped", extra=facts)


async def _advance(tenure: Tenure, projector: Projector, generation: Generation) -> Generation:
    home, state = tenure.home, tenure.state
    stretch = await tenure.stretch_after(generation.progress.position, state)
    rows, count, fault = await _settle(home, projector, generation, stretch)
    generation = replace(
        generation, progress=moved(generation.progress, stretch, count, fault, state)
    )

    def commit() -> Plan[None]:
        yield from generations.write(home, generation.id, rows)
        yield from generations.save(home, generation)

    await tenure.write(commit())
    if fault := generation.progress.fault:
        facts = {"feed": home.feed, "projector": projector.name, "event_id": fault.event_id}
        log.error("projector_stopped", extra=facts | {"reason": fault.summary})
    return generation


async def _settle(
    home: Home, projector: Projector, generation: Generation, stretch: Stretch
) -> tuple[Rows, int, Fault | None]:
    """Run events until a run has guessed nothing wrong. Return how many its rows reflect."""
    rows, count, fault = Rows(), len(stretch.values), None
    runs = 0
    while count:
        failure = await asyncio.to_thread(_run, projector, stretch.values[:count], rows)
        if await home.node.database.search(generations.learn(home, generation.id, rows)):
            if failure is None and await asyncio.to_thread(_catch_up, rows):
                return rows, count, fault
            if failure is None or rows.defers:
                rows.defers = False
                continue
            # It may have written before it raised, so the events before it are run once more.
            count, error = failure
            fault = Fault.of(error, home.now(), stretch.events[count].id)
        elif (runs := runs + 1) >= MOST_RUNS:
            why = f"it still asks for other records after {runs} runs, so it may not be pure"
            fault = Fault(home.now(), "the projector does not settle", why, stretch.events[0].id)
            count = 0
        elif runs % 4 == 0 and count > 1:
            count, fault = count // 2, None
    rows.begin_run()
    return rows, 0, fault


def _run(projector: Projector, values: list[Any], rows: Rows) -> tuple[int, Exception] | None:
    """Return the first failure. It may be due to a wrong guess, so later events run as well."""
    rows.begin_run()
    drafts = [Draft(table, number, rows) for number, table in enumerate(projector.tables)]
    function, failure = projector.function, None
    for index, value in enumerate(values):
        try:
            function(value, *drafts)
        except Exception as error:
            failure = failure or (index, error)
    return failure


def _catch_up(rows: Rows) -> bool:
    try:
        rows.catch_up()
    except Exception:
        return False  # It will be raised again, at its own event.
    return True


async def _purge_once(tenure: Tenure, stored: list[Generation]) -> bool:
    home = tenure.home
    for each in stored:
        if each.stage is Stage.RETIRED and home.now() >= each.retired_at + GRACE:
            await tenure.write(generations.save(home, replace(each, stage=Stage.PURGING)))
            return True
        if each.stage is Stage.PURGING:
            await tenure.write(generations.purge_some(home, each.id))
            return True
    return False
