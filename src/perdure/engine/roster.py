"""Keeping track of who polls each queue, and of the rate limit that those workers ask for.

A poll only touches memory. Rows follow within a second for a new worker, every few seconds for one
that takes tasks, and twice a minute for an idle one.
"""

import asyncio
from dataclasses import dataclass
from functools import partial

from msgspec.structs import replace

from perdure.core.records import Queue
from perdure.core.routing import QueueSettings
from perdure.core.time import SECOND, Instant
from perdure.engine.catalog import Catalog
from perdure.engine.clock import Clock
from perdure.engine.gathering import Gathering
from perdure.store import roster as store
from perdure.store.database import Database, Plan, in_turn
from perdure.store.roster import Heartbeat, Presence, WorkerKey

NEWS_DELAY_S = 0.5
IDLE_WRITE_PERIOD = 30 * SECOND
# A worker counts as present for this long after it was seen, and is listed for that long.
PRESENT_FOR = 90 * SECOND
LISTED_FOR = 300 * SECOND
# One that broke off its polls is gone sooner: once any process that it moved to would have said so.
RECONNECTS_WITHIN = 10 * SECOND
# Tasks are counted in steps of time, and rates are taken over the last few.
STEP = 5 * SECOND
STEPS = 6

# A queue, and a worker's identity, instance key and version.
type Key = tuple[Queue, str, str, str]


@dataclass(slots=True, eq=False)
class Sighting:
    presence: Presence
    open_polls: int = 0
    written_at: Instant = 0
    has_news: bool = True
    # What its row says: whether it is polling, and whether it has hung up.
    written_state: tuple[bool, bool] = False, False

    @property
    def state(self) -> tuple[bool, bool]:
        return self.open_polls > 0, self.presence.has_hung_up and not self.open_polls

    def look(self, now: Instant) -> Presence:
        """Its presence, brought up to date."""
        presence = self.presence
        presence.is_polling, presence.has_hung_up = self.state
        presence.seen_at = now if self.open_polls else presence.seen_at
        return presence

    def count_task(self, ready_at: Instant) -> None:
        presence = self.presence
        step = presence.seen_at - presence.seen_at % STEP
        presence.taken[step] = presence.taken.get(step, 0) + 1
        if ready_at > step - STEPS * STEP:
            step = ready_at - ready_at % STEP
            presence.joined[step] = presence.joined.get(step, 0) + 1
        self.has_news = True


def window_start(now: Instant) -> Instant:
    return now - now % STEP - (STEPS - 1) * STEP


