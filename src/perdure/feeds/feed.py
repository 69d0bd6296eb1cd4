"""A feed as its author declares it, and the ways to run it."""

import asyncio
import inspect
import logging
import re
from collections.abc import Callable, Iterable, Sequence
from contextlib import AbstractAsyncContextManager, suppress
from dataclasses import KW_ONLY, dataclass, field
from datetime import timedelta
from typing import Any, Concatenate, NoReturn, Self, overload

from perdure.api.errors import InvalidArgument, Unavailable
from perdure.core import breaker
from perdure.core.time import SECOND
from perdure.feeds import poller
from perdure.feeds.budgets import Budget, Limit
from perdure.feeds.documents import Documents, Notes
from perdure.feeds.events import Cursor, Event, Source, SourceError, Stopped
from perdure.feeds.home import Home, Place
from perdure.feeds.poller import Poller
from perdure.feeds.projectors import Projector
from perdure.feeds.reactions import Action, Reaction
from perdure.feeds.replica import Events
from perdure.feeds.reports import FeedStatus
from perdure.feeds.review import ReviewQueue
from perdure.feeds.status import status_of
from perdure.feeds.tables import Table
from perdure.feeds.topics import Topics
lazy from perdure.sdk.client import Client

log = logging.getLogger("perdure.feeds")


NAME = re.compile(r"\w[\w.-]{0,99}")
MOST_TABLES = 100


@dataclass(frozen=True, slots=True)
class Archive:
    """What a feed keeps. Any process may use it, with or without the lease."""

    events: Events
    documents: Documents
    notes: Notes
    review: ReviewQueue
    budget: Budget
    topics: Topics

    @classmethod
    async def at(cls, place: Place, feed: str) -> Self:
        home = await Home.at(place, feed)
        return cls(
            Events(home),
            Documents(home),
            Notes(home),
            ReviewQueue(home),
            Budget(home),
            Topics(home),
        )


