"""Schedules, with their next and recent runs."""

from perdure.operator import schedules as operations
from perdure.server.console.routing import View, Visit, action, done, page


@page("schedules")
async def schedules(visit: Visit) -> View:
    found = await visit.ask(operations.list_schedules, next_page_token=visit["page"])
    return View("schedules.html", found=found)


@action(operations.pause_schedule)
async def pause(visit: Visit) -> View:
    await visit.ask(operations.pause_schedule, visit["id"], visit["reason"])
    return done(f"Paused {visit['id']}.")


@action(operations.resume_schedule)
async def resume(visit: Visit) -> View:
    await visit.ask(operations.resume_schedule, visit["id"], visit["reason"])
    return done(f"Resumed {visit['id']}.")


@action(operations.trigger_schedule)
async def trigger(visit: Visit) -> View:
    run = await visit.ask(operations.trigger_schedule, visit["id"])
    if run.workflow_id is None:
        return done(f"Triggered {visit['id']}. Its run is waiting for its turn.")
    link = visit.link("workflow", id=run.workflow_id, run=run.run_id)
    return done(f"Started {run.workflow_id}.", link=link)
