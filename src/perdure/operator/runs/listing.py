"""Lists of runs."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from perdure.api.errors import InvalidArgument
from perdure.core import attributes, literals
from perdure.core.archive import ARCHIVED_AT
from perdure.core.conditions import (
    RUNNING,
    Condition,
    Filter,
    Not,
    Order,
    Within,
    all_of,
    equals,
    names_in,
    system,
)
from perdure.core.limits import PAGE_RUNS
from perdure.engine import search
from perdure.operator.desk import Desk
from perdure.operator.page_tokens import token_bytes, token_text
from perdure.operator.reports.runs import RunChain, RunList, RunSummary, Status, View
from perdure.operator.runs import stuck
from perdure.operator.runs.lookup import find_run
from perdure.operator.runs.summaries import STATUSES, summarise

# A leading minus means descending.
Sort = Literal[
    "started_at",
    "-started_at",
    "closed_at",
    "-closed_at",
    "duration",
    "-duration",
    "workflow_id",
    "-workflow_id",
    "workflow_type",
    "-workflow_type",
]
PageSize = Annotated[int, Meta(ge=1, le=PAGE_RUNS)]

_SORTED_BY = {
    "started_at": "StartTime",
    "closed_at": "CloseTime",
    "duration": "ExecutionDuration",
    "workflow_id": "WorkflowId",
    "workflow_type": "WorkflowType",
}
_IN_FILTERS = {STATUSES.get(number): name for name, number in attributes.STATUSES.items()}


async def list_runs(
    desk: Desk,
    view: View = "active",
    query: str = "",
    status: Status | None = None,
    workflow_type: str = "",
    task_queue: str = "",
    id_prefix: str = "",
    parent_run_id: str = "",
    sort: Sort | None = None,
    page_size: PageSize = 50,
    next_page_token: str | None = None,
    sort_at_most: Annotated[int, Meta(ge=1, le=10**6)] | None = None,
) -> RunList:
    """List runs, newest first. Stuck runs come longest stuck first, each with its reason.

    A sort by anything but the start may read every run. With `sort_at_most`, it is left out
    unless an index narrows the list to that many.
    """
    asked = await search.parse(desk.node.database, desk.namespace, query, "ORDER BY")
    if sort and asked.order_by:
        raise InvalidArgument("give sort or an ORDER BY in the query, not both")
    equal = {"WorkflowType": workflow_type, "TaskQueue": task_queue, "ParentRunId": parent_run_id}
    parts = [asked.condition, *(equals(name, value) for name, value in equal.items() if value)]
    if status:
        parts.append(equals("ExecutionStatus", _IN_FILTERS[status]))
    if id_prefix:
        parts.append(Within(system("WorkflowId"), id_prefix, id_prefix + "\U0010ffff"))
    order = (Order(system(_SORTED_BY[sort.lstrip("-")]), sort[0] == "-"),) if sort else ()
    wanted = Filter(all_of(*parts, *_in_view(view, asked.condition)), order or asked.order_by)
    too_many = False
    if sort_at_most and view != "stuck":  # Stuck runs have an index, and a limit, of their own.
        too_many = not await search.is_narrow(
            desk.node.database, desk.namespace, wanted, sort_at_most
        )
    if too_many and sort and sort.lstrip("-") != "started_at":
        wanted = Filter(wanted.condition)
    token = token_bytes(next_page_token)
    if view == "stuck":
        shown, token = await stuck.page(desk, wanted, page_size, token)
    else:
        shown, token = await _page(desk, wanted, page_size, token)
    return RunList(shown, token_text(token), too_many)


async def list_workflow_runs(
    desk: Desk,
    workflow_id: str,
    order: Literal["asc", "desc"] = "asc",
    page_size: PageSize = PAGE_RUNS,
    next_page_token: str | None = None,
) -> RunChain:
    """List the runs that one workflow ID has had, archived or not."""
    database, namespace = desk.node.database, desk.namespace
    current = await find_run(desk, workflow_id, "")
    its_own, started_at = equals("WorkflowId", workflow_id), system("StartTime")
    wanted = Filter(its_own, (Order(started_at, order == "desc"),))
    found, token = await search.page(
        database, namespace, wanted, page_size, token_bytes(next_page_token)
    )
    found.sort(key=lambda each: each.run.started_at)
    oldest_at = literals.to_microsecond(found[0].run.started_at) if found else 0
    before = Filter(all_of(its_own, Within(started_at, high=oldest_at)))
    first_number, now = await search.count(database, namespace, before) + 1, desk.node.clock.now()
    runs = [
        replace(
            summarise(namespace.name, workflow_id, run, now),
            run_number=number,
            is_current_run=run.run_id == current.run_id,
        )
        for number, (_, run) in enumerate(found, first_number)
    ]
    count = await search.count(database, namespace, wanted)
    return RunChain(workflow_id, count, runs if order == "asc" else runs[::-1], token_text(token))


async def _page(
    desk: Desk, wanted: Filter, size: int, token: bytes
) -> tuple[list[RunSummary], bytes]:
    found, token = await search.page(desk.node.database, desk.namespace, wanted, size, token)
    now = desk.node.clock.now()
    return [summarise(desk.namespace.name, *each, now) for each in found], token


def _in_view(view: View, asked: Condition) -> list[Condition]:
    if view in ("running", "stuck"):
        return [RUNNING]
    if view == "archived":
        return [Within(ARCHIVED_AT)]
    parts = [equals("ExecutionStatus", "Failed", "TimedOut")] if view == "failed" else []
    if view != "all" and ARCHIVED_AT.name not in names_in(asked):
        parts.append(Not(Within(ARCHIVED_AT)))
    return parts
