"""Repair: getting open runs going again, when a row that they need is lost or was not acted on."""

from typing import Annotated

from msgspec import Meta

from perdure.api.errors import FailedPrecondition, NotFound, Unavailable
from perdure.api.vocabulary import Flaw
from perdure.core import fields
from perdure.core.time import SECOND
from perdure.core.workflow import Workflow
from perdure.engine import mending
from perdure.engine.mending import Outcome
from perdure.operator import integrity, walks
from perdure.operator.desk import Desk
from perdure.operator.integrity import SCAN_LIMIT
from perdure.operator.reports.upkeep import (
    Failure,
    Repaired,
    RepairPass,
    RepairPolicy,
    RepairStatus,
    RunRepair,
)
from perdure.operator.runs.commands import Reason
from perdure.operator.walks import Cursor
from perdure.store import findings, inspection
from perdure.store.work import Due

PAGE = 128
LISTED = 100


async def repair_status(desk: Desk) -> RepairStatus:
    """Say what a repair pass would take up."""
    candidates = (await integrity.assess(desk)).repair
    oldest = findings.oldest(desk.namespace.id, Flaw.NO_RESUME_PATH, LISTED)
    runs = [integrity.describe(each) for each in await desk.node.database.read(oldest)]
    policy = RepairPolicy(SCAN_LIMIT, integrity.OVERDUE_AFTER // SECOND)
    return RepairStatus(policy, candidates, runs)


async def repair_pass(
    desk: Desk,
    run_ids: Annotated[list[str], Meta(max_length=SCAN_LIMIT)] | None = None,
    instance_id: str | None = None,
    cursor: str = "",
) -> RepairPass:
    """Repair the named runs, or an ID's current run, or else whichever open runs need it."""
    start = Cursor.read(cursor)
    chosen = [_check_run_id(run_id) for run_id in run_ids or ()]
    if instance_id is not None:
        chosen.append(await _run_id_of(desk, instance_id, "", must_be_open=False))
    overdue = await _overdue(desk)
    if run_ids is None and instance_id is None:
        outcomes, examined, position = await _sweep(desk, start)
    else:
        stored = await desk.node.database.read(inspection.load(set(chosen)))
        ours = {run_id: s.key[1] for run_id, s in stored.items() if s.key[0] == desk.namespace.id}
        if unknown := [run_id for run_id in chosen if run_id not in ours]:
            raise NotFound(f"there is no run {unknown[0]} in this namespace")
        overdue = [each for each in overdue if each.workflow_id in ours.values()]
        outcomes = await mending.mend_runs(desk.node, desk.namespace, ours)
        examined, position = len(ours), None
    errors = await mending.expire_overdue(desk.node, desk.namespace, overdue)
    repairs = [
        Repaired(each.workflow_id, each.run_id, list(map(str, each.gaps)))
        for each in outcomes
        if not each.error
    ]
    return RepairPass(
        examined_runs=examined,
        selected_existing_task_candidates=len(overdue),
        selected_missing_task_candidates=len(outcomes),
        selected_total_candidates=len(overdue) + len(outcomes),
        repaired_existing_tasks=sum(each.workflow_id not in errors for each in overdue),
        repaired_missing_tasks=len(repairs),
        repairs=repairs,
        existing_task_failures=[Failure(name, None, why) for name, why in errors.items()],
        missing_run_failures=[
            Failure(each.workflow_id, each.run_id, str(each.error))
            for each in outcomes
            if each.error
        ],
        cursor=str(position) if position else None,
    )


async def repair_workflow(
    desk: Desk, workflow_id: str, run_id: str = "", reason: Reason = ""
) -> RunRepair:
    """Give an open run back whatever it has lost. A sound run is left as it is."""
    run_id = await _run_id_of(desk, workflow_id, run_id, must_be_open=True)
    restored: list[str] = []
    for outcome in await mending.mend_runs(desk.node, desk.namespace, [run_id]):
        if outcome.error:
            raise outcome.error
        restored += map(str, outcome.gaps)
    overdue = [each for each in await _overdue(desk) if each.workflow_id == workflow_id]
    if errors := await mending.expire_overdue(desk.node, desk.namespace, overdue):
        raise Unavailable(errors[workflow_id])
    restored += ["deadline"] * bool(overdue)
    return RunRepair(
        workflow_id, run_id, restored, "repair_dispatched" if restored else "repair_not_needed"
    )


async def _sweep(desk: Desk, cursor: Cursor) -> tuple[list[Outcome], int, Cursor | None]:
    """First what the survey knows of, as it also finds open runs that no summary lists."""
    node, namespace = desk.node, desk.namespace
    outcomes: dict[str, Outcome] = {}
    examined: set[str] = set()

    async def mend(run_ids: list[str]) -> None:
        found = await mending.mend_runs(node, namespace, set(run_ids) - examined)
        outcomes.update((outcome.run_id, outcome) for outcome in found)
        examined.update(run_ids)

    if not cursor.run_id:
        await node.survey.look()
        known = findings.oldest(namespace.id, Flaw.NO_RESUME_PATH, SCAN_LIMIT)
        await mend([finding.run_id for finding in await node.database.read(known)])
    for _ in walks.turns():
        place = namespace.id, cursor.started_at, cursor.run_id
        page = await node.database.read(inspection.open_after(place, PAGE))
        await mend([run_id for *_, run_id in page])
        if len(page) < PAGE:
            return list(outcomes.values()), len(examined), None
        cursor = Cursor(True, *page[-1][1:])
    return list(outcomes.values()), len(examined), cursor


async def _overdue(desk: Desk) -> list[Due]:
    overdue = integrity.overdue_in(desk.namespace.id, desk.node.clock.now())
    return (await desk.node.database.read(overdue))[:SCAN_LIMIT]


async def _run_id_of(desk: Desk, workflow_id: str, run_id: str, *, must_be_open: bool) -> str:
    fields.check_id("workflow_id", workflow_id)
    run_id = fields.check_run_id(run_id)

    def find(workflow: Workflow) -> str:
        run = workflow.find_run(run_id)
        if run.closed_at and must_be_open:
            raise FailedPrecondition("the run has closed, so there is nothing to repair")
        return run.run_id

    return await desk.node.writer.run(desk.namespace, workflow_id, find)


def _check_run_id(run_id: str) -> str:
    return fields.check_run_id(fields.check_id("run_id", run_id))
