"""The options of a schedule: their checks and their wire form."""

from datetime import datetime, timedelta
from typing import Literal, TypedDict

from temporalio.api.enums.v1 import ScheduleOverlapPolicy
from temporalio.api.schedule.v1 import CalendarSpec, IntervalSpec, Schedule, ScheduleSpec

from perdure.core.cron import ZONE_PREFIXES
from perdure.sdk.errors import DefinitionError
from perdure.sdk.options import choice, count, duration, refuse_unknown, text

type Overlap = Literal[
    "skip", "buffer_one", "buffer_all", "cancel_other", "terminate_other", "allow_all"
]
OVERLAPS = {
    name.removeprefix("SCHEDULE_OVERLAP_POLICY_").lower(): number
    for name, number in ScheduleOverlapPolicy.items()
    if number
}
DAY_S = 86_400
FROM_EVERY = "an interval, by the clock"


class ScheduleOptions(TypedDict, total=False):
    cron: str
    """Like "30 2 * * MON-FRI" or "@daily". Give this or `every`."""
    every: timedelta
    """Counted from 1970 in UTC or, with a `time_zone`, from each midnight."""
    offset: timedelta
    """Shifts the times of `every`."""
    time_zone: str
    """Like "Europe/Prague". UTC by default."""
    jitter: timedelta
    """Each run starts up to this much later."""
    start_at: datetime | None
    end_at: datetime | None
    limit: int | None
    """How many more times to run. Triggers and backfills do not count."""
    overlap: Overlap
    """When the last run is still open. "skip" by default."""
    catch_up: timedelta
    """How late a run may still start, after an outage. A year by default."""
    pause_on_failure: bool
    timeout: timedelta | None
    """For each workflow, across continue-as-new. None by default."""


def write_options(options: ScheduleOptions, schedule: Schedule) -> None:
    """Change what the options name, and leave the rest."""
    refuse_unknown(options, ScheduleOptions.__annotations__)
    _write_times(options, schedule.spec)
    policies = schedule.policies
    if "overlap" in options:
        policies.overlap_policy = choice("overlap", options["overlap"], OVERLAPS)
    if "catch_up" in options:
        policies.catchup_window.FromTimedelta(duration("catch_up", options["catch_up"]))
    policies.pause_on_failure = options.get("pause_on_failure", policies.pause_on_failure)
    if "limit" in options:
        limit = options["limit"]
        schedule.state.limited_actions = limit is not None
        schedule.state.remaining_actions = 0 if limit is None else count("limit", limit, least=0)
    if "timeout" in options:
        start = schedule.action.start_workflow
        start.ClearField("workflow_execution_timeout")
        if options["timeout"] is not None:
            start.workflow_execution_timeout.FromTimedelta(duration("timeout", options["timeout"]))


def instant(name: str, value: object) -> datetime:
    if not isinstance(value, datetime) or value.utcoffset() is None:
        raise DefinitionError(f"{name} must be a datetime with a time zone, not {value!r}")
    return value


def _write_times(options: ScheduleOptions, spec: ScheduleSpec) -> None:
    if "cron" in options and "every" in options:
        raise DefinitionError("give either cron or every, not both")
    if "offset" in options and "every" not in options:
        raise DefinitionError("offset goes with every")
    old_offset = _offset_of(spec)
    if "cron" in options or "every" in options:
        del spec.structured_calendar[:], spec.interval[:]
    if "cron" in options:
        spec.cron_string.append(text("cron", options["cron"]))
        if options["cron"].lstrip().startswith(ZONE_PREFIXES):
            spec.timezone_name = ""
    if "every" in options:
        every_s = _whole_seconds("every", duration("every", options["every"]))
        offset = duration("offset", options.get("offset", old_offset), zero=True)
        interval = spec.interval.add()
        interval.interval.seconds = every_s
        interval.phase.seconds = _whole_seconds("offset", offset) % every_s
    if "time_zone" in options:
        spec.timezone_name = text("time_zone", options["time_zone"])
    if options.keys() & {"every", "time_zone"} and spec.timezone_name.upper() not in ("", "UTC"):
        spec.calendar.extend(map(_by_the_clock, spec.interval))
        del spec.interval[:]
    if "jitter" in options:
        spec.jitter.FromTimedelta(duration("jitter", options["jitter"], zero=True))
    if "start_at" in options:
        spec.ClearField("start_time")
        if options["start_at"] is not None:
            spec.start_time.FromDatetime(instant("start_at", options["start_at"]))
    if "end_at" in options:
        spec.ClearField("end_time")
        if options["end_at"] is not None:
            spec.end_time.FromDatetime(instant("end_at", options["end_at"]))


def _offset_of(spec: ScheduleSpec) -> timedelta:
    if spec.interval:
        return spec.interval[0].phase.ToTimedelta()
    for each in spec.structured_calendar:
        if each.comment == FROM_EVERY:  # Its first time of the day.
            hour, minute, second = each.hour[0], each.minute[0], each.second[0]
            return timedelta(hours=hour.start, minutes=minute.start, seconds=second.start)
    return timedelta(0)


def _whole_seconds(name: str, span: timedelta) -> int:
    if span.microseconds:
        raise DefinitionError(f"{name} must be whole seconds, not {span.total_seconds():g} s")
    return span // timedelta(seconds=1)


def _by_the_clock(interval: IntervalSpec) -> CalendarSpec:
    """The protocol's intervals know no time zone, so "every day" in one has to be a calendar."""
    every_s = interval.interval.seconds
    times = range(interval.phase.seconds, DAY_S, every_s)
    hours, minutes, seconds = ({t // unit % 60 for t in times} for unit in (3600, 60, 1))
    if DAY_S % every_s or len(hours) * len(minutes) * len(seconds) != len(times):
        raise DefinitionError(
            "with a time_zone, every must divide a minute, an hour or a day in whole units, "
            f"and {timedelta(seconds=every_s)} does not: use cron, or leave out the time zone"
        )
    hour, minute, second = (",".join(map(str, sorted(each))) for each in (hours, minutes, seconds))
    return CalendarSpec(hour=hour, minute=minute, second=second, comment=FROM_EVERY)
