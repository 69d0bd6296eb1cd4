"""Schedules, with their next and recent runs."""

from perdure.operator import routes
from perdure.server.console.routing import View, Visit, action, done, page


@page("schedules")
async def schedules(visit: Visit) -> View:
    found = await visit.ask(routes.list_schedules, next_page_token=visit["page"])
    return View("schedules.html", found=found)


@action(routes.pause_schedule)
async def pause(visit: Visit) -> View:
    await visit.ask(routes.pause_schedule, visit["id"], visit["reason"])
    return done(f"Paused {visit['id']}.")


@action(routes.resume_schedule)
async def resume(visit: Visit) -> View:
    await visit.ask(routes.resume_schedule, visit["id"], visit["reason"])
    return done(f"Resumed {visit['id']}.")


@action(routes.trigger_schedule)
async def trigger(visit: Visit) -> View:
    run = await visit.ask(routes.trigger_schedule, visit["id"])
    if run.workflow_id is None:
        return done(f"Triggered {visit['id']}. Its run is waiting for its turn.")
    link = visit.link("workflow", id=run.workflow_id, run=run.run_id)
    return done(f"Started {run.workflow_id}.", link=link)
