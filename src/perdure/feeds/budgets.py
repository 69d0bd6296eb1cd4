"""Limits on requests to a source, which every process and every restart shares.

A request is written down before it is sent, and a limit holds for every window of its length,
not only for those that begin on the minute.
"""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta
from typing import NamedTuple

from perdure.core.time import SECOND, Instant, Nanos
from perdure.feeds.home import OF_FEED, FeedState, Home
from perdure.store.database import Plan, change, fetch

# Requests reach the source after unequal delays, so each window is taken to be a little longer.
MARGIN = SECOND


class Limit(NamedTuple):
    requests: int
    per: timedelta


@dataclass(frozen=True, slots=True)
class Budget:
    """For requests besides the poller's, such as for documents.

    They leave the last tenth of each limit to the poller, so a backlog of them causes no lag.
    """

    _home: Home

    async def try_take(self) -> timedelta | None:
        """Spend one request and return None, or spend nothing and return how long to wait."""
        free_at = await self._home.node.database.write(spend(self._home, polling=False))
        return (
            timedelta(seconds=max(free_at - self._home.now(), 1000) / SECOND) if free_at else None
        )

    async def take(self) -> None:
        """Wait until a request may be sent, and spend it."""
        while free_at := await self._home.node.database.write(spend(self._home, polling=False)):
            await sleep_until(self._home, free_at)


def spend(home: Home, *, polling: bool) -> Plan[Instant]:
    """Return zero if a request may go now, or else the earliest that one might."""
    state, _ = yield from home.load(lock=True)
    if not state.limits:
        return 0
    last = yield from _last_number(home)
    free_at = 0
    for requests, window in state.limits:
        share = requests if polling else requests - requests // 10
        query = f"SELECT sent_at FROM feed_requests WHERE {OF_FEED} AND number = $3"
        for (sent_at,) in (yield from fetch(query, *home.key, last + 1 - share)):
            free_at = max(free_at, sent_at + window + min(MARGIN, window // 20))
    if free_at > (now := home.now()):
        return free_at
    yield from change("INSERT INTO feed_requests VALUES ($1, $2, $3, $4)", *home.key, last + 1, now)
    forgotten = last + 1 - max(requests for requests, _ in state.limits)
    query = f"DELETE FROM feed_requests WHERE {OF_FEED} AND number <= $3"
    yield from change(query, *home.key, forgotten)
    return 0


def usage(home: Home, state: FeedState) -> Plan[list[tuple[int, Nanos, int]]]:
    """Each limit, with how many requests count against it now."""
    found = []
    for requests, window in state.limits:
        query = f"SELECT count(*) FROM feed_requests WHERE {OF_FEED} AND sent_at > $3"
        [(used,)] = yield from fetch(query, *home.key, home.now() - window)
        found.append((requests, window, used))
    return found


async def sleep_until(home: Home, moment: Instant) -> None:
    jumped = asyncio.Event()
    home.node.clock.on_jump.append(jumped.set)
    try:
        while (left := moment - home.now()) > 0:
            jumped.clear()
            with suppress(TimeoutError):
                async with asyncio.timeout(left / SECOND + 0.001):
                    await jumped.wait()
    finally:
        home.node.clock.on_jump.remove(jumped.set)


def _last_number(home: Home) -> Plan[int]:
    query = f"SELECT coalesce(max(number), 0) FROM feed_requests WHERE {OF_FEED}"
    [(number,)] = yield from fetch(query, *home.key)
    return int(number)
