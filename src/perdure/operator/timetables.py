"""A schedule's times, in a few words."""

from temporalio.api.schedule.v1 import IntervalSpec, ScheduleSpec, StructuredCalendarSpec

from perdure.core.literals import plural
from perdure.core.schedules.specs import FIELDS, YEAR, Field

_UNITS = {"day": 86_400, "hour": 3600, "minute": 60, "second": 1}
_MOST_TIMES = 4


def in_words(spec: ScheduleSpec) -> str:
    """As in "every 15 minutes" or "Mon-Fri at 08:30 (Europe/Prague)". The spec is canonical."""
    parts = [*map(_interval, spec.interval), *map(_calendar, spec.structured_calendar)]
    words = "; ".join(parts) or "only when triggered"
    if spec.structured_calendar:
        words += f" ({spec.timezone_name or 'UTC'})"
    return words + (", with exceptions" if spec.exclude_structured_calendar else "")


def _interval(interval: IntervalSpec) -> str:
    words = f"every {_span(interval.interval.seconds).removeprefix('1 ')}"
    return f"{words}, offset by {_span(phase)}" if (phase := interval.phase.seconds) else words


def _span(seconds: int) -> str:
    unit = next(unit for unit, size in _UNITS.items() if seconds % size == 0)
    return plural(seconds // _UNITS[unit], unit)


def _calendar(calendar: StructuredCalendarSpec) -> str:
    terms = [_terms(calendar, field) for field in FIELDS]
    second, minute, hour, day, month, weekday, year = terms
    if not all(terms):
        return "never"
    hours = hour.split(",")
    few = len(hours) <= _MOST_TIMES and all(map(str.isdigit, [minute, *hours]))
    if few and second == "0" and day == month == year == "*":
        times = ", ".join(f"{each:0>2}:{minute:0>2}" for each in hours)
        return f"{'daily' if weekday == '*' else weekday} at {times}"
    return f"cron {' '.join(terms[1:6] if (second, year) == ('0', '*') else terms)}"


def _terms(calendar: StructuredCalendarSpec, field: Field) -> str:
    def name(value: int) -> str:
        return field.words.split()[value - field.least][:3].title() if field.words else str(value)

    terms = []
    for each in getattr(calendar, field.name):
        if each.start == each.end:
            terms.append(name(each.start))
        else:
            whole = (each.start, each.end) == (field.least, field.most)
            span = "*" if whole else f"{name(each.start)}-{name(each.end)}"
            terms.append(f"{span}/{each.step}" if each.step > 1 else span)
    return ",".join(terms) or ("*" if field is YEAR else "")
