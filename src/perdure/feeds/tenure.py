"""One term of a feed's lease, and what the work done in it shares."""

import asyncio
import logging
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import ExitStack, asynccontextmanager, suppress
from typing import Any, NamedTuple

from perdure.api.errors import FailedPrecondition, Unavailable
from perdure.core.time import SECOND
from perdure.feeds import leases, replica
from perdure.feeds.events import Corrupt, Event
from perdure.feeds.home import Fault, FeedState, Home, Progress
from perdure.store.database import Plan

log = logging.getLogger("perdure.feeds")

# How often a standby looks whether the lease is free.
LOOK_S = 1.0
RELEASE_S = 2.0
# A longer stretch changes each record and page more often for one write, but holds the lock longer.
STRETCH_EVENTS = 10_000
# What has stopped is tried again this often, and when a poller starts, perhaps with new code.
RETRY_EVERY = 60 * SECOND


class Stretch(NamedTuple):
    """Consecutive events, as far as they could be parsed."""

    events: list[Event]
    values: list[Any]
    # Why the event after the last value has none.
    fault: Fault | None


class Tenure:
    def __init__(
        self, home: Home, term: int, state: FeedState, parse: Callable[[Event], Any] | None
    ) -> None:
        self.home = home
        self.term = term
        # As last committed. Nobody else can change it during this term.
        self.state = state
        self._began_at = home.now()
        self._parse = parse
        # By position. Projectors and reactions mostly keep in step, so an event is parsed once for
        # all. There are two, as a projector begins the next before the others have had the last.
        self._recent: dict[int, Stretch] = {}

    async def write[T](self, plan: Plan[T]) -> T:
        return await self.home.node.database.write(leases.fenced(self.home, self.term, plan))

    async def write_and[T](self, plan: Plan[None], work: Callable[[], Awaitable[T]]) -> T:
        """Write, and do other work while the commit waits for the disk.

        No sooner: each statement would wait for the GIL, and so keep the database locked longer.
        """
        with ExitStack() as at_the_end:
            async with self.home.node.database.transaction() as run:
                await run(leases.fenced(self.home, self.term, plan))
                working = asyncio.ensure_future(work())
                at_the_end.callback(working.cancel)
            return await working

    async def renew(self) -> None:
        await self.home.node.database.write(leases.renew(self.home, self.term))

    def has_work(self, progress: Progress) -> bool:
        if fault := progress.fault:
            return fault.at < self._began_at or self.home.now() >= fault.at + RETRY_EVERY
        state = self.state
        return progress.position < state.events or progress.current_at != state.caught_up_at

    async def stretch_after(self, position: int, state: FeedState) -> Stretch:
        if position == state.events:
            return Stretch([], [], None)
        if (known := self._recent.get(position)) and not known.fault:
            return known
        self._recent = dict(list(self._recent.items())[-1:])
        try:
            events = await replica.events_after(self.home, position, state.events, STRETCH_EVENTS)
        except Corrupt as error:
            return Stretch([], [], Fault.of(error, self.home.now()))
        stretch = await asyncio.to_thread(self._parsed, events)
        self._recent[position] = stretch
        return stretch

    def _parsed(self, events: list[Event]) -> Stretch:
        if (parse := self._parse) is None:
            return Stretch(events, events, None)
        values = []
        for event in events:
            try:
                values.append(parse(event))
            except Exception as error:
                return Stretch(events, values, Fault.of(error, self.home.now(), event.id))
        return Stretch(events, values, None)


@asynccontextmanager
async def holding(
    home: Home, if_new: FeedState, parse: Callable[[Event], Any] | None, *, patient: bool
) -> AsyncIterator[Tenure]:
    """Wait out a dead holder's lease. If `patient`, wait for a live one's too."""
    write, term = home.node.database.write, home.node.ids.nonce()
    renewer = None
    try:
        state, lease = await write(leases.acquire(home, term, if_new))
        if lease.term != term:
            log.info("feed_standing_by", extra={"feed": home.feed, "holder": lease.holder})
        first_expiry = lease.expires_at
        while lease.term != term:
            if not patient and first_expiry < min(home.now(), lease.expires_at):
                raise FailedPrecondition(f"the feed {home.feed!r} has a poller: {lease.holder}")
            await asyncio.sleep(LOOK_S)
            state, lease = await write(leases.acquire(home, term, if_new))
        tenure = Tenure(home, term, state, parse)
        renewer = asyncio.create_task(_renew_forever(tenure))
        yield tenure
    finally:
        if renewer:
            renewer.cancel()
        with suppress(Unavailable, TimeoutError):  # It will run out.
            async with asyncio.timeout(RELEASE_S):
                await write(leases.release(home, term))


async def _renew_forever(tenure: Tenure) -> None:
    """If the lease is lost, the holder's next write says so."""
    while True:
        await asyncio.sleep(leases.RENEW_EVERY / SECOND)
        with suppress(Unavailable):
            await tenure.renew()


def moved(
    old: Progress, stretch: Stretch, count: int, fault: Fault | None, state: FeedState
) -> Progress:
    """After `count` events of the stretch. `state` is from before the stretch was read."""
    if count == len(stretch.values):
        fault = fault or stretch.fault
    position = old.position + count
    return Progress(
        position,
        stretch.events[count - 1].id if count else old.event_id,
        state.caught_up_at if position >= state.events else old.current_at,
        fault,
    )
