"""Giving permits for leases under caps and breakers, on what this process last saw of the gates.

The commit has the last word (`core/gates.py`). Guessing well only saves it from refusing.
"""

import asyncio
from collections import defaultdict
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial

from perdure.api.errors import Unavailable
from perdure.core import activities
from perdure.core.gates import Entry, Gate, Meter, Outcome, Passage, Permit
from perdure.core.records import Namespace, Queue
from perdure.engine.background import Background
from perdure.engine.clock import Clock
from perdure.engine.writer import BATCH_WORKFLOWS, Writer
from perdure.store import meters
from perdure.store.census import list_held
from perdure.store.database import Database

# The pause after a look that finds no room doubles, as any commit at all may prompt another.
SHORTEST_PAUSE_S, LONGEST_PAUSE_S = 0.001, 0.05
# A rate's room comes back with time, and by whole seconds.
RATE_LOOK_S = 0.5
LOCK_PATIENCE_S = 2.0


@dataclass(slots=True, eq=False)
class Room:
    gate: Gate
    free: int = 0
    # The permits given, and those of them whose lease has committed or failed.
    given: int = 0
    settled: int = 0
    is_stale: bool = True
    is_wanted: bool = False


class Permits:
    def __init__(
        self, database: Database, writer: Writer, clock: Clock, wake: Callable[[], None]
    ) -> None:
        self._database = database
        self._writer = writer
        self._clock = clock
        self._wake = wake
        self.rooms: dict[Queue, Room] = {}
        self._meters: dict[Queue, Meter] = {}
        self._probes: dict[int, asyncio.Task[None]] = {}
        self._troubles: dict[int, str] = {}
        self._look_due = asyncio.Event()
        self._pause_s = SHORTEST_PAUSE_S
        self._alarm: asyncio.TimerHandle | None = None

    def has_room(self, passage: Passage) -> bool:
        """If not, `wake` is called when there may be."""
        full = [room for room in self._rooms_of(passage) if room.free <= 0]
        for room in full:
            room.is_wanted = True
            if room.is_stale:
                self._look_due.set()
        return not full

    def give(self, passage: Passage) -> tuple[Permit, Callable[[], None]]:
        """A permit, and what to call once its lease has committed or failed."""
        rooms = self._rooms_of(passage)
        for room in rooms:
            room.free -= 1
            room.given += 1
        permit = Permit(passage, self._meters.get(passage.queue) or Meter())

        def settle() -> None:
            self._meters[passage.queue] = permit.meter
            for room in rooms:
                room.settled += 1
                room.free = 0 if permit.is_refused else room.free
            self.doubt()

        return permit, settle

    def doubt(self) -> None:
        """Some lease may have ended."""
        for room in self.rooms.values():
            room.is_stale = True
            if room.is_wanted:
                self._look_due.set()

    def forget(self) -> None:
        self.rooms, self._meters = {}, {}

    async def look_once(self) -> None:
        await self._look_due.wait()
        self._look_due.clear()
        rooms = {scope: room for scope, room in self.rooms.items() if room.is_wanted}
        # A lease that has not settled by now may be missing from what is read.
        settled = {scope: room.settled for scope, room in rooms.items()}
        for room in rooms.values():
            room.is_stale = False
        found = await self._database.read(meters.read({s: r.gate for s, r in rooms.items()}))
        now = self._clock.now()
        for scope, room in rooms.items():
            room.free = found[scope].room(room.gate, now) - (room.given - settled[scope])
            room.is_wanted = False
        is_fruitful = any(room.free > 0 for room in rooms.values())
        self._wake()
        if any(room.free <= 0 and room.gate.max_per_minute for room in rooms.values()):
            if self._alarm:
                self._alarm.cancel()
            self._alarm = asyncio.get_running_loop().call_later(RATE_LOOK_S, self.doubt)
        if is_fruitful:
            self._pause_s = SHORTEST_PAUSE_S
        else:
            await asyncio.sleep(self._pause_s)
            self._pause_s = min(2 * self._pause_s, LONGEST_PAUSE_S)

    def follow(self, namespace: Namespace, entries: list[Entry], background: Background) -> None:
        """Act on what a commit has entered."""
        for entry in entries:
            if isinstance(entry, Outcome) and entry.closed_breaker:
                background.spawn(self.release_held(namespace, entry.queue, entry.activity_type))

    async def release_held(self, namespace: Namespace, queue: Queue, activity_type: str) -> None:
        """This only saves time: each hold ends by itself within the breaker's cooldown."""
        self._meters.pop(queue, None)
        held = defaultdict[str, list[int]](list)
        for workflow_id, item_id in await self._database.search(list_held(queue)):
            held[workflow_id].append(item_id)
        release = partial(activities.end_holds, activity_type=activity_type)
        while held:
            page = [held.popitem() for _ in range(min(len(held), BATCH_WORKFLOWS))]
            await asyncio.gather(
                *(
                    self._writer.run(namespace, w, partial(release, item_ids=ids))
                    for w, ids in page
                ),
                return_exceptions=True,
            )

    async def find_trouble(self, namespace_id: int, background: Background) -> str:
        """Why the namespace's admission rows cannot be locked. Empty if they can."""

        async def try_locks() -> None:
            try:
                await self._database.write(meters.lock_namespace(namespace_id))
                self._troubles[namespace_id] = ""
            except Unavailable as error:
                self._troubles[namespace_id] = str(error)
            finally:
                del self._probes[namespace_id]

        if namespace_id not in self._probes:
            self._probes[namespace_id] = background.spawn(try_locks())
        done, _ = await asyncio.wait([self._probes[namespace_id]], timeout=LOCK_PATIENCE_S)
        return self._troubles[namespace_id] if done else f"no answer in {LOCK_PATIENCE_S:g} s"

    def _rooms_of(self, passage: Passage) -> list[Room]:
        return [
            self.rooms.get(scope) or self.rooms.setdefault(scope, Room(gate))
            for scope, gate in passage.metered.items()
            if gate.is_capped
        ]
