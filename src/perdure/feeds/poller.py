"""The one writer of a feed: it asks the source, appends the answer, and derives the rest.

A failure is never recorded as a result. Whatever goes wrong between asking and committing, the
checkpoint stays where it was, and the same question is asked again.
"""

import asyncio
import inspect
import logging
from collections.abc import AsyncIterator, Coroutine, Iterable
from concurrent.futures import ThreadPoolExecutor
from contextlib import asynccontextmanager, suppress
from contextvars import copy_context
from random import uniform
from typing import Any, NoReturn

from msgspec.structs import replace

from perdure.api.errors import FailedPrecondition
from perdure.core.time import SECOND, Instant
from perdure.feeds import budgets, generations, leases, reactions, replica, review, topics
from perdure.feeds.events import Batch, Corrupt, Cursor, Source, SourceError, Stopped
from perdure.feeds.generations import Stage
from perdure.feeds.home import Fault, FeedState, Home, nanos
from perdure.feeds.projectors import Projections
from perdure.feeds.reports import Kind
from perdure.feeds.tenure import Tenure, holding
from perdure.store.database import Plan
lazy from perdure.feeds.feed import Feed
lazy from perdure.sdk.client import Client

log = logging.getLogger("perdure.feeds")

FIRST_BACKOFF = SECOND
# Replies in a row that bring nothing new, yet do not say that there is no more.
MOST_REPEATS = 3
# How often an idle poller looks for a replay that has been asked for.
LOOK_S = 1.0
SOURCE_THREADS = 8


class Poller:
    """Made by `Feed.poller`, which holds the lease for as long as it is open."""

    def __init__(
        self, feed: Feed[Any], client: Client, tenure: Tenure, source: Source | None
    ) -> None:
        self._feed = feed
        self._client = client
        self._tenure = tenure
        self._home = tenure.home
        self._source = source
        self._projections = Projections(tenure, feed.projectors.values())
        self._repeats = 0
        # Its own, as calls that hang would use up the threads of the whole application.
        self._threads = ThreadPoolExecutor(SOURCE_THREADS, f"perdure-feed-{feed.name}")

    async def poll(self) -> bool:
        """Store one batch, and return whether that was the last for now. Or raise `SourceError`."""
        home, tenure = self._home, self._tenure
        if self._source is None:
            raise FailedPrecondition(f"the feed {home.feed!r} has no source")
        if not (breaker := tenure.state.breaker).allows(home.now()):
            raise SourceError(
                f"the source of {home.feed!r} has failed {breaker.failures} times in a row, and is"
                f" left alone for {(breaker.probe_at - home.now()) // SECOND + 1} s more."
                f" The last failure: {tenure.state.fault}"
            )
        while free_at := await tenure.write(budgets.spend(home, polling=True)):
            wait_s = round((free_at - home.now()) / SECOND, 1)
            log.info("feed_budget_spent", extra={"feed": home.feed, "wait_s": wait_s})
            await budgets.sleep_until(home, free_at)
        if (probing := breaker.attempted(home.now())) != breaker:
            await self._save(replace(tenure.state, breaker=probing))
        asked_at = home.now()
        try:
            batch = replica.check(await self._ask(self._source), tenure.state)
        except Exception as error:
            await self._fail(error)
        return await self._store(batch, asked_at)

    async def derive(self) -> None:
        """Bring projections and reactions level with the replica, or raise `Stopped`."""
        while await self.derive_once():
            pass
        await _check_projectors(self._home, self._feed)
        stored = await self._home.node.database.read(reactions.load(self._home))
        for name in self._feed.reactions:
            _check_going(f"the reaction {name!r}", stored[name].fault)

    async def derive_once(self) -> bool:
        """One bounded step of `derive`. Return whether there was any to do."""
        feed, tenure = self._feed, self._tenure
        projected = await self._projections.project_once()
        # Afterwards, so that a workflow usually finds its event in the projections.
        reacted = await reactions.react_once(tenure, self._client, list(feed.reactions.values()))
        return projected or reacted

    async def follow(self) -> NoReturn:
        """Polling and deriving go side by side, so that a long replay causes no lag."""
        stored = asyncio.Event()
        await _until_one_fails(self._poll_forever(stored), self._derive_forever(stored))

    async def _poll_forever(self, stored: asyncio.Event) -> NoReturn:
        home, interval = self._home, nanos(self._feed.interval)
        # From the stored state, so that a poller in a loop of restarts is no more eager.
        due_at = self._tenure.state.caught_up_at + interval
        while True:
            if fault := self._tenure.state.fault:
                breaker = self._tenure.state.breaker
                backoff = min(FIRST_BACKOFF << min(breaker.failures - 1, 20), breaker.cooldown)
                due_at = breaker.probe_at or fault.at + int(uniform(backoff / 2, backoff))
            await budgets.sleep_until(home, due_at)
            with suppress(SourceError):
                due_at = home.now() + interval if await self.poll() else 0
                stored.set()

    async def _derive_forever(self, stored: asyncio.Event) -> NoReturn:
        while True:
            stored.clear()
            if not await self.derive_once():
                with suppress(TimeoutError):
                    async with asyncio.timeout(LOOK_S):
                        await stored.wait()

    async def _ask(self, source: Source) -> object:
        cursor, timeout_s = self._tenure.state.checkpoint, self._feed.timeout.total_seconds()
        try:
            async with asyncio.timeout(timeout_s) as deadline:
                if inspect.iscoroutinefunction(source):
                    return await source(cursor)
                loop, in_context = asyncio.get_running_loop(), copy_context().run
                reply = await loop.run_in_executor(self._threads, in_context, source, cursor)
                return await reply if inspect.isawaitable(reply) else reply
        except TimeoutError:
            if deadline.expired():
                raise SourceError(f"no answer within {timeout_s:g} s") from None
            raise
        except asyncio.CancelledError:
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            raise SourceError("something that it awaited was cancelled") from None

    async def _store(self, batch: Batch, asked_at: Instant) -> bool:
        home, old = self._home, self._tenure.state
        try:
            new, conflicting = await replica.sort_out(home, old, batch.events)
        except Corrupt as error:
            await self._fail(error)
        state = replica.advanced(old, batch, new, asked_at)
        caught_up = not batch.events if batch.caught_up is None else batch.caught_up
        went_on = caught_up or new or state.checkpoint != old.checkpoint
        self._repeats = 0 if went_on else self._repeats + 1
        if self._repeats >= MOST_REPEATS:
            await self._fail(SourceError("it keeps sending what it has sent before"))
        state = replace(state, breaker=old.breaker.succeeded(), fault=None)
        state = replace(state, caught_up_at=asked_at) if caught_up else state
        packed = await asyncio.to_thread(replica.pack, old.events, new)

        def commit() -> Plan[None]:
            yield from replica.append(home, packed)
            yield from topics.withhold(home, {e.about or "" for e in batch.events if e.withholds})
            for event in conflicting:
                subject = f"event {event.id}"
                reason = "The source sent this ID again with other content. The first is kept."
                yield from review.insert_event(home, Kind.CONFLICT, subject, event, reason)
            yield from leases.save(home, state)

        await self._tenure.write(commit())
        self._tenure.state = state
        for event in conflicting:
            log.warning("feed_conflict", extra={"feed": home.feed, "event_id": event.id})
        return caught_up

    async def _fail(self, error: Exception) -> NoReturn:
        state, now = self._tenure.state, self._home.now()
        fault = Fault.of(error, now)
        await self._save(replace(state, breaker=state.breaker.failed(now), fault=fault))
        log.warning("feed_source_failed", extra={"feed": self._home.feed, "reason": fault.summary})
        why = error if isinstance(error, SourceError) else fault
        raise SourceError(f"the source of {self._home.feed!r} failed: {why}") from error

    async def _save(self, state: FeedState) -> None:
        await self._tenure.write(leases.save(self._home, state))
        self._tenure.state = state


