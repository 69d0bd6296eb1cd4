"""Specs and their times, with no engine."""

import os
import random
import subprocess
import sys
from datetime import UTC, datetime, timedelta
from itertools import islice, pairwise

import pytest
from temporalio.api.schedule.v1 import ScheduleSpec

from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core.cron import find_zone
from perdure.core.schedules.specs import canonical
from perdure.core.schedules.timetable import Timetable
from perdure.core.time import SECOND

DAY_S = 86_400


def timetable(**spec):
    return Timetable(canonical(ScheduleSpec(**spec)))


def at(text):
    return int(datetime.fromisoformat(text).replace(tzinfo=UTC).timestamp()) * SECOND


def first(count, after, **spec):
    times = islice(timetable(**spec).times(at(after)), count)
    return [f"{datetime.fromtimestamp(each // SECOND, UTC):%m-%d %H:%M}" for each in times]


@pytest.mark.parametrize(
    ("cron", "after", "expected"),
    [
        ("30 2 * * *", "2025-03-08", ["03-08 07:30", "03-09 07:30", "03-10 06:30"]),
        ("30 1 * * *", "2025-03-08", ["03-08 06:30", "03-09 06:30", "03-10 05:30"]),
        ("30 2 * * *", "2025-11-01", ["11-01 06:30", "11-02 07:30", "11-03 07:30"]),
        ("30 1 * * *", "2025-11-01", ["11-01 05:30", "11-02 05:30", "11-03 06:30"]),
        ("30 * * * *", "2025-03-09T06:00", ["03-09 06:30", "03-09 07:30", "03-09 08:30"]),
        ("30 * * * *", "2025-11-02T05:00", ["11-02 05:30", "11-02 06:30", "11-02 07:30"]),
    ],
)
def test_new_york_loses_no_time_and_repeats_none(cron, after, expected):
    assert first(3, after, cron_string=[cron], timezone_name="America/New_York") == expected


def test_cairo_changes_at_midnight_even_on_a_host_without_zone_files():
    program = (
        "from tests.schedules.test_timetable import first\n"
        "print(first(3, '2025-04-24', cron_string=['CRON_TZ=Africa/Cairo 59 9 * * *']))"
    )
    environment = {**os.environ, "PYTHONTZPATH": ""}
    printed = subprocess.check_output([sys.executable, "-c", program], env=environment, text=True)

    assert printed.strip() == str(["04-24 07:59", "04-25 06:59", "04-26 06:59"])


@pytest.mark.parametrize(
    ("cron", "expected"),
    [
        ("0 9 * * mon-FRI", ["01-03 09:00", "01-06 09:00", "01-07 09:00"]),
        ("0 9 ? * SAT-SUN # weekends", ["01-04 09:00", "01-05 09:00", "01-11 09:00"]),
        ("  0  9 * * 7 ", ["01-05 09:00", "01-12 09:00", "01-19 09:00"]),
        ("0 9 * * 5/2", ["01-03 09:00", "01-05 09:00", "01-10 09:00"]),
        ("0 0 13 * Friday", ["06-13 00:00", "02-13 00:00", "03-13 00:00"]),
        ("20/20 5 1 feb,Sept *", ["02-01 05:20", "02-01 05:40", "09-01 05:20"]),
        ("0 0 1 1-2 * 2026", ["01-01 00:00", "02-01 00:00"]),
        ("0 15 10 29 2 * 2024-2030", ["02-29 10:15"]),
        ("0 0 30 2 *", []),
        ("@Monthly", ["02-01 00:00", "03-01 00:00", "04-01 00:00"]),
        ("@every 1d/1h30m", ["01-03 01:30", "01-04 01:30", "01-05 01:30"]),
        ("TZ=asia/tokyo @daily", ["01-03 15:00", "01-04 15:00", "01-05 15:00"]),
    ],
)
def test_cron_strings(cron, expected):
    assert first(3, "2025-01-03", cron_string=[cron]) == expected


