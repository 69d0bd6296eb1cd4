"""Counts over time, for charts."""

from perdure.core import fields, marks
from perdure.core.marks import Mark
from perdure.core.time import MILLISECOND, SECOND, Instant
from perdure.operator.desk import Desk
from perdure.operator.reports import moment
from perdure.operator.reports.metrics import Point, Series, WindowName
from perdure.store.tallies import LAST_DAY, LAST_HOUR, LAST_MINUTE, Counts

WINDOWS = {"minute": LAST_MINUTE, "hour": LAST_HOUR, "day": LAST_DAY}


async def read_series(desk: Desk, window: WindowName = "hour", queue: str | None = None) -> Series:
    """Tasks, runs and waits over the last minute, hour or day, for one queue or for all."""
    if queue is not None:
        fields.check_id("queue", queue)
    steps = await desk.node.tallies.by_time(desk.namespace.id, WINDOWS[window], queue)
    points = [_point(at, counts) for at, counts in steps.items()]
    return Series(window, WINDOWS[window].step // SECOND, queue, points)


def _point(at: Instant, counts: Counts) -> Point:
    dispatched = counts.of(*marks.DISPATCHED)
    times = dispatched.times
    return Point(
        moment(at),
        counts.of(*marks.ADDED).times,
        times,
        counts.of(*marks.SETBACKS).times,
        counts.of(Mark.RUN_STARTED).times,
        counts.of(Mark.RUN_COMPLETED).times,
        counts.of(Mark.RUN_FAILED, Mark.RUN_TIMED_OUT).times,
        round(dispatched.total / times / MILLISECOND, 3) if times else None,
        dispatched.peak / MILLISECOND if times else None,
        counts.of(Mark.BACKLOG_SEEN, *marks.DISPATCHED).peak // MILLISECOND,
    )