@dataclass(eq=False)
class Feed[V = Event]:
    name: str
    _: KW_ONLY
    parse: Callable[[Event], V] | None = None
    """Makes what projectors and reactions are given. They share it, so may not change it."""
    beginning: Cursor = 0
    """The cursor that asks the source for its very first events."""
    interval: timedelta = timedelta(seconds=10)
    """The pause once it has caught up."""
    max_lag: timedelta = timedelta(minutes=5)
    """Further behind than this, it raises an alert and its projections answer "unknown"."""
    timeout: timedelta = timedelta(minutes=2)
    limits: Sequence[Limit] = ()
    failures: int = breaker.THRESHOLD
    """This many in a row open the breaker, and `cooldown` later it lets a probe through."""
    cooldown: timedelta = timedelta(seconds=breaker.COOLDOWN / SECOND)

    projectors: dict[str, Projector] = field(default_factory=dict, init=False)
    reactions: dict[str, Reaction] = field(default_factory=dict, init=False)
    _source: Source | None = field(default=None, init=False)

    def __post_init__(self) -> None:
        _check_name("a feed", self.name)
        if isinstance(self.limits, Limit):
            self.limits = [self.limits]
        spans = [self.interval, self.max_lag, self.timeout, self.cooldown]
        for span in [*spans, *(per for _, per in self.limits)]:
            if not (isinstance(span, timedelta) and timedelta(0) < span <= timedelta(days=3650)):
                raise InvalidArgument(
                    f"a span is a positive timedelta up to 10 years, not {span!r}"
                )
        for count in [self.failures, *(requests for requests, _ in self.limits)]:
            if not (isinstance(count, int) and count > 0):
                raise InvalidArgument(
                    f"a count of requests or failures is 1 or more, not {count!r}"
                )
        if self.max_lag <= self.interval:
            raise InvalidArgument(
                "max_lag must be longer than interval, or the feed is always late"
            )

    def source[S: Source](self, function: S) -> S:
        """Declare the function that takes a cursor and returns what comes after it, or raises."""
        self._source = function
        return function

    def projector(
        self, *tables: Table[Any], version: int = 1, name: str | None = None
    ) -> Callable[[Callable[Concatenate[V, ...], object]], Projector]:
        """Declare a pure function that is given each event, and a `Draft` of each table."""
        if not all(isinstance(table, Table) for table in tables) or not tables:
            raise InvalidArgument("name a projector's tables, as in @feed.projector(Table(...))")
        if len({table.name for table in tables}) < len(tables) or len(tables) > MOST_TABLES:
            raise InvalidArgument(
                f"a projector has up to {MOST_TABLES} tables, each of its own name"
            )
        if not isinstance(version, int):
            raise InvalidArgument(f"a version is a whole number, not {version!r}")

        def register(function: Callable[..., object]) -> Projector:
            chosen = self._new_name(function, name)
            if inspect.isgeneratorfunction(function):
                raise InvalidArgument(f"{chosen} yields; a projector assigns to its tables")
            self.projectors[chosen] = Projector(self.name, chosen, version, tables, function)
            return self.projectors[chosen]

        return register

    @overload
    def reaction[F: Callable[[Any], Action | Iterable[Action] | None]](
        self, function: F, /
    ) -> F: ...
    @overload
    def reaction[F: Callable[[Any], Action | Iterable[Action] | None]](
        self, /, *, name: str | None = None, backfill: bool = False
    ) -> Callable[[F], F]: ...
    def reaction[F: Callable[[Any], Action | Iterable[Action] | None]](
        self, function: F | None = None, /, *, name: str | None = None, backfill: bool = False
    ) -> F | Callable[[F], F]:
        """Declare a pure function that returns or yields what to start or signal for an event.

        Added to a feed that has events, it sees only later ones, unless `backfill`.
        """

        def register(function: F) -> F:
            chosen = self._new_name(function, name)
            self.reactions[chosen] = Reaction(chosen, function, backfill)
            return function

        return register(function) if function else register

    async def run(
        self, client: Client, *, source: Source | None = None, after: Cursor = None
    ) -> NoReturn:
        """Follow the source until cancelled, or stand by while another process does.

        `after` begins a new replica at that cursor, which leaves it partial for good.
        """
        while True:
            try:
                polling = poller.polling(self, client, source or self._source, after, patient=True)
                async with polling as held:
                    await held.follow()
            except Unavailable as error:
                if client.connection.closed:
                    raise
                log.warning("feed_interrupted", extra={"feed": self.name, "reason": str(error)})
                await asyncio.sleep(poller.LOOK_S)

    async def once(
        self, client: Client, *, source: Source | None = None, after: Cursor = None
    ) -> FeedStatus:
        """Run until caught up. Raises `SourceError` at the first failure, or else `Stopped`."""
        async with self.poller(client, source=source, after=after) as held:
            caught_up = False
            while not caught_up:
                try:
                    caught_up = await held.poll()
                except SourceError:
                    with suppress(Stopped):
                        await held.derive()  # What an earlier process stored and did not get to.
                    raise
                with suppress(Stopped):  # The replica does not wait for a projector.
                    await held.derive()
            await held.derive()
        return await self.status(client)

    async def replay(self, client: Client, *projectors: Projector) -> FeedStatus:
        """Build these projections again, or all, from the replica. Nothing else is run."""
        names = [each.name for each in projectors] or self.projectors
        await poller.replay(self, await Home.at(client, self.name), names)
        return await self.status(client)

    def poller(
        self, client: Client, *, source: Source | None = None, after: Cursor = None
    ) -> AbstractAsyncContextManager[Poller]:
        """Take the lease, to poll and derive step by step."""
        return poller.polling(self, client, source or self._source, after, patient=False)

    async def status(self, place: Place) -> FeedStatus:
        return await status_of(await Home.at(place, self.name), details=True)

    async def archive(self, place: Place) -> Archive:
        return await Archive.at(place, self.name)

    def _new_name(self, function: Callable[..., object], name: str | None) -> str:
        name = _check_name("a projector or reaction", name or getattr(function, "__name__", ""))
        if name in self.projectors or name in self.reactions:
            raise InvalidArgument(f"the feed {self.name!r} has a {name!r} already")
        if inspect.iscoroutinefunction(function) or inspect.isasyncgenfunction(function):
            raise InvalidArgument(f"{name} is async; it must be a plain, pure function")
        return name


def _check_name(whose: str, name: str) -> str:
    if not NAME.fullmatch(name):
        raise InvalidArgument(
            f"the name of {whose} is up to 100 letters, digits and _ . -, not {name!r}"
        )
    return name
