"""Workers that have just stopped, whose polls may be open on any node."""

from collections.abc import Collection
from typing import NamedTuple

from perdure.core.time import SECOND, Instant
from perdure.store.database import Plan, change, fetch

# No poll lasts longer.
KEPT_FOR = 60 * SECOND


class Departure(NamedTuple):
    namespace_id: int
    worker: str
    sticky_queue: str


def record(departures: Collection[Departure], now: Instant) -> Plan[None]:
    yield from change("DELETE FROM departures WHERE left_at < $1", now - KEPT_FOR)
    yield from change(
        "INSERT INTO departures SELECT $1, * FROM given",
        now,
        columns="namespace_id bigint, worker text, sticky_queue text",
        given=list(departures),
    )


def recent(now: Instant) -> Plan[list[Departure]]:
    rows = yield from fetch(
        "SELECT namespace_id, worker, sticky_queue FROM departures WHERE left_at >= $1",
        now - KEPT_FOR,
    )
    return [Departure(*row) for row in rows]
