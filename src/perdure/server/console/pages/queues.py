"""Queues: whether work is getting through, and the controls on it."""

from typing import cast

from perdure.api.errors import InvalidArgument
from perdure.core import breaker
from perdure.core.time import SECOND
from perdure.operator import queue_controls as controls
from perdure.operator import routes
from perdure.operator.reports.queues import TaskKind
from perdure.operator.routes import describe_task_queue, list_task_queues, read_series
from perdure.server.console import charts
from perdure.server.console.charts import Measure
from perdure.server.console.routing import View, Visit, action, done, page


@page("queues")
async def queues(visit: Visit) -> View:
    found = await visit.ask(list_task_queues)
    limits = (await visit.ask(routes.get_namespace_limits)).limits
    return View("queues.html", found=found, limits=limits)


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
    return View(
        "queue.html",
        queue=found,
        builds=(await visit.ask(routes.list_builds, found.name)).build_ids,
        charts=[flow, *charts.delays(series)],
        usual={"threshold": breaker.THRESHOLD, "cooldown_seconds": breaker.COOLDOWN / SECOND},
    )


@action(routes.limit_task_queue)
async def limit(visit: Visit) -> View:
    await visit.ask(routes.limit_task_queue, visit["name"], *_limits(visit))
    return done(f"Saved the limits of {visit['name']}.")


@action(routes.limit_namespace)
async def limit_all(visit: Visit) -> View:
    await visit.ask(routes.limit_namespace, *_limits(visit))
    return done("Saved the namespace's limits.")


@action(routes.pause_task_queue)
async def pause(visit: Visit) -> View:
    await visit.ask(routes.pause_task_queue, visit["name"], reason=visit.reason)
    return done(f"Paused {visit['name']}.")


@action(routes.resume_task_queue)
async def resume(visit: Visit) -> View:
    await visit.ask(routes.resume_task_queue, visit["name"])
    return done(f"Resumed {visit['name']}.")


@action(routes.set_breaker)
async def set_breaker(visit: Visit) -> View:
    failures, seconds = visit.number("failures"), visit.number("seconds")
    if not failures or not seconds:
        raise InvalidArgument("the failures and the seconds are each 1 or more")
    await visit.ask(routes.set_breaker, visit["name"], visit["type"], failures, seconds)
    return done(f"Set the breaker on {visit['type']}.")


@action(routes.remove_breaker)
async def remove_breaker(visit: Visit) -> View:
    await visit.ask(routes.remove_breaker, visit["name"], visit["type"])
    return done(f"Removed the breaker on {visit['type']}.")


@action(routes.drain_build)
async def drain(visit: Visit) -> View:
    await visit.ask(routes.drain_build, visit["name"], visit["build"] or None)
    return done("Its workers get no more tasks.")


@action(routes.resume_build)
async def undrain(visit: Visit) -> View:
    await visit.ask(routes.resume_build, visit["name"], visit["build"] or None)
    return done("Its workers get tasks again.")


def _limits(visit: Visit) -> tuple[controls.Limit, controls.Limit, TaskKind]:
    def read(name: str) -> controls.Limit:
        return "unlimited" if (number := visit.number(name)) is None else number

    return read("tasks_at_once"), read("tasks_per_minute"), cast(TaskKind, visit["kind"])
