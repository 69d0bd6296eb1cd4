"""Whether all is well."""

from perdure.operator.health import read_health
from perdure.operator.runs.listing import list_runs
from perdure.operator.series import read_series
from perdure.operator.stats import read_stats
from perdure.server.console import charts
from perdure.server.console.charts import Measure
from perdure.server.console.routing import View, Visit, page

SHOWN_STUCK = 5


@page("")
async def overview(visit: Visit) -> View:
    health = await visit.ask(read_health)
    metrics = (await visit.ask(read_stats)).operator_metrics
    if metrics is None:  # The database cannot be read, and the checks say why.
        return View("overview.html", health=health, metrics=None, stuck=None, charts=[])
    stuck = await visit.ask(list_runs, "stuck", page_size=SHOWN_STUCK)
    series = await visit.ask(read_series, "day" if visit["window"] == "day" else "hour")
    drawn = [
        charts.counts("Starts", series, Measure("runs", "busy", lambda p: p.runs_started)),
        charts.counts("Completions", series, Measure("runs", "good", lambda p: p.runs_completed)),
        charts.counts("Failures", series, Measure("runs", "bad", lambda p: p.runs_failed)),
        *charts.delays(series),
    ]
    return View("overview.html", health=health, metrics=metrics, stuck=stuck, charts=drawn)
