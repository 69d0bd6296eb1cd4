"""Figures, spans and states as people read them. These are the templates' filters."""

from collections.abc import Callable
from contextlib import suppress
from datetime import UTC, datetime, timedelta

import msgspec

from perdure.core.literals import plural, show_span
from perdure.core.time import SECOND

NOTHING = "\N{EN DASH}"
SHOWN_CHARACTERS = 20_000
BRIEF_CHARACTERS = 200

_TELLING = (
    *("workflow_type", "activity_type", "signal_name", "timer_id", "marker_name", "failure"),
    *("reason", "input", "result", "task_queue", "identity"),
)
_CAPITALS = ("ok", "id", "czk", "eur", "usd")
_TONES = {
    "good": "ok active live completed accepting fired accepted",
    "busy": "running started received",
    "warn": "warning paused throttled saturated draining backing_off stuck stale half_open",
    "bad": "error failed timed_out open unavailable no_slots no_active_workers",
}
_TONE_OF = {state: tone for tone, states in _TONES.items() for state in states.split()}


def figure(value: float | None) -> str:
    if value is None:
        return NOTHING
    return f"{value:,.0f}" if value >= 100 or value == int(value) else f"{value:,.3g}"


def span(length: float | timedelta | None, units: int = 2) -> str:
    """Milliseconds or a timedelta, as in "340 ms", "2.4 s" or "3 h 5 min"."""
    if length is None:
        return NOTHING
    seconds = max(0, length.total_seconds() if isinstance(length, timedelta) else length / 1000)
    if seconds < 0.9995:
        return f"{round(seconds * 1000, 1 if seconds < 0.001 else None):g} ms"
    if seconds < 9.95 and units > 1:
        return f"{round(seconds, 1):g} s"
    return show_span(round(seconds) * SECOND, units)


def relative(moment: datetime, now: datetime) -> str:
    if abs(moment - now) < timedelta(seconds=1):
        return "now"
    return f"{span(now - moment, 1)} ago" if moment < now else f"in {span(moment - now, 1)}"


def stamp(moment: datetime) -> str:
    return f"{moment.astimezone(UTC):%Y-%m-%d %H:%M:%S} UTC"


def words(name: str) -> str:
    """`timed_out` as "Timed out"."""
    return sentence(
        " ".join(each.upper() if each in _CAPITALS else each for each in name.split("_"))
    )


def sentence(text: str) -> str:
    return text[:1].upper() + text[1:]


def size(length: int) -> str:
    if length < 1024:
        return f"{length} B"
    return f"{length / 1024:.1f} KiB" if length < 1 << 20 else f"{length / (1 << 20):,.1f} MiB"


def brief(value: object) -> str:
    """On one line, and no more than one can hold."""
    text = value if isinstance(value, str) else _json(value)
    return (
        text
        if len(text) <= BRIEF_CHARACTERS
        else text[:BRIEF_CHARACTERS] + "\N{HORIZONTAL ELLIPSIS}"
    )


def gist(attributes: dict[str, object]) -> str:
    """What tells one event from its neighbours: names and values, without the bookkeeping."""
    told = []
    for name in _TELLING:
        if (value := attributes.get(name)) is not None:
            if isinstance(value, dict):
                value = value.get("name") or value.get("message") or value
            told.append(brief(value[0] if isinstance(value, list) and len(value) == 1 else value))
    return brief(" \N{MIDDLE DOT} ".join(told))


def tone(state: str) -> str:
    return _TONE_OF.get(state, "quiet")


def pretty(value: object) -> str:
    """JSON. What is too long to show whole is not laid out, as that would hold the engine up."""
    text = _json(value)
    if len(text) <= SHOWN_CHARACTERS:
        with suppress(RecursionError, msgspec.DecodeError):  # Both mean that it is too deep.
            text = msgspec.json.format(text)
    if (left := len(text) - SHOWN_CHARACTERS) > 0:
        return f"{text[:SHOWN_CHARACTERS]}\n\N{HORIZONTAL ELLIPSIS} and {left:,} more characters"
    return text


def _json(value: object) -> str:
    try:
        return msgspec.json.encode(value).decode()
    except RecursionError:
        return "(nested too deeply to show)"


_ALL: list[Callable[..., str]] = [
    figure,
    span,
    relative,
    stamp,
    words,
    sentence,
    plural,
    size,
    brief,
    gist,
    tone,
    pretty,
]
FILTERS = {each.__name__: each for each in _ALL}