@pytest.mark.parametrize(
    ("spec", "cause"),
    [
        ({"cron_string": ["every day"]}, "5 to 7 fields"),
        ({"cron_string": ["60 * * * *"]}, "minute '60' must be from 0 to 59"),
        ({"cron_string": ["*/0 * * * *"]}, "step of zero"),
        ({"cron_string": ["0 22-2 * * *"]}, "ends before it starts"),
        ({"cron_string": ["0 0 * ju *"]}, "month 'ju'"),
        ({"cron_string": ["0 0 * * MON#2"]}, "day_of_week 'MON#2'"),
        ({"cron_string": ["0 0 9 * * MON"]}, "year 'MON'"),
        ({"cron_string": ["@every soon"]}, "needs a duration"),
        ({"cron_string": ["TZ=Asia/Tokyo @daily", "@hourly"]}, "Asia/Tokyo and UTC"),
        ({"cron_string": ["TZ=Asia/Tokyo @daily"], "timezone_name": "CET"}, "conflicting"),
        ({"timezone_name": "../../etc/passwd"}, "no time zone"),
        ({"calendar": [{"hour": "1,,2"}]}, "hour ''"),
        ({"structured_calendar": [{"month": [{"start": 13}]}]}, "month 13-13"),
        ({"exclude_structured_calendar": [{"hour": [{"step": -1}]}]}, "negative step"),
        ({"interval": [{"interval": timedelta(milliseconds=10)}]}, "at least one second"),
        ({"interval": [{"interval": {"seconds": 5}, "phase": {"seconds": 5}}]}, "phase"),
        ({"jitter": {"seconds": -1}}, "jitter is negative"),
        ({"end_time": {"seconds": 2**60}}, "end_time"),
        ({"cron_string": ["@daily"] * 501}, "the limit is 500"),
    ],
)
def test_bad_spec_is_refused_with_its_cause(spec, cause):
    with pytest.raises(InvalidArgument, match=cause):
        timetable(**spec)


def test_zone_file_is_refused_by_name():
    with pytest.raises(Unimplemented, match="timezone_data"):
        timetable(timezone_data=b"TZif")


def test_search_passes_over_years_of_excluded_seconds():
    everything = {"second": "*", "minute": "*", "hour": "*", "year": "2025-2034"}
    dense = timetable(interval=[{"interval": {"seconds": 1}}], exclude_calendar=[everything])

    assert next(dense.times(at("2025-01-01"))) == at("2035-01-01")
    assert dense.count(at("2025-01-01"), at("2036-01-01")) == 365 * DAY_S + 1


def test_jitter_is_repeatable_and_keeps_the_order():
    minutely = timetable(cron_string=["* * * * *"], jitter=timedelta(hours=1))
    nominal = list(islice(minutely.times(at("2025-01-01")), 200))
    fired = [minutely.fires_at(each, "a") for each in nominal]

    assert fired == [minutely.fires_at(each, "a") for each in nominal]
    assert fired != [minutely.fires_at(each, "b") for each in nominal]
    assert all(a <= f < b for f, (a, b) in zip(fired, pairwise(nominal), strict=False))
    assert max(f - n for f, n in zip(fired, nominal, strict=True)) > 50 * SECOND
    for each, fires_at in zip(nominal, fired, strict=True):
        assert minutely.fired_through(fires_at - 1, "a") < each
        assert minutely.fired_through(fires_at, "a") >= each


# Changes by an hour, by half an hour, at midnight, up to midnight, and by a whole day.
CHANGES = [
    ("UTC", "2024-02-29"),
    ("Asia/Kathmandu", "2025-12-31"),
    ("America/New_York", "2025-03-09"),
    ("America/New_York", "2025-11-02"),
    ("Australia/Lord_Howe", "2025-04-06"),
    ("Australia/Lord_Howe", "2025-10-05"),
    ("Africa/Cairo", "2025-04-25"),
    ("Africa/Cairo", "2025-10-31"),
    ("America/Havana", "2025-11-02"),
    ("America/Nuuk", "2025-03-30"),
    ("America/Nuuk", "2029-03-25"),
    ("Europe/Dublin", "2025-10-26"),
    ("Antarctica/Troll", "2025-03-30"),
    ("Pacific/Apia", "2011-12-30"),
]
# Random specs name only multiples of this, so that the reference can visit every candidate.
GRAIN_S = 300


