"""The geometry of charts and timelines. Templates draw it as SVG, and the stylesheet colours it."""

import math
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from itertools import accumulate, groupby, pairwise
from typing import NamedTuple

from perdure.operator.reports.metrics import Point, Series
from perdure.server.console import wording

# A step is one unit wide.
HEIGHT = 100
# Round spans in milliseconds, for the top of an axis. Beyond them, whole days will do.
_SPANS = [
    *(10, 50, 100, 500),
    *(1000 * s for s in (1, 2, 5, 10, 30)),
    *(60_000 * m for m in (1, 2, 5, 10, 20, 30)),
    *(3_600_000 * h for h in (1, 2, 3, 6, 12)),
]
_DAY_MS = 86_400_000
_ALWAYS_TO_SCALE = timedelta(seconds=2)


class Measure(NamedTuple):
    label: str
    tone: str
    of: Callable[[Point], float | None]


class Trace(NamedTuple):
    label: str
    tone: str
    # The period in one figure.
    figure: str
    line: str
    area: str


@dataclass(frozen=True, slots=True)
class Chart:
    title: str
    traces: list[Trace]
    top: str
    # What each step reads, when it is pointed at.
    readings: list[str]
    ticks: list[str]


def counts(title: str, series: Series, *measures: Measure) -> Chart:
    """One measure is drawn as bars, and several as lines."""
    columns = _columns(series, measures)
    top = _round_up(_peak(*columns))
    draw = _bars if len(measures) == 1 else _lines
    traces = [
        Trace(each.label, each.tone, wording.figure(sum(filter(None, values))), *draw(values, top))
        for each, values in zip(measures, columns, strict=True)
    ]
    step = wording.span(series.step_seconds * 1000).removeprefix("1 ")
    readings = _readings(series, measures, wording.figure)
    return Chart(title, traces, f"{top:,} / {step}", readings, _ticks(series))


def waits(title: str, series: Series, *measures: Measure) -> Chart:
    columns = _columns(series, measures)
    peak = _peak(*columns)
    top = next((each for each in _SPANS if each >= peak), math.ceil(peak / _DAY_MS) * _DAY_MS)
    traces = [
        Trace(each.label, each.tone, _longest(values), *_lines(values, top))
        for each, values in zip(measures, columns, strict=True)
    ]
    readings = _readings(series, measures, wording.span)
    return Chart(title, traces, wording.span(top), readings, _ticks(series))


def delays(series: Series) -> list[Chart]:
    def oldest(point: Point) -> float | None:
        """The backlog may not have been sampled yet in the step that is under way."""
        return point.max_backlog_age_ms or (None if point is series.points[-1] else 0)

    backlog = waits("Backlog age", series, Measure("at most", "warn", oldest))
    starts = waits(
        "Schedule to start",
        series,
        Measure("on average", "busy", lambda point: point.mean_schedule_to_start_ms),
        Measure("at most", "quiet", lambda point: point.max_schedule_to_start_ms),
    )
    if tasks := sum(point.tasks_dispatched for point in series.points):
        waited = sum((p.mean_schedule_to_start_ms or 0) * p.tasks_dispatched for p in series.points)
        starts.traces[0] = starts.traces[0]._replace(figure=wording.span(waited / tasks))
    return [backlog, starts]


class Ruler:
    """Places a timeline's moments. A wait of days would leave no room for a step of a second, so
    no gap is drawn longer than all the shorter ones together."""

    def __init__(self, moments: Iterable[datetime]) -> None:
        ordered = sorted(set(moments))
        self.start, self.end = ordered[0], ordered[-1]
        drawn, total = {}, timedelta()
        for gap, later in sorted((later - earlier, later) for earlier, later in pairwise(ordered)):
            drawn[later] = min(gap, max(total, _ALWAYS_TO_SCALE))
            total += drawn[later]
        self.is_to_scale = len(drawn) == 1 or total == self.end - self.start
        reached = accumulate(drawn.get(moment, timedelta()) for moment in ordered)
        shares = (each / total if total else 0 for each in reached)
        self._places = dict(zip(ordered, shares, strict=True))

    def at(self, moment: datetime) -> str:
        return f"{self._places[moment]:.1%}"


type Values = Sequence[float | None]


def _columns(series: Series, measures: Sequence[Measure]) -> list[Values]:
    return [[each.of(point) for point in series.points] for each in measures]


def _peak(*columns: Values) -> float:
    return max((value or 0 for values in columns for value in values), default=0)


def _longest(values: Values) -> str:
    return wording.span(max((value for value in values if value is not None), default=None))


def _round_up(peak: float) -> int:
    magnitude: int = 10 ** math.floor(math.log10(max(1, peak)))
    return next(each * magnitude for each in (1, 2, 3, 4, 6, 8, 10) if each * magnitude >= peak)


def _height(value: float, top: float) -> float:
    return round(HEIGHT * value / top, 1)


def _bars(values: Values, top: float) -> tuple[str, str]:
    """One failure among thousands still shows."""
    drawn = ((step, max(2, _height(value, top))) for step, value in enumerate(values) if value)
    return "", "".join(f"M{step}.15 {HEIGHT}v-{rise}h.7v{rise}z" for step, rise in drawn)


def _lines(values: Values, top: float) -> tuple[str, str]:
    """A step with no value is a gap, not a zero."""
    line = area = ""
    for is_gap, stretch in groupby(enumerate(values), lambda each: each[1] is None):
        if not is_gap:
            points = [(step, HEIGHT - _height(value or 0, top)) for step, value in stretch]
            first, last = points[0], points[-1]
            through = "".join(f"L{step}.5 {y:g}" for step, y in points)
            line += f"M{first[0]} {first[1]:g}{through}H{last[0] + 1}"
            area += f"M{first[0]} {HEIGHT}V{first[1]:g}{through}H{last[0] + 1}V{HEIGHT}z"
    return line, area


def _readings(
    series: Series, measures: Sequence[Measure], show: Callable[[float | None], str]
) -> list[str]:
    return [
        f"{point.at:%H:%M} UTC: " + " / ".join(show(each.of(point)) for each in measures)
        for point in series.points
    ]


def _ticks(series: Series) -> list[str]:
    whole = timedelta(seconds=series.step_seconds * len(series.points))
    return [f"{wording.span(whole, 1)} ago", f"{wording.span(whole / 2, 1)} ago", "now"]
