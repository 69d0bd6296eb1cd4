"""What every operation's reply is made of."""

from datetime import UTC, datetime, timedelta

from msgspec import Struct

from perdure.core.time import MILLISECOND, Instant

_EPOCH = datetime.fromtimestamp(0, UTC)


class Report(Struct, frozen=True):
    """Its field names are the operator contract: scripts and dashboards read them."""


def moment(instant: Instant) -> datetime:
    return _EPOCH + timedelta(milliseconds=instant // MILLISECOND)


def moment_if_any(instant: Instant | None) -> datetime | None:
    return moment(instant) if instant else None


def age_ms(since: Instant | None, now: Instant) -> int:
    return max(0, now - since) // MILLISECOND if since else 0
