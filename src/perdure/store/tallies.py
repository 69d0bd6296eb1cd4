"""Counts over time, kept at three grains: the coarser, the longer."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, NamedTuple

from perdure.core.marks import Mark
from perdure.core.records import QueueKind
from perdure.core.time import DAY, SECOND, Instant, Nanos
from perdure.store.database import Plan, Row, change, fetch

MICROSECOND = 1000


class Window(NamedTuple):
    length: Nanos
    step: Nanos

    def steps(self, now: Instant) -> range:
        """When each step begins. The last one is still under way."""
        last = now - now % self.step
        return range(last - self.length + self.step, last + 1, self.step)


LAST_MINUTE = Window(60 * SECOND, SECOND)
LAST_HOUR = Window(3600 * SECOND, 60 * SECOND)
LAST_DAY = Window(DAY, 900 * SECOND)
WINDOWS = (LAST_MINUTE, LAST_HOUR, LAST_DAY)


@dataclass(slots=True)
class Tally:
    times: int = 0
    total: Nanos = 0
    peak: Nanos = 0

    def add(self, other: Tally) -> None:
        self.times += other.times
        self.total += other.total
        self.peak = max(self.peak, other.peak)


class Counts(dict[Mark, Tally]):
    def of(self, *marks: Mark) -> Tally:
        together = Tally()
        for mark in marks:
            together.add(self.get(mark) or Tally())
        return together


# When, in which namespace, on which queue, and what.
type Place = tuple[Instant, int, str, Mark]


def add(tallies: Mapping[Place, Tally]) -> Plan[None]:
    rows = defaultdict[tuple[int, int, int, str, int], Tally](Tally)
    for (at, namespace_id, queue, mark), tally in tallies.items():
        for _, step in WINDOWS:
            rows[step, at - at % step, namespace_id, queue, int(mark)].add(tally)
    yield from change(
        "INSERT INTO tallies SELECT * FROM given WHERE true"
        " ON CONFLICT (step, at, namespace_id, queue, mark) DO UPDATE"
        " SET times = tallies.times + excluded.times, total = tallies.total + excluded.total,"
        " peak = CASE WHEN excluded.peak > tallies.peak THEN excluded.peak ELSE tallies.peak END",
        columns="step bigint, at bigint, namespace_id bigint, queue text, mark bigint,"
        " times bigint, total bigint, peak bigint",
        # In one order, against deadlocks.
        given=sorted(
            (*key, tally.times, tally.total // MICROSECOND, tally.peak // MICROSECOND)
            for key, tally in rows.items()
        ),
    )


def trim(now: Instant) -> Plan[None]:
    for window in WINDOWS:
        yield from change(
            "DELETE FROM tallies WHERE step = $1 AND at < $2", window.step, now - window.length
        )


def backlogs() -> Plan[list[Row]]:
    """Each queue that has ready tasks: its namespace, its name, their oldest and their number."""
    return fetch(
        "SELECT namespace_id, queue, min(ready_at), count(*) FROM pending"
        " WHERE queue IS NOT NULL AND queue_kind <> $1 GROUP BY namespace_id, queue_kind, queue",
        int(QueueKind.STICKY),
    )


def by_queue(namespace_id: int, window: Window, now: Instant) -> Plan[defaultdict[str, Counts]]:
    return _sum("queue", namespace_id, window, now, None)


def by_time(
    namespace_id: int, window: Window, now: Instant, queue: str | None
) -> Plan[defaultdict[Instant, Counts]]:
    return _sum("at", namespace_id, window, now, queue)


def _sum(
    column: str, namespace_id: int, window: Window, now: Instant, queue: str | None
) -> Plan[defaultdict[Any, Counts]]:
    steps = window.steps(now)
    rows = yield from fetch(
        f"SELECT {column}, mark, sum(times), sum(total), max(peak) FROM tallies"
        " WHERE step = $1 AND at >= $2 AND at <= $3 AND namespace_id = $4"
        f"{'' if queue is None else ' AND queue = $5'} GROUP BY 1, 2",
        *(window.step, steps[0], steps[-1], namespace_id, *([] if queue is None else [queue])),
    )
    found = defaultdict[Any, Counts](Counts)
    for key, mark, times, total, peak in rows:
        found[key][Mark(mark)] = Tally(int(times), int(total) * MICROSECOND, peak * MICROSECOND)
    return found