@asynccontextmanager
async def polling(
    feed: Feed[Any], client: Client, source: Source | None, after: Cursor, *, patient: bool
) -> AsyncIterator[Poller]:
    home = await Home.at(client, feed.name)
    start = feed.beginning if after is None else after
    limits = [(requests, nanos(per)) for requests, per in feed.limits]
    is_partial = start != feed.beginning
    fresh = FeedState(home.now(), nanos(feed.max_lag), limits, start, is_partial, start)
    async with holding(home, fresh, feed.parse, patient=patient) as tenure:
        tenure.state = _configured(feed, tenure.state, fresh, after)
        await tenure.write(_begin(feed, tenure))
        yield Poller(feed, client, tenure, source)


async def replay(feed: Feed[Any], home: Home, names: Iterable[str]) -> None:
    """The stored settings stay the poller's, which may have been given others than this code's."""
    state, _ = await home.node.database.read(home.load())
    async with holding(home, state, feed.parse, patient=False) as tenure:
        for name in names:
            await tenure.write(generations.ask_for_replay(home, name))
        projections = Projections(tenure, feed.projectors.values())
        while await projections.project_once():
            pass
        await _check_projectors(home, feed)


def _configured(feed: Feed[Any], state: FeedState, fresh: FeedState, after: Cursor) -> FeedState:
    if after is not None and after != state.start:
        if state.events:
            raise FailedPrecondition(
                f"the replica of {feed.name!r} begins after {state.start} and has reached"
                f" {state.checkpoint}; starting after {after} needs a new database or namespace"
            )
        state = replace(fresh, breaker=state.breaker, fault=state.fault)
    elif after is None and not state.is_partial and feed.beginning != state.start:
        was, now = state.start, feed.beginning
        is_earlier = type(now) is type(was) and now < was  # type: ignore[operator]
        # A later beginning must not skip what has come since the source first answered.
        has_answered = state.caught_up_at or state.checkpoint != was
        if not state.events and (is_earlier or not has_answered):
            state = replace(fresh, breaker=state.breaker, fault=state.fault)
        elif is_earlier:
            state = replace(state, is_partial=True)
    elif feed.beginning == state.start:
        state = replace(state, is_partial=False)
    breaker = replace(state.breaker, threshold=feed.failures, cooldown=nanos(feed.cooldown))
    return replace(state, max_lag=fresh.max_lag, limits=fresh.limits, breaker=breaker)


async def _check_projectors(home: Home, feed: Feed[Any]) -> None:
    for each in await home.node.database.read(generations.load(home)):
        if each.projector in feed.projectors and each.stage in (Stage.LIVE, Stage.SHADOW):
            _check_going(f"the projector {each.projector!r}", each.progress.fault)


def _check_going(who: str, fault: Fault | None) -> None:
    if fault:
        where = "" if fault.event_id is None else f" at event {fault.event_id}"
        raise Stopped(f"{who} has stopped{where}: {fault}")


def _begin(feed: Feed[Any], tenure: Tenure) -> Plan[None]:
    yield from leases.save(tenure.home, tenure.state)
    yield from reactions.enrol(tenure.home, list(feed.reactions.values()), tenure.state.events)


async def _until_one_fails(*jobs: Coroutine[Any, Any, NoReturn]) -> NoReturn:
    try:
        async with asyncio.TaskGroup() as group:
            for job in jobs:
                group.create_task(job)
    except ExceptionGroup as failures:
        raise failures.exceptions[0] from None
    raise AssertionError("a loop without an end has ended")
