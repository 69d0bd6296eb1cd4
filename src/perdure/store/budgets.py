"""Rate limits, kept by reserving evenly spaced moments from a row that all processes share."""

import math
from collections.abc import Callable
from typing import NamedTuple

from perdure.core.time import LONGEST, MILLISECOND, SECOND, Instant, Nanos
from perdure.store.database import Plan, change, fetch

# How far ahead moments are reserved, and how far behind, to make up for the time that asking takes.
AHEAD = 100 * MILLISECOND
BEHIND = 25 * MILLISECOND

_KEY = "namespace_id bigint, queue text, account text"


class Account(NamedTuple):
    namespace_id: int
    queue: str
    # Empty for the queue as a whole, or else "key:" and a fairness key.
    name: str


class Demand(NamedTuple):
    rate: float
    tasks: int


class Reserved(NamedTuple):
    moments: range
    # The first moment that is still free.
    free_at: Instant


def reserve(
    demands: dict[Account, Demand], clock: Callable[[], Instant]
) -> Plan[dict[Account, Reserved]]:
    rows = yield from fetch(  # The update only locks. Sorted, against deadlocks.
        "INSERT INTO rate_budgets SELECT *, 0, 0 FROM given WHERE true"
        " ON CONFLICT (namespace_id, queue, account) DO UPDATE SET last_at = rate_budgets.last_at"
        " RETURNING namespace_id, queue, account, last_at",
        columns=_KEY,
        given=sorted(demands),
    )
    now = clock()
    reserved = {}
    for *key, last_at in rows:
        rate, tasks = demands[account := Account(*key)]
        interval = _interval(rate)
        first = max(last_at + interval, now - min(BEHIND, interval - 1)) if last_at else now
        moments = range(first, now + AHEAD, interval)[:tasks]
        reserved[account] = Reserved(moments, first + len(moments) * interval)
    yield from change(
        "UPDATE rate_budgets SET last_at = given.last_at, expires_at = given.expires_at FROM given"
        " WHERE rate_budgets.namespace_id = given.namespace_id"
        " AND rate_budgets.queue = given.queue AND rate_budgets.account = given.account",
        columns=f"{_KEY}, last_at bigint, expires_at bigint",
        given=[(*key, r.moments[-1], r.free_at) for key, r in reserved.items() if r.moments],
    )
    return reserved


def delete_expired(now: Instant) -> Plan[None]:
    yield from change("DELETE FROM rate_budgets WHERE expires_at < $1", now)


def _interval(rate: float) -> Nanos:
    return math.ceil(min(SECOND / rate, LONGEST))
