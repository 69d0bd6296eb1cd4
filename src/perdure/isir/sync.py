"""The register as a feed, and the two ways to keep a copy of it: once, or for good."""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass
from datetime import date, timedelta
from functools import partial
from typing import NoReturn

import perdure
from perdure import feeds
from perdure.isir import documents, events, records
from perdure.isir.events import Event
from perdure.isir.projector import project
from perdure.isir.service import REPLY_PATIENCE_S, Service, checked_url
from perdure.isir.soap import Received

BEGINNING = -1
# Beyond these, the ministry may ban the caller. Documents count too.
LIMITS = (feeds.Limit(50, timedelta(minutes=1)), feeds.Limit(3000, timedelta(days=1)))
# No type of event denotes a financial statement. These are the likely carriers: petitions, their
# attachments, and the reports of trustees and debtors.
CARRIERS = frozenset(map(str, (5, 7, 23, 49, 54, 59, 60, 226, 332, 350, 410, 1007)))


@dataclass(frozen=True)
class Wanted:
    """Which documents to fetch. The register publishes more than the budget allows."""

    # None for all.
    types: frozenset[str] | None = CARRIERS
    since: date = date.min

    def __call__(self, event: Event) -> feeds.Action | None:
        if (
            self.types is None or event.type in self.types
        ) and event.published.date() >= self.since:
            return documents.start_for(event)
        return None


@dataclass(frozen=True)
class Options:
    url: str
    documents: Wanted | None = Wanted()
    # Begin a new replica after this event, which leaves it partial.
    after: int | None = None
    interval: timedelta = timedelta(minutes=10)
    max_lag: timedelta = timedelta(hours=1)

    def check(self) -> None:
        """Refuse now what would otherwise be refused once a database has been made."""
        checked_url(self.url)
        declare(self)


def declare(options: Options, service: Service | None = None) -> feeds.Feed[Event]:
    feed = feeds.Feed(
        records.FEED,
        parse=lambda event: events.decode(event.data),
        beginning=BEGINNING,
        interval=options.interval,
        max_lag=options.max_lag,
        timeout=timedelta(seconds=REPLY_PATIENCE_S + 10),
        limits=LIMITS,
    )
    if service:
        feed.source(partial(_events_after, service))
    tables = records.CASES, records.PERSONS, records.ROLES, records.ENTRIES
    feed.projector(*tables, name=records.PROJECTOR, version=records.VERSION)(project)
    if options.documents:
        feed.reaction(name="documents", backfill=True)(options.documents)
    return feed


async def _events_after(service: Service, after: int) -> list[feeds.Event]:
    return list(map(_for_replica, await service.events_after(after)))


def _for_replica(received: Received) -> feeds.Event:
    event = received.event
    return feeds.Event(event.id, received.raw, event.published, event.case, event.strikes_off)


async def once(client: perdure.Client, options: Options) -> tuple[feeds.FeedStatus, int]:
    """Catch up, or raise at the first failure. Also tells how many documents await the budget."""
    async with _running(client, options) as (feed, clerk):
        await feed.once(client, after=options.after)
        left_over = await clerk.finish() if clerk else 0
        return await feed.status(client), left_over


async def follow(client: perdure.Client, options: Options) -> NoReturn:
    async with _running(client, options) as (feed, _):
        await feed.run(client, after=options.after)


@asynccontextmanager
async def _running(
    client: perdure.Client, options: Options
) -> AsyncIterator[tuple[feeds.Feed[Event], documents.Clerk | None]]:
    async with Service(options.url) as service:
        feed = declare(options, service)
        if options.documents:
            async with documents.working(client, service) as clerk:
                yield feed, clerk
        else:
            yield feed, None
