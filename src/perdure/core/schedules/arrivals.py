"""How times become waiting actions.

When there is no room for more, the times stay where they are, behind the cursor or in their
backfill, so a backlog of any length takes no space and loses nothing.
"""

from itertools import islice

from perdure.api import enums
from perdure.core import limits
from perdure.core.schedules.records import Action, Cause, Schedule
from perdure.core.time import Instant

BACKFILL_STEP = 100
DISPLACING = (
    enums.SCHEDULE_OVERLAP_POLICY_CANCEL_OTHER,
    enums.SCHEDULE_OVERLAP_POLICY_TERMINATE_OTHER,
)
# How many of the times that come at once can possibly run.
SURVIVORS: dict[int, int] = {
    enums.SCHEDULE_OVERLAP_POLICY_SKIP: 1,
    enums.SCHEDULE_OVERLAP_POLICY_BUFFER_ONE: 2,
}


def take_ticks(schedule: Schedule, now: Instant) -> None:
    if not schedule.is_ticking:
        return
    timetable = schedule.timetable
    if schedule.cursor < (oldest := now - schedule.catchup_window):
        too_late = max(schedule.cursor, timetable.fired_through(oldest - 1, schedule.uid))
        schedule.missed += timetable.count(schedule.cursor, too_late)
        schedule.cursor = too_late
    until = timetable.fired_through(now, schedule.uid)
    if until > schedule.cursor and (room := room_for_ticks(schedule)):
        schedule.cursor = _take(schedule, Cause.TICK, 0, schedule.cursor, until, room)


def room_for_ticks(schedule: Schedule) -> int:
    return limits.SCHEDULE_BUFFER - schedule.count_waiting(Cause.TICK)


def take_backfill(schedule: Schedule, last_number: int) -> None:
    """Take one step through the oldest backfill, if its number is no later than that."""
    if not wants_backfill(schedule) or (backfill := schedule.backfills[0]).number > last_number:
        return
    backfill.after = _take(
        schedule, Cause.BACKFILL, backfill.policy, backfill.after, backfill.until, BACKFILL_STEP
    )
    if backfill.after == backfill.until:
        del schedule.backfills[0]


def wants_backfill(schedule: Schedule) -> bool:
    return bool(schedule.backfills) and not schedule.count_waiting(Cause.BACKFILL)


def _take(
    schedule: Schedule, cause: Cause, policy: int, after: Instant, until: Instant, room: int
) -> Instant:
    """Add the period's times, or as many as fit. Return how far that went."""
    timetable, effective = schedule.timetable, policy or schedule.overlap
    if effective in DISPLACING:
        last = timetable.last(after, until)
        times = [] if last is None else [last]
    else:
        most = min(room, SURVIVORS.get(effective, room))
        times = list(islice(timetable.times(after, until), most))
    for nominal in times:
        fires_at = timetable.fires_at(nominal, schedule.uid)
        schedule.waiting.append(Action(schedule.next_number(), cause, nominal, fires_at, policy))
    if effective in DISPLACING or effective in SURVIVORS:
        schedule.skipped += timetable.count(after, until) - len(times)
        return until
    return times[-1] if len(times) == room else until
