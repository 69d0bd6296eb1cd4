"""Counts over time, for charts."""

from datetime import datetime
from typing import Literal

from perdure.core import fields, marks
from perdure.core.marks import Mark
from perdure.core.time import MILLISECOND, SECOND, Instant
from perdure.operator.operations import ANY_NODE, Desk, operation
from perdure.operator.reports import Report, moment
from perdure.store.tallies import LAST_DAY, LAST_HOUR, LAST_MINUTE, Counts

WindowName = Literal["minute", "hour", "day"]
WINDOWS = {"minute": LAST_MINUTE, "hour": LAST_HOUR, "day": LAST_DAY}


class Point(Report, frozen=True):
    """What happened in the step that begins at `at`."""

    at: datetime
    tasks_added: int
    tasks_dispatched: int
    # Attempts that failed or whose lease ran out.
    tasks_failed: int
    runs_started: int
    runs_completed: int
    # With those that timed out.
    runs_failed: int
    # Null if no task was dispatched.
    mean_schedule_to_start_ms: float | None
    max_schedule_to_start_ms: float | None
    # The longest that a task was seen to have waited, whether or not it was then dispatched.
    max_backlog_age_ms: int


class Series(Report, frozen=True):
    window: WindowName
    step_seconds: int
    queue: str | None
    # Oldest first. The last step is still under way.
    points: list[Point]


@operation("GET /api/system/series", "GET /waterline/api/series", served_by=ANY_NODE)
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
