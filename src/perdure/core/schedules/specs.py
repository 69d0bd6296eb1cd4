"""Checking a spec, and rewriting its cron strings and calendars as ranges of numbers."""

import re
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import NamedTuple

from temporalio.api.schedule.v1 import (
    BackfillRequest,
    CalendarSpec,
    Range,
    ScheduleSpec,
    StructuredCalendarSpec,
)
from temporalio.api.workflowservice.v1 import ListScheduleMatchingTimesRequest

from perdure.api.errors import InvalidArgument
from perdure.core import cron, fields, limits
from perdure.core.time import SECOND, Instant, nanos, put

LAST_YEAR = 2100


class Field(NamedTuple):
    name: str
    least: int
    most: int
    default: str = "*"
    words: str = ""


MONTHS = "january february march april may june july august september october november december"
WEEKDAYS = "sunday monday tuesday wednesday thursday friday saturday"
DAY_OF_WEEK = Field("day_of_week", 0, 6, words=WEEKDAYS)
YEAR = Field("year", 2000, LAST_YEAR)
# In the order of a cron string of seven fields.
FIELDS = (
    Field("second", 0, 59, "0"),
    Field("minute", 0, 59, "0"),
    Field("hour", 0, 23, "0"),
    Field("day_of_month", 1, 31),
    Field("month", 1, 12, words=MONTHS),
    DAY_OF_WEEK,
    YEAR,
)
_TERM = re.compile(r"(?:\*|(\w{1,9})(?:-(\w{1,9}))?)(?:/(\d{1,9}))?", re.ASCII)


def canonical(asked: ScheduleSpec) -> ScheduleSpec:
    """The same times, as structured calendars and intervals alone."""
    fields.refuse_unbuilt(asked, "timezone_data")
    _check_extent(asked)
    spec = ScheduleSpec()
    spec.CopyFrom(asked)
    for name in ("calendar", "exclude_calendar", "cron_string"):
        spec.ClearField(name)
    with _blaming("calendar"):
        spec.structured_calendar.extend(map(_parse_calendar, asked.calendar))
        spec.exclude_structured_calendar.extend(map(_parse_calendar, asked.exclude_calendar))
    zone_names = set()
    for text in asked.cron_string:
        with _blaming(f"cron string {text[:100]!r}"):
            zone_names.add(_add_cron(spec, text) or asked.timezone_name)
    with _blaming("schedule spec"):
        if asked.timezone_name:
            zone_names.add(asked.timezone_name)
        if len(set(map(cron.find_zone, zone_names))) > 1:
            named = " and ".join(sorted(name or "UTC" for name in zone_names))
            raise ValueError(f"it has conflicting time zones, {named}")
        spec.timezone_name = max(zone_names, default="")
        for calendar in (*spec.structured_calendar, *spec.exclude_structured_calendar):
            _complete_ranges(calendar)
        _check_spans(spec)
    return spec


def check_period(
    subject: str, asked: BackfillRequest | ListScheduleMatchingTimesRequest
) -> tuple[Instant, Instant]:
    if not (asked.HasField("start_time") and asked.HasField("end_time")):
        raise InvalidArgument(f"{subject} needs both a start_time and an end_time")
    start = fields.check_instant("start_time", asked.start_time)
    end = fields.check_instant("end_time", asked.end_time)
    if end < start:
        raise InvalidArgument(f"{subject} ends before it starts")
    return start, end


def _check_extent(spec: ScheduleSpec) -> None:
    entries = sum(len(value) for field, value in spec.ListFields() if hasattr(value, "extend"))
    if entries > limits.SCHEDULE_SPEC_ENTRIES:
        raise InvalidArgument(
            f"the schedule's spec has {entries} entries;"
            f" the limit is {limits.SCHEDULE_SPEC_ENTRIES}"
        )
    if (size := spec.ByteSize()) > limits.SCHEDULE_SPEC_BYTES:
        raise InvalidArgument(
            f"the schedule's spec is {size} bytes long; the limit is {limits.SCHEDULE_SPEC_BYTES}"
        )


@contextmanager
def _blaming(subject: str) -> Iterator[None]:
    try:
        yield
    except ValueError as error:
        raise InvalidArgument(f"invalid {subject}: {error}") from None


