"""Cron strings, and the `cron_schedule` of a workflow.

Schedules share the notation around the fields: a time zone in front, `@` shorthands, `@every`.
The fields themselves differ. Here, as in Unix, the two day fields are alternatives.
"""

import re
from datetime import UTC, datetime, tzinfo
from functools import cache
from importlib.resources import files
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from perdure.api.errors import InvalidArgument
from perdure.core.time import LONGEST, SECOND, Instant, Nanos

ZONE_PREFIXES = ("CRON_TZ=", "TZ=")
SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
UNIT_SECONDS = {"d": 86_400, "h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d{1,12}(?:\.\d+)?)(ms|d|h|m|s)"


def next_tick(schedule: str, last_tick: Instant, now: Instant) -> Instant:
    """The first tick after `last_tick` that is not yet past. Ticks missed meanwhile are skipped."""
    zone_name, words = split(schedule)
    try:
        zone = find_zone(zone_name)
        if len(words) == 2 and words[0] == "@every":
            period = max(SECOND, parse_span(words[1]))
            last_tick -= last_tick % SECOND
            return last_tick + period * (max(0, now - last_tick) // period + 1)
        if len(words) != 5:
            raise ValueError("it needs five fields")
        # To Temporal `*/2` restricts a day field, while cronsim takes any leading `*` for all days.
        words[2] = re.sub(r"^\*/(?!1$)", "1-31/", words[2])
        words[4] = re.sub(r"^\*/(?!1$)", "0-6/", words[4])
        after = datetime.fromtimestamp(max(last_tick, now) // SECOND, zone)
        if tick := next(CronSim(" ".join(words), after), None):
            return int(tick.timestamp()) * SECOND
        raise ValueError("it never fires")
    except (CronSimError, ValueError) as error:
        raise InvalidArgument(f"invalid cron_schedule {schedule!r}: {error}") from None


def split(text: str) -> tuple[str, list[str]]:
    """The name of the time zone, if there is one, and the fields, with a shorthand spelled out."""
    words, zone_name = text.replace("?", "*").split(), ""
    if words and words[0].startswith(ZONE_PREFIXES):
        zone_name = words.pop(0).partition("=")[2]
    if len(words) == 1 and words[0].lower() in SHORTHANDS:
        words = SHORTHANDS[words[0].lower()].split()
    return zone_name, words


def parse_span(text: str) -> Nanos:
    """A duration such as `1h30m`, cut to whole seconds."""
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("@every needs a duration such as 90s or 1h30m")
    seconds = sum(float(count) * UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))
    return min(int(seconds) * SECOND, LONGEST)


def find_zone(name: str) -> tzinfo:
    if not name:
        return UTC
    if key := _zone_keys().get(name.strip().lower()):
        return _load_zone(key)
    raise ValueError(f"there is no time zone {name!r}; names are like 'Europe/Prague'")


@cache
def _zone_keys() -> dict[str, str]:
    return {key.lower(): key for key in (files("tzdata") / "zones").read_text("ascii").split()}


@cache
def _load_zone(key: str) -> ZoneInfo:
    # Never from the host, whose files may be missing or stale: all processes must agree.
    with (files("tzdata") / "zoneinfo" / key).open("rb") as file:
        return ZoneInfo.from_file(file, key)
