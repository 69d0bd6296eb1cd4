"""The times of a spec.

A day's times are one integer, with a bit for each second since local midnight. Joining,
excluding and counting then cost the same for one time a day as for 86,400, so no search is slow
because most of a spec is excluded, and a long outage is counted without being walked through.

On a day when the clocks change, a calendar that names its hours fires once at each of its times:
a repeated time the first time round, and a skipped one as much later as the clocks moved. One
that takes every hour just follows the clock, as intervals and their exclusions do.
"""

from bisect import bisect_left
from collections.abc import Iterable, Iterator
from datetime import date, datetime, time, timedelta
from functools import lru_cache, reduce
from hashlib import blake2b
from operator import or_
from typing import NamedTuple, Self

from temporalio.api.schedule.v1 import Range, ScheduleSpec, StructuredCalendarSpec

from perdure.core import cron
from perdure.core.schedules.specs import LAST_YEAR
from perdure.core.time import DAY, MILLISECOND, SECOND, Instant, nanos

DAY_S = DAY // SECOND
ONE_DAY = timedelta(days=1)
END: Instant = (date(LAST_YEAR + 1, 1, 1) - date(1970, 1, 1)).days * DAY - SECOND


class Calendar(NamedTuple):
    years: frozenset[int]
    months: frozenset[int]
    days: frozenset[int]
    weekdays: frozenset[int]
    times: int
    every_hour: bool

    @classmethod
    def of(cls, spec: StructuredCalendarSpec) -> Self:
        hours = _values(spec.hour)
        return cls(
            years=_values(spec.year),
            months=_values(spec.month),
            days=_values(spec.day_of_month),
            weekdays=_values(spec.day_of_week),
            times=_times(hours, _values(spec.minute), _values(spec.second)),
            every_hour=len(hours) == 24,
        )

    def has_month(self, day: date) -> bool:
        return day.month in self.months and (not self.years or day.year in self.years)

    def has_day(self, day: date) -> bool:
        return day.day in self.days and day.isoweekday() % 7 in self.weekdays


