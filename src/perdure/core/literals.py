"""Times, spans and words as people write them in filters and search attributes.

The readers raise `ValueError` with a reason that can be shown to the caller.
"""

import json
import math
import re
import unicodedata
from datetime import UTC, datetime, timedelta
from decimal import Decimal
from fractions import Fraction

from perdure.core.time import DAY, MILLISECOND, SECOND, Instant, Nanos

SMALLEST, LARGEST = -(2**63), 2**63 - 1
# Search compares times to the microsecond, which is all that many SDKs can read back.
MICROSECOND = 1000
WORD_CHARACTERS = 100
EXCERPT_CHARACTERS = 60

_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_UNITS = {
    "ns": 1,
    "us": MICROSECOND,
    "\N{MICRO SIGN}s": MICROSECOND,
    "ms": MILLISECOND,
    "s": SECOND,
    "m": 60 * SECOND,
    "h": 3600 * SECOND,
    "d": DAY,
}
_UNIT_WORDS = {"d": "days?", "h": "hours?|hrs?", "m": "minutes?|mins?", "s": "seconds?|secs?"}
_SHOWN_UNITS = (("d", 86_400), ("h", 3600), ("min", 60), ("s", 1))
_SPAN_PART = rf"([0-9]{{1,20}}(?:\.[0-9]{{1,20}})?)\s*({'|'.join(_UNITS)})\s*"
# Unicode does not take these apart into a letter and an accent.
_STROKED = str.maketrans("đħłøŧ\N{LATIN SMALL LETTER DOTLESS I}", "dhloti")
_CLOCK = r"([0-9]{1,9}):([0-5][0-9]):([0-5][0-9])"


def instant(text: str) -> Instant:
    """Read an RFC 3339 time. A date alone is its first moment in UTC."""
    text = text.strip().upper()
    try:
        read = datetime.fromisoformat(text)
        in_utc = read.replace(tzinfo=read.tzinfo or UTC).astimezone(UTC)
    except ValueError, OverflowError:
        raise ValueError("write a time as 2026-01-31T09:30:00Z") from None
    if read.tzinfo is None and not is_date(text):
        raise ValueError("the time has no zone; end it with Z or an offset such as +01:00")
    return (in_utc - _EPOCH) // timedelta(microseconds=1) * MICROSECOND


def is_date(time: str) -> bool:
    """Whether a text that `instant` reads has no time of day."""
    return len(time.strip()) <= len("2026-01-31")


def moment(value: Instant) -> datetime:
    return _EPOCH + timedelta(microseconds=value // MICROSECOND)


def show_instant(value: Instant) -> str:
    return moment(value).isoformat().replace("+00:00", "Z")


def to_microsecond(value: Instant) -> Instant:
    return value - value % MICROSECOND


def span(text: str) -> Nanos:
    """Read "1h30m", "01:30:00" or a number of nanoseconds."""
    text = text.strip().lower()
    if re.fullmatch("[0-9]{1,20}", text):
        return int(text)
    if clock := re.fullmatch(_CLOCK, text):
        hours, minutes, seconds = map(int, clock.groups())
        return ((hours * 60 + minutes) * 60 + seconds) * SECOND
    if not re.fullmatch(f"(?:{_SPAN_PART})+", text):
        raise ValueError("write a duration as 90s, 1h30m, 2d or 01:30:00")
    return int(sum(Fraction(count) * _UNITS[unit] for count, unit in re.findall(_SPAN_PART, text)))


def length(text: str) -> Nanos:
    """Read a span as it is typed: "1h30m", "2 days" or "3 h 5 min". A bare number has no unit."""
    text = text.strip().lower()
    for unit, names in _UNIT_WORDS.items():
        text = re.sub(rf"(?<![a-z])(?:{names})(?![a-z])", unit, text)
    if text.isdigit():
        raise ValueError("give the duration a unit, as in 90s, 1h30m or 2d")
    return span(text)


def show_span(length: Nanos, units: int = 2) -> str:
    """To its largest units, as in "2 d 3 h"."""
    seconds, parts = max(0, round(length / SECOND)), list[str]()
    for unit, size in _SHOWN_UNITS:
        whole, seconds = divmod(seconds, size)
        if whole or parts:
            parts.append(f"{whole} {unit}" if whole else "")
    return " ".join(filter(None, parts[:units])) or "under 1 s"


def words(text: str) -> list[str]:
    """The words by which a Text is found: runs of letters and digits, without case or accents."""
    plain = unicodedata.normalize("NFKD", unicodedata.normalize("NFKD", text).casefold())
    spaced = "".join(
        character if unicodedata.category(character)[0] in "LNM" else " "
        for character in plain.translate(_STROKED)
        if not "\N{COMBINING GRAVE ACCENT}" <= character <= "\N{COMBINING LATIN SMALL LETTER X}"
    )
    return [word[:WORD_CHARACTERS] for word in spaced.split()]


def json_text(data: bytes) -> str:
    """A file as it was saved: on Windows, that may be with a byte order mark, or as UTF-16."""
    return data.decode(json.detect_encoding(data))


def exact_number(text: str) -> float | Decimal:
    """A `float_hook` for JSON that is passed on to a workflow, which may read it as a `Decimal`."""
    if math.isinf(number := float(text)):
        raise ValueError("a number is out of range")
    return number if repr(number) == text else Decimal(text)


def plural(number: int, noun: str) -> str:
    return f"{number:,} {noun}{'s' * (number != 1)}"


def excerpt(text: str) -> str:
    """Enough of a caller's text for an error to quote."""
    return text if len(text) <= EXCERPT_CHARACTERS else f"{text[:EXCERPT_CHARACTERS]}..."
