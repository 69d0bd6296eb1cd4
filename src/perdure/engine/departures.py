"""Ending a stopped worker's polls on every node, as a balancer may have sent them to any."""

import asyncio

from perdure.engine.clock import Clock
from perdure.engine.gathering import Gathering
from perdure.engine.matching import Matching
from perdure.engine.namespaces import Namespaces
from perdure.engine.roster import Roster
from perdure.engine.wakeups import Wakeups
from perdure.store import departures as store
from perdure.store.database import Database, Plan
from perdure.store.departures import Departure


class Departures:
    def __init__(
        self,
        database: Database,
        namespaces: Namespaces,
        matching: Matching,
        roster: Roster,
        wakeups: Wakeups,
        clock: Clock,
    ) -> None:
        self._database = database
        self._namespaces = namespaces
        self._matching = matching
        self._roster = roster
        self._wakeups = wakeups
        self._clock = clock
        self._followed: set[Departure] = set()
        # A fleet stops all at once, so its workers share each read and each commit.
        self._announced = Gathering[Departure](self._record)
        self._heard = Gathering[Departure](self._clear_away)

    async def announce(self, departure: Departure) -> None:
        # Before any commit: the worker drops a task that comes after its first empty reply.
        self._wakeups.tell_departure(departure)
        await self._end_polls(departure)
        await self._announced.add([departure])

    async def follow(self, departure: Departure) -> None:
        await self._end_polls(departure)
        await self._heard.add([departure])

    async def sweep(self) -> None:
        recent = set(await self._database.read(store.recent(self._clock.now())))
        self._followed &= recent
        if self._roster.sightings:  # Or else no worker polls here.
            await asyncio.gather(*map(self.follow, recent - self._followed))

    async def _end_polls(self, departure: Departure) -> None:
        namespace = await self._namespaces.by_id(departure.namespace_id)
        self._matching.stop_worker(namespace, departure.worker, departure.sticky_queue)

    async def _record(self, departures: list[Departure]) -> None:
        await self._clear_away(departures, store.record(departures, self._clock.now()))

    async def _clear_away(self, departures: list[Departure], *also: Plan[None]) -> None:
        by_id = self._namespaces.by_id
        queues = [(await by_id(space), queue) for space, _, queue in departures if queue]
        await self._matching.unstick(queues)
        await self._roster.forget([(space, key) for space, key, _ in departures if key], *also)
        self._followed.update(departures)