class Timetable:
    """Nominal times, before jitter. Every period excludes `after` and includes `until`."""

    def __init__(self, spec: ScheduleSpec) -> None:
        self._zone = cron.find_zone(spec.timezone_name)
        self._calendars = [Calendar.of(each) for each in spec.structured_calendar]
        self._exclusions = [Calendar.of(each) for each in spec.exclude_structured_calendar]
        self._intervals_s = [
            (nanos(each.interval) // SECOND, nanos(each.phase) // SECOND) for each in spec.interval
        ]
        self._jitter = nanos(spec.jitter)
        self._after = max(0, spec.start_time.ToNanoseconds()) - 1
        self._until = min(END, spec.end_time.ToNanoseconds()) if spec.HasField("end_time") else END

    def times(self, after: Instant, until: Instant = END) -> Iterator[Instant]:
        for second, bits in self._days(after, until):
            while bits:
                gap = (bits ^ (bits - 1)).bit_length()
                second, bits = second + gap, bits >> gap
                yield (second - 1) * SECOND

    def count(self, after: Instant, until: Instant) -> int:
        return sum(bits.bit_count() for _, bits in self._days(after, until))

    def last(self, after: Instant, until: Instant) -> Instant | None:
        ends = (second + bits.bit_length() - 1 for second, bits in self._days(after, until))
        return max((end * SECOND for end in ends), default=None)

    def fires_at(self, nominal: Instant, seed: str) -> Instant:
        """Add jitter, which every process agrees on and which stops short of the next time."""
        if self._jitter < MILLISECOND:
            return nominal
        latest = nominal + self._jitter
        room = (next(self.times(nominal, latest), latest) - nominal) // MILLISECOND
        digest = blake2b(f"{seed} {nominal}".encode(), digest_size=8).digest()
        return nominal + int.from_bytes(digest) % room * MILLISECOND

    def fired_through(self, instant: Instant, seed: str) -> Instant:
        """The nominal times up to the result are those that have fired by `instant`."""
        last = self.last(instant - self._jitter, instant)
        return last - 1 if last is not None and self.fires_at(last, seed) > instant else instant

    def _days(self, after: Instant, until: Instant) -> Iterator[tuple[int, int]]:
        """Each day that has times in the period: the second of its bit zero, and the bits."""
        first_s = max(after, self._after) // SECOND + 1
        last_s = min(until, self._until) // SECOND
        if first_s > last_s:
            return
        found_s = first_s - 1
        spilled = 0  # A time that was skipped just before midnight lands in the next day.
        for day, calendars, exclusions in self._dates(first_s, last_s):
            start_s, end_s = self._midnight(day), self._midnight(day + ONE_DAY)
            bits = self._bits(day, start_s, end_s - start_s, calendars, exclusions) | spilled
            spilled = bits >> (end_s - start_s)
            from_s, to_s = max(start_s, first_s), min(end_s, last_s + 1)
            if from_s < to_s and (bits := _below(bits, to_s - start_s) >> (from_s - start_s)):
                found_s = from_s + bits.bit_length() - 1
                yield from_s, bits
        if until >= self._until:  # Searching to the end is slow, so do it only once.
            self._until = found_s * SECOND

    def _dates(
        self, first_s: int, last_s: int
    ) -> Iterator[tuple[date, list[Calendar], list[Calendar]]]:
        """The dates that may have times, with the calendars and exclusions that apply to each."""
        day = datetime.fromtimestamp(first_s, self._zone).date() - ONE_DAY
        last_day = datetime.fromtimestamp(last_s, self._zone).date() + ONE_DAY
        may_spill = False
        while day <= last_day:
            next_month = (day.replace(day=28) + 4 * ONE_DAY).replace(day=1)
            calendars = [each for each in self._calendars if each.has_month(day)]
            if calendars or may_spill or self._has_interval(day, next_month):
                exclusions = [each for each in self._exclusions if each.has_month(day)]
                while day < next_month and day <= last_day:
                    today = [each for each in calendars if each.has_day(day)]
                    if today or may_spill or self._intervals_s:
                        yield day, today, [each for each in exclusions if each.has_day(day)]
                    day, may_spill = day + ONE_DAY, bool(today)
            day = next_month

    def _has_interval(self, day: date, end: date) -> bool:
        return any(
            (phase - self._midnight(day)) % period < ((end - day).days + 1) * DAY_S
            for period, phase in self._intervals_s
        )

    def _bits(
        self,
        day: date,
        start_s: int,
        length_s: int,
        calendars: list[Calendar],
        exclusions: list[Calendar],
    ) -> int:
        """A day's times, by the seconds that have really passed since its midnight."""
        excluded = _join(each.times for each in exclusions)
        named = _without(_join(each.times for each in calendars if not each.every_hour), excluded)
        hourly = _join(each.times for each in calendars if each.every_hour)
        if moved_s := DAY_S - length_s:
            turn_s = self._turn(day)
            named = _splice(named, turn_s, turn_s, turn_s - moved_s)
            change_s = turn_s - max(moved_s, 0)
            hourly = _splice(hourly, change_s, change_s + moved_s, change_s)
            excluded = _splice(excluded, change_s, change_s + moved_s, change_s)
        for period, phase in self._intervals_s:
            if (first := (phase - start_s) % period) < length_s:
                hourly |= _below(_comb(period) << first, length_s)
        return named | _without(hourly, excluded)

    def _midnight(self, day: date) -> int:
        return int(datetime.combine(day, time(), self._zone).timestamp())

    def _turn(self, day: date) -> int:
        """The first time of day that is past a change of the clocks, and occurs exactly once."""
        midnight = datetime.combine(day, time(), self._zone)
        return bisect_left(
            range(DAY_S),
            True,
            key=lambda s: (midnight + timedelta(seconds=s)).utcoffset() != midnight.utcoffset(),
        )


@lru_cache(maxsize=512)
def timetable_of(canonical_spec: bytes) -> Timetable:
    return Timetable(ScheduleSpec.FromString(canonical_spec))


def _values(ranges: Iterable[Range]) -> frozenset[int]:
    return frozenset(n for each in ranges for n in range(each.start, each.end + 1, each.step))


@lru_cache(maxsize=256)
def _times(hours: frozenset[int], minutes: frozenset[int], seconds: frozenset[int]) -> int:
    minute = _join(1 << second for second in seconds)
    hour = _join(minute << 60 * each for each in minutes)
    return _join(hour << 3600 * each for each in hours)


@lru_cache(maxsize=256)
def _comb(period_s: int) -> int:
    """Every `period_s`-th bit, for as long as any day lasts."""
    bits = 1
    while period_s < 2 * DAY_S:
        bits, period_s = bits | bits << period_s, 2 * period_s
    return bits


def _join(many: Iterable[int]) -> int:
    return reduce(or_, many, 0)


def _without(bits: int, others: int) -> int:
    return bits ^ (bits & others)


def _below(bits: int, count: int) -> int:
    return bits if bits.bit_length() <= count else bits & ((1 << count) - 1)


def _splice(bits: int, keep: int, source: int, target: int) -> int:
    """Keep the first bits where they are, and move those from `source` on to `target`."""
    if source < 0:  # The clocks went back into the day before.
        source, target = 0, target - source
    return _below(bits, keep) | bits >> source << target