def random_calendar(rng, day):
    def some(*choices):
        return set(rng.sample(choices, rng.randint(1, len(choices))))

    def mostly_all(everything, *choices):
        return set(everything) if rng.random() < 0.7 else some(*choices)

    near = [day + timedelta(days=offset) for offset in range(-2, 3)]
    return {
        "minute": some(0, 15, 30, 55),
        "hour": set(range(24)) if rng.random() < 0.3 else some(0, 1, 2, 3, 12, 23),
        "day_of_month": mostly_all(range(1, 32), *(each.day for each in near)),
        "month": mostly_all(range(1, 13), day.month, day.month % 12 + 1),
        "day_of_week": mostly_all(range(7), *range(7)),
        "year": mostly_all(range(2010, 2031), day.year, day.year + 1),
    }


def shows(calendar, clock):
    return (
        clock.minute in calendar["minute"]
        and clock.hour in calendar["hour"]
        and clock.day in calendar["day_of_month"]
        and clock.month in calendar["month"]
        and clock.isoweekday() % 7 in calendar["day_of_week"]
        and clock.year in calendar["year"]
    )


def reference(zone, calendars, exclusions, intervals, seconds):
    found = set()
    for second in seconds:
        clock = datetime.fromtimestamp(second, zone)
        if not any(shows(each, clock) for each in exclusions) and (
            any(len(each["hour"]) == 24 and shows(each, clock) for each in calendars)
            or any(second % period == phase for period, phase in intervals)
        ):
            found.add(second)
        # Every reading of a clock, whether it happens once, twice or never.
        named = datetime.fromtimestamp(second, UTC).replace(tzinfo=zone)
        if not any(shows(each, named) for each in exclusions) and any(
            len(each["hour"]) < 24 and shows(each, named) for each in calendars
        ):
            found.add(int(named.timestamp()))
    return sorted(found)


@pytest.mark.parametrize(("zone", "date"), CHANGES)
def test_random_specs_agree_with_brute_force(zone, date):
    rng, middle_s, compared = random.Random(f"{zone} {date}"), at(date) // SECOND, 0

    def texts(calendars):
        return [{k: ",".join(map(str, v)) for k, v in each.items()} for each in calendars]

    def moment():
        return middle_s + rng.randrange(-2 * DAY_S, 2 * DAY_S, GRAIN_S) + rng.choice((-1, 0, 1))

    for _ in range(15):
        day = datetime.fromisoformat(date)
        calendars = [random_calendar(rng, day) for _ in range(rng.randint(0, 3))]
        exclusions = [random_calendar(rng, day) for _ in range(rng.randint(0, 2))]
        periods = rng.sample((1, 7, 12, 288, 500, 20_000), rng.choice((0, 0, 1, 2)))
        intervals = [(p * GRAIN_S, rng.randrange(p) * GRAIN_S) for p in periods]
        start_s, end_s = moment() - DAY_S, moment() + DAY_S
        table = timetable(
            timezone_name=zone,
            calendar=texts(calendars),
            exclude_calendar=texts(exclusions),
            interval=[{"interval": {"seconds": p}, "phase": {"seconds": q}} for p, q in intervals],
            start_time={"seconds": start_s},
            end_time={"seconds": end_s},
        )
        seconds = range(middle_s - 4 * DAY_S, middle_s + 4 * DAY_S, GRAIN_S)
        every = reference(find_zone(zone), calendars, exclusions, intervals, seconds)

        for after, until in [*(sorted((moment(), moment())) for _ in range(4)), (0, 2**32)]:
            expected = [s * SECOND for s in every if after < s <= until and start_s <= s <= end_s]
            period = after * SECOND, until * SECOND
            assert list(table.times(*period)) == expected
            assert table.count(*period) == len(expected)
            assert table.last(*period) == max(expected, default=None)
            compared += len(expected)
    assert compared > 100
