"""Projectors: keeping the live generation current, and building a shadow to replace it."""

import logging
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from functools import partial
from typing import Any

from msgspec.structs import replace

from perdure.core.time import SECOND
from perdure.feeds import generations
from perdure.feeds.events import Unknown
from perdure.feeds.generations import Generation, Shape, Stage
from perdure.feeds.home import Fault, FeedState, Home, Place
from perdure.feeds.settling import Attempt
from perdure.feeds.tables import Table
from perdure.feeds.tenure import Tenure, moved
from perdure.feeds.views import View
from perdure.store.database import Plan

log = logging.getLogger("perdure.feeds")

# How long a replaced generation stays, for the readers who have it open.
GRACE = 60 * SECOND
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


class Projections:
    """The work on a feed's projections during one tenure."""

    def __init__(self, tenure: Tenure, projectors: Collection[Projector]) -> None:
        self._tenure = tenure
        self._projectors = projectors
        # By generation and position: begun while the stretch before was being committed.
        self._begun: dict[tuple[int, int], Attempt] = {}

    async def project_once(self) -> bool:
        """Do one bounded step for each projector, and return whether there was any to do."""
        tenure, stored = self._tenure, await self._arranged()
        places = {(each.id, each.progress.position) for each in stored}
        self._begun = {place: each for place, each in self._begun.items() if place in places}
        worked = False
        for projector in self._projectors:
            live = generations.pick(stored, projector.name, Stage.LIVE)
            shadow = generations.pick(stored, projector.name, Stage.SHADOW)
            if live and projector.made(live) and tenure.has_work(live.progress):
                live = await self._advance(projector, live)
                worked = True
            if live and shadow and projector.made(shadow):
                if tenure.has_work(shadow.progress):
                    shadow = await self._advance(projector, shadow)
                    worked = True
                # Not when it is level with the replica, which a busy source might never let it be.
                if shadow.progress.position >= live.progress.position:
                    await _swap(tenure, live, shadow)
                    worked = True
        return await _purge_once(tenure, stored) or worked

    async def _arranged(self) -> list[Generation]:
        """The stored generations, once they suit the code and the replays asked for."""
        home, read = self._tenure.home, self._tenure.home.node.database.read
        stored = await read(generations.load(home))
        asked = await read(generations.replays_asked(home))
        for projector in self._projectors:
            live = generations.pick(stored, projector.name, Stage.LIVE)
            shadow = generations.pick(stored, projector.name, Stage.SHADOW)
            is_asked = projector.name in asked
            if changes := _arrange(home, projector, live, shadow, is_asked):
                await self._tenure.write(_rearrange(home, projector, changes, is_asked))
                stored = await read(generations.load(home))
        return stored

    async def _advance(self, projector: Projector, generation: Generation) -> Generation:
        tenure, home, state = self._tenure, self._tenure.home, self._tenure.state
        attempt = self._begun.pop((generation.id, generation.progress.position), None)
        attempt = attempt or await self._begin(projector, generation.progress.position, state)
        count, fault = await attempt.settle(home, generation.id)
        progress = moved(generation.progress, attempt.stretch, count, fault, state)
        generation = replace(generation, progress=progress)

        def commit() -> Plan[None]:
            yield from generations.write(home, generation.id, attempt.rows)
            yield from generations.save(home, generation)

        if progress.fault or progress.position == state.events:
            await tenure.write(commit())
        else:
            begin = partial(self._begin, projector, progress.position, state)
            self._begun[generation.id, progress.position] = await tenure.write_and(commit(), begin)
        if fault := progress.fault:
            facts = {"feed": home.feed, "projector": projector.name, "event_id": fault.event_id}
            log.error("projector_stopped", extra=facts | {"reason": fault.summary})
        return generation

    async def _begin(self, projector: Projector, position: int, state: FeedState) -> Attempt:
        stretch = await self._tenure.stretch_after(position, state)
        return await Attempt(projector.function, projector.tables, stretch).begin()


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
