"""One run: why it is where it is, what it has done, and what can be done to it."""

from typing import Any, Literal

import msgspec
from starlette.responses import Response

from perdure.api.errors import FailedPrecondition, InvalidArgument
from perdure.operator import routes
from perdure.operator.routes import (
    describe_run,
    explain_run,
    export_history,
    list_workflow_runs,
    read_contract,
    read_history,
    read_timeline,
    repair_workflow,
)
from perdure.server.console import arguments
from perdure.server.console.charts import Ruler
from perdure.server.console.routing import View, Visit, action, done, page

TIMELINE_EVENTS = 120
PAGE_EVENTS = 50
PAGE_RUNS = 40


async def _about_run(visit: Visit) -> dict[str, Any]:
    """What is on every tab."""
    run = await visit.ask(describe_run, visit["id"], visit["run"])
    diagnosis = await visit.ask(explain_run, run.workflow_id, run.run_id)
    contract, why_not = run.contract, None
    if contract is None and visit["contract"]:  # Only on request, as a worker must answer.
        told = await visit.ask(read_contract, run.workflow_id, run.run_id)
        contract, why_not = told.contract, told.reason
    return {
        "run": run,
        "diagnosis": diagnosis,
        "contract": contract,
        "no_contract": why_not,
        "field_for": arguments.field_for,
    }


@page("workflow")
async def workflow(visit: Visit) -> View:
    about = await _about_run(visit)
    run = about["run"]
    token = visit["page"] or None
    timeline = await visit.ask(read_timeline, run.workflow_id, run.run_id, TIMELINE_EVENTS, token)
    latest = run.closed_at or visit.now
    moments = [
        moment
        for step in timeline.steps
        for moment in (step.scheduled_at, step.started_at, step.ended_at or latest)
        if moment
    ]
    moments += [error.at for step in timeline.steps for error in step.errors]
    ruler = Ruler(moments or [latest])
    return View("timeline.html", timeline=timeline, ruler=ruler, latest=latest, **about)


@page("history")
async def history(visit: Visit) -> View:
    about = await _about_run(visit)
    run = about["run"]
    order: Literal["asc", "desc"] = "desc" if visit["order"] == "desc" else "asc"
    token = visit["page"] or None
    found = await visit.ask(read_history, run.workflow_id, run.run_id, order, PAGE_EVENTS, token)
    return View("history.html", found=found, order=order, **about)


@page("runs")
async def runs(visit: Visit) -> View:
    about = await _about_run(visit)
    found = await visit.ask(
        list_workflow_runs, visit["id"], "desc", PAGE_RUNS, visit["page"] or None
    )
    return View("chain.html", found=found, **about)


@page("export")
async def export(visit: Visit) -> Response:
    redact_fields, redact_payloads = visit["fields"], visit["payloads"] == "hide"
    found = await visit.ask(
        export_history, visit["id"], visit["run"], redact_fields, redact_payloads
    )
    headers = {"Content-Disposition": f'attachment; filename="history-{found.run_id}.json"'}
    return Response(msgspec.json.encode(found), headers=headers, media_type="application/json")


@action(routes.signal_run)
async def signal(visit: Visit) -> View:
    await visit.ask(routes.signal_run, visit["id"], visit["name"], _input(visit), visit["run"])
    return done(f"Sent the signal {visit['name']}.")


@action(routes.query_run)
async def query(visit: Visit) -> View:
    name = visit["name"]
    answer = await visit.ask(routes.query_run, visit["id"], name, _input(visit), visit["run"])
    return done("The answer:", result=answer.result)


@action(routes.update_run)
async def update(visit: Visit) -> View:
    name = visit["name"]
    sent = await visit.ask(routes.update_run, visit["id"], name, _input(visit), visit["run"])
    if sent.update_status == "failed":
        raise FailedPrecondition(f"the update failed: {sent.failure_message}")
    if sent.update_status == "completed":
        return done("The update is complete. Its result:", result=sent.result)
    if sent.update_status == "admitted":  # The timeline has it only once it is accepted.
        return done("No worker has accepted the update yet. It may still run.")
    return done("The update is accepted, and has not finished. Follow it in the timeline.")


@action(routes.cancel_run)
async def cancel(visit: Visit) -> View:
    await visit.ask(routes.cancel_run, visit["id"], visit["run"], visit.reason)
    return done("Asked the run to cancel.")


@action(routes.terminate_run)
async def terminate(visit: Visit) -> View:
    await visit.ask(routes.terminate_run, visit["id"], visit["run"], visit.reason)
    return done("Terminated the run.")


@action(routes.reset_run)
async def reset(visit: Visit) -> View:
    point: Literal["first", "last"] | int = "first" if visit["to"] == "first" else "last"
    if (event_id := visit.number("event_id")) is not None:
        point = event_id
    made = await visit.ask(routes.reset_run, visit["id"], point, visit["run"], visit.reason)
    link = visit.link("workflow", id=made.workflow_id, run=made.run_id)
    return done("The workflow goes on in a new run.", link=link)


@action(routes.archive_run)
async def archive(visit: Visit) -> View:
    await visit.ask(routes.archive_run, visit["id"], visit["run"], visit.reason)
    return done("Archived the run.")


@action(repair_workflow)
async def repair(visit: Visit) -> View:
    mended = await visit.ask(repair_workflow, visit["id"], visit["run"], visit.reason)
    if not mended.restored:
        return done("The run had lost nothing, so nothing was changed.")
    return done(f"Restored: {', '.join(mended.restored).replace('_', ' ')}.")


def _input(visit: Visit) -> list[Any]:
    if not visit["name"]:
        raise InvalidArgument("give a name")
    return arguments.read(visit.given, visit.number("required") or 0)
