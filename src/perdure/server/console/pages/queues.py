"""Queues: whether work is getting through, and the controls on it."""

from perdure.operator.queues import describe_task_queue, list_task_queues
from perdure.operator.series import read_series
from perdure.server.console import charts
from perdure.server.console.charts import Measure
from perdure.server.console.routing import View, Visit, page


@page("queues")
async def queues(visit: Visit) -> View:
    return View("queues.html", found=await visit.ask(list_task_queues))


@page("queue")
async def queue(visit: Visit) -> View:
    found = await visit.ask(describe_task_queue, visit["name"])
    series = await visit.ask(read_series, "day" if visit["window"] == "day" else "hour", found.name)
    flow = charts.counts(
        "Inflow against dispatch",
        series,
        Measure("added", "busy", lambda point: point.tasks_added),
        Measure("dispatched", "good", lambda point: point.tasks_dispatched),
    )
    return View("queue.html", queue=found, charts=[flow, *charts.delays(series)])
