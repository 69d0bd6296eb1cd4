"""Whether all is well."""

from collections.abc import Awaitable
from typing import Literal

from perdure.api.errors import Unavailable
from perdure.operator.reports.metrics import Series
from perdure.operator.routes import list_runs, read_health, read_series, read_stats
from perdure.server.console import charts
from perdure.server.console.charts import Chart, Measure
from perdure.server.console.routing import View, Visit, missing_role, page

SHOWN_STUCK = 5


@page("")
async def overview(visit: Visit) -> View:
    health, stats = await visit.ask(read_health), await visit.ask(read_stats)
    metrics, stuck, series = stats.operator_metrics, None, None
    if metrics:  # Or else the database cannot be read.
        stuck = await _if_served(visit.ask(list_runs, "stuck", page_size=SHOWN_STUCK))
        window: Literal["day", "hour"] = "day" if visit["window"] == "day" else "hour"
        series = await _if_served(visit.ask(read_series, window))
    drawn = _charts(series) if series else []
    return View(
        "overview.html",
        health=health,
        metrics=metrics,
        outage=stats.reason,
        stuck=stuck,
        charts=drawn,
    )


async def _if_served[T](asking: Awaitable[T]) -> T | None:
    """Every node can tell its health, though not every node has the roles for the rest."""
    try:
        return await asking
    except Unavailable as error:
        if missing_role(error):
            return None
        raise


def _charts(series: Series) -> list[Chart]:
    return [
        charts.counts("Starts", series, Measure("runs", "busy", lambda p: p.runs_started)),
        charts.counts("Completions", series, Measure("runs", "good", lambda p: p.runs_completed)),
        charts.counts("Failures", series, Measure("runs", "bad", lambda p: p.runs_failed)),
        *charts.delays(series),
    ]