class Roster:
    def __init__(self, database: Database, catalog: Catalog, clock: Clock) -> None:
        self._database = database
        self._catalog = catalog
        self._clock = clock
        self.sightings: dict[Key, Sighting] = {}
        # The keys of those, by namespace and worker.
        self._keys: dict[WorkerKey, list[Key]] = {}
        self._heartbeats = Gathering(self._save_heartbeats)
        self._dismissals = Gathering(self.forget)
        self._news = asyncio.Event()
        self._writing = asyncio.Lock()
        self._tidied_at = clock.now()
        self._is_untidy = False

    def welcome(self, key: Key, presence: Presence) -> Sighting:
        sighting = Sighting(presence)
        self._enter(key, sighting)
        self._news.set()
        return sighting

    async def ask_rate(self, queue: Queue, presence: Presence, rate: float | None) -> None:
        """The lowest limit that any present worker asks for holds, from its first poll on."""
        if rate != presence.rate:
            presence.rate = rate
            await self._write(also=presence)
        if rate is None:
            return
        settings = self._catalog.settings.get(queue)
        if settings is None or settings.worker_rate is None or rate < settings.worker_rate:
            await self._catalog.change_settings(queue, partial(_lower_rate, rate=rate))

    async def pollers(self, namespace_id: int, queue: str | None = None) -> list[Presence]:
        """The recent pollers of a queue, or of all queues, in every process."""
        now = self._clock.now()
        since = now - LISTED_FOR
        stored = await self._database.read(store.load_pollers(namespace_id, queue, since))
        found = {presence.id: presence for presence in stored}
        for sighting in self.sightings.values():
            presence = sighting.presence
            if presence.namespace_id == namespace_id and queue in (None, presence.queue):
                found[presence.id] = sighting.look(now)
        return [presence for presence in found.values() if presence.seen_at > since]

    async def record_heartbeats(self, namespace_id: int, heartbeats: list[Heartbeat]) -> None:
        await self._heartbeats.add(((namespace_id, worker), data) for worker, data in heartbeats)

    async def dismiss(self, namespace_id: int, *workers: str) -> None:
        """Forget workers that have stopped, in one commit with other callers'."""
        await self._dismissals.add((namespace_id, worker) for worker in workers)

    async def forget(self, workers: list[WorkerKey], *also: Plan[None]) -> None:
        """The other plans go in the same commit."""
        async with self._writing:
            for worker in workers:
                for key in self._keys.pop(worker, ()):
                    del self.sightings[key]
            await self._database.write(in_turn(store.delete_workers(workers), *also))
        await self._lift_rates()

    async def announce_once(self) -> None:
        await self._news.wait()
        await asyncio.sleep(NEWS_DELAY_S)
        self._news.clear()
        await self._write()

    async def sweep(self) -> None:
        await self._write()
        now = self._clock.now()
        if now < self._tidied_at + IDLE_WRITE_PERIOD:
            return
        self._tidied_at = now
        known, self.sightings, self._keys = self.sightings, {}, {}
        for key, sighting in known.items():
            if sighting.open_polls or sighting.presence.seen_at > now - LISTED_FOR:
                self._enter(key, sighting)
        await self._lift_rates()
        if self._is_untidy:  # Rows expire for readers by themselves, so this can wait for company.
            self._is_untidy = False
            await self._database.write(store.delete_expired(now - LISTED_FOR))

    def _enter(self, key: Key, sighting: Sighting) -> None:
        presence = sighting.presence
        self.sightings[key] = sighting
        self._keys.setdefault((presence.namespace_id, presence.worker), []).append(key)

    async def _save_heartbeats(self, heartbeats: list[tuple[WorkerKey, bytes]]) -> None:
        self._is_untidy = True
        await self._database.write(store.save_heartbeats(dict(heartbeats), self._clock.now()))

    async def _write(self, also: Presence | None = None) -> None:
        async with self._writing:
            now = self._clock.now()
            due = [s for s in self.sightings.values() if s.presence is also or _is_due(s, now)]
            if not due:
                return
            since = window_start(now)
            for sighting in due:
                presence = sighting.look(now)
                presence.taken = {at: n for at, n in presence.taken.items() if at >= since}
                presence.joined = {at: n for at, n in presence.joined.items() if at >= since}
                self._is_untidy |= not sighting.written_at
                sighting.has_news, sighting.written_state = False, sighting.state
            await self._database.write(store.save_pollers([s.presence for s in due]))
            for sighting in due:
                sighting.written_at = now

    async def _lift_rates(self) -> None:
        """Raise or remove the limits that no present worker asks for any more."""
        for queue, settings in self._catalog.settings.items():
            if settings.worker_rate is None:
                continue
            since = self._clock.now() - PRESENT_FOR
            asked = [
                presence.rate
                for presence in await self.pollers(queue.namespace_id, queue.name)
                if presence.rate is not None and presence.seen_at > since
            ]
            rate = min(asked, default=None)
            if rate != settings.worker_rate:
                rule = partial(_replace_rate, old=settings.worker_rate, new=rate)
                await self._catalog.change_settings(queue, rule)


def _is_due(sighting: Sighting, now: Instant) -> bool:
    if sighting.has_news or not sighting.written_at or sighting.state != sighting.written_state:
        return True
    was_seen = sighting.open_polls > 0 or sighting.presence.seen_at > sighting.written_at
    return was_seen and now >= sighting.written_at + IDLE_WRITE_PERIOD


def _lower_rate(settings: QueueSettings, rate: float) -> QueueSettings:
    if settings.worker_rate is not None and settings.worker_rate <= rate:
        return settings
    return replace(settings, worker_rate=rate)


def _replace_rate(settings: QueueSettings, old: float, new: float | None) -> QueueSettings:
    return replace(settings, worker_rate=new) if settings.worker_rate == old else settings