def _add_cron(spec: ScheduleSpec, text: str) -> str:
    """Return the time zone that the string names."""
    # Only after a space: `MON#2` is the second Monday elsewhere, and must not pass for all of them.
    expression, *comment = re.split(r"\s#", text, maxsplit=1)
    zone_name, words = cron.split(expression)
    if words[:1] == ["@every"]:
        period, _, phase = "".join(words[1:]).partition("/")
        interval = spec.interval.add()
        put(interval.interval, cron.parse_span(period))
        if phase:
            put(interval.phase, cron.parse_span(phase))
    elif 5 <= len(words) <= 7:
        names = [field.name for field in FIELDS[0 if len(words) == 7 else 1 :]]
        texts = dict(zip(names, words, strict=False))
        spec.structured_calendar.append(_parse_fields(texts, "".join(comment).strip()))
    else:
        raise ValueError(f"it needs 5 to 7 fields, and has {len(words)}")
    return zone_name


def _parse_calendar(calendar: CalendarSpec) -> StructuredCalendarSpec:
    texts = {field.name: getattr(calendar, field.name) for field in FIELDS}
    return _parse_fields(texts, calendar.comment)


def _parse_fields(texts: Mapping[str, str], comment: str) -> StructuredCalendarSpec:
    calendar = StructuredCalendarSpec(comment=comment)
    for field in FIELDS:
        text = texts.get(field.name, "").strip() or field.default
        if field is YEAR and text == "*":
            continue  # No range at all stands for every year.
        for term in text.split(","):
            getattr(calendar, field.name).extend(_parse_term(field, term.strip()))
    return calendar


def _parse_term(field: Field, term: str) -> list[Range]:
    match = _TERM.fullmatch(term)
    if match is None:
        raise ValueError(f"{field.name} {term[:40]!r} is not like 5, 1-5, */2 or 1-5/2")
    first, last, stride = match.groups()
    most = 7 if field is DAY_OF_WEEK else field.most  # Sunday is both 0 and 7.
    start = _parse_value(field, first, most) if first else field.least
    end = start if first and not stride else most
    if last:
        end = _parse_value(field, last, most)
        if field is DAY_OF_WEEK and end == 0 < start:  # As in SAT-SUN.
            end = 7
    if end < start:
        raise ValueError(f"{field.name} {term!r} ends before it starts")
    if (step := int(stride or 1)) == 0:
        raise ValueError(f"{field.name} {term!r} has a step of zero")
    ranges = [Range(start=start, end=min(end, field.most), step=step)] * (start <= field.most)
    if end > field.most and start > 0 and (end - start) % step == 0:
        ranges.insert(0, Range())
    return ranges


def _parse_value(field: Field, text: str, most: int) -> int:
    if text.isdigit() and field.least <= int(text) <= most:
        return int(text)
    words = enumerate(field.words.split(), field.least)
    meanings = [value for value, word in words if word.startswith(text.lower())]
    if len(meanings) != 1:
        names = ", or a name" if field.words else ""
        raise ValueError(f"{field.name} {text!r} must be from {field.least} to {most}{names}")
    return meanings[0]


def _complete_ranges(calendar: StructuredCalendarSpec) -> None:
    for field in FIELDS:
        for each in getattr(calendar, field.name):
            each.end, each.step = each.end or each.start, each.step or 1
            if not field.least <= each.start <= each.end <= field.most:
                raise ValueError(
                    f"{field.name} {each.start}-{each.end} is not a range"
                    f" within {field.least}-{field.most}"
                )
            if each.step < 0:
                raise ValueError(f"{field.name} has a negative step")


def _check_spans(spec: ScheduleSpec) -> None:
    for each in spec.interval:
        if nanos(each.interval) < SECOND:
            raise ValueError("an interval must be at least one second")
        if not 0 <= nanos(each.phase) < nanos(each.interval):
            raise ValueError("a phase must be at least zero, and less than its interval")
    fields.check_span("jitter", spec.jitter)
    fields.check_instant("start_time", spec.start_time)
    fields.check_instant("end_time", spec.end_time)
