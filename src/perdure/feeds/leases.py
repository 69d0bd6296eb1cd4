"""One poller for each feed.

The lease is in the database, so the transaction that writes can also prove that it still holds it.
Time decides only when another may take over. A holder that was paused for an hour is stopped by
the term, whatever its clock says.
"""

import os
import socket

from perdure.core.time import SECOND
from perdure.feeds.events import LeaseLost
from perdure.feeds.home import OF_FEED, FeedState, Home, Lease, encode
from perdure.store.database import Plan, change

# Longer than PostgreSQL lets a stalled transaction keep the row locked.
TTL = 15 * SECOND
RENEW_EVERY = TTL // 3


def acquire(home: Home, term: int, if_new: FeedState) -> Plan[tuple[FeedState, Lease]]:
    """Return the lease as it then stands, whoever holds it."""
    yield from change(
        "INSERT INTO feeds VALUES ($1, $2, 0, 0, '', $3) ON CONFLICT DO NOTHING",
        *(*home.key, encode(if_new)),
    )
    state, lease = yield from home.load(lock=True)
    if lease.term == term or lease.expires_at <= home.now():
        lease = Lease(term, home.now() + TTL, f"{os.getpid()}@{socket.gethostname()}")
        yield from change(
            f"UPDATE feeds SET term = $3, expires_at = $4, holder = $5 WHERE {OF_FEED}",
            *(*home.key, lease.term, lease.expires_at, lease.holder),
        )
    return state, lease


def renew(home: Home, term: int) -> Plan[None]:
    """The row stays locked, so the lease cannot move until this transaction has ended."""
    query = f"UPDATE feeds SET expires_at = $4 WHERE {OF_FEED} AND term = $3"
    if not (yield from change(query, *home.key, term, home.now() + TTL)):
        raise LeaseLost(f"another poller has taken over the feed {home.feed!r}")


def fenced[T](home: Home, term: int, plan: Plan[T]) -> Plan[T]:
    yield from renew(home, term)
    return (yield from plan)


def release(home: Home, term: int) -> Plan[None]:
    query = f"UPDATE feeds SET term = 0, expires_at = 0, holder = '' WHERE {OF_FEED} AND term = $3"
    yield from change(query, *home.key, term)


def revoke(home: Home) -> Plan[None]:
    """The holder's next write fails. A running poller then starts over from what is stored."""
    _, lease = yield from home.load(lock=True)
    yield from release(home, lease.term)


def save(home: Home, state: FeedState) -> Plan[None]:
    yield from change(f"UPDATE feeds SET state = $3 WHERE {OF_FEED}", *home.key, encode(state))
