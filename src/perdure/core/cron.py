"""The `cron_schedule` of a workflow: five fields or an `@` shorthand, in UTC or a named zone."""

import re
from datetime import UTC, datetime, tzinfo
from zoneinfo import ZoneInfo

from cronsim import CronSim, CronSimError

from perdure.api.errors import InvalidArgument
from perdure.core.time import LONGEST, SECOND, Instant

SHORTHANDS = {
    "@yearly": "0 0 1 1 *",
    "@annually": "0 0 1 1 *",
    "@monthly": "0 0 1 * *",
    "@weekly": "0 0 * * 0",
    "@daily": "0 0 * * *",
    "@midnight": "0 0 * * *",
    "@hourly": "0 * * * *",
}
UNIT_SECONDS = {"h": 3600, "m": 60, "s": 1, "ms": 0.001}
_PART = r"(\d{1,12}(?:\.\d+)?)(ms|h|m|s)"


def next_tick(schedule: str, last_tick: Instant, now: Instant) -> Instant:
    """The first tick after `last_tick` that is not yet past. Ticks missed meanwhile are skipped."""
    words = schedule.split()
    try:
        zone: tzinfo = UTC
        if words and words[0].startswith(("CRON_TZ=", "TZ=")):
            zone = _zone(words.pop(0).partition("=")[2])
        if len(words) == 2 and words[0] == "@every":
            period = _period(words[1])
            last_tick -= last_tick % SECOND
            return last_tick + period * (max(0, now - last_tick) // period + 1)
        expression = " ".join(words)
        expression = SHORTHANDS.get(expression, expression).replace("?", "*")
        if len(expression.split()) != 5:
            raise ValueError("it needs five fields")
        after = datetime.fromtimestamp(max(last_tick, now) // SECOND, zone)
        if tick := next(CronSim(expression, after), None):
            return int(tick.timestamp()) * SECOND
        raise ValueError("it never fires")
    except (CronSimError, ValueError) as error:
        raise InvalidArgument(f"invalid cron_schedule {schedule!r}: {error}") from None


def _zone(name: str) -> ZoneInfo:
    try:
        return ZoneInfo(name)
    except (KeyError, OSError):
        raise ValueError(f"there is no time zone {name!r}") from None


def _period(text: str) -> int:
    if not re.fullmatch(f"(?:{_PART})+", text):
        raise ValueError("@every needs a duration such as 90s or 1h30m")
    seconds = sum(float(count) * UNIT_SECONDS[unit] for count, unit in re.findall(_PART, text))
    return min(max(1, int(seconds)) * SECOND, LONGEST)
