"""Finding one run and its events."""

import copy
from collections.abc import Callable
from typing import NamedTuple

from temporalio.api.history.v1 import History, HistoryEvent

from perdure.api.errors import FailedPrecondition, NotFound
from perdure.core import fields
from perdure.core.history import Span
from perdure.core.records import Item, Run
from perdure.core.time import Instant
from perdure.core.workflow import Workflow
from perdure.engine import histories
from perdure.operator.desk import Desk


class NoSuchRun(NotFound):
    reason = "instance_not_found"


class RunHasClosed(FailedPrecondition):
    reason = "run_not_active"


class Snapshot(NamedTuple):
    """A run and what it waits for, as of one commit."""

    workflow_id: str
    run: Run
    items: list[Item]
    is_current: bool
    now: Instant

    def all[ItemT: Item](self, kind: type[ItemT]) -> list[ItemT]:
        return [item for item in self.items if isinstance(item, kind)]


async def on_run[T](
    desk: Desk, workflow_id: str, run_id: str, rule: Callable[[Workflow, Run], T]
) -> T:
    """Apply a rule to the named run, or to the workflow's current one."""
    fields.check_id("workflow_id", workflow_id)
    fields.check_run_id(run_id)

    def apply(workflow: Workflow) -> T:
        if not (workflow.has_run(run_id.lower()) if run_id else workflow.current):
            which = f"run {run_id} of workflow" if run_id else "workflow"
            raise NoSuchRun(
                f"there is no {which} {workflow_id!r} in namespace {desk.namespace.name!r}"
            )
        return rule(workflow, workflow.find_run(run_id.lower()))

    return await desk.node.writer.run(desk.namespace, workflow_id, apply)


async def find_run(desk: Desk, workflow_id: str, run_id: str) -> Run:
    return await on_run(desk, workflow_id, run_id, lambda _, run: copy.copy(run))


async def take_snapshot(desk: Desk, workflow_id: str, run_id: str) -> Snapshot:
    def take(workflow: Workflow, run: Run) -> Snapshot:
        items = [] if run.closed_at else [copy.copy(item) for item in workflow.items.values()]
        return Snapshot(workflow.id, copy.copy(run), items, run is workflow.current, workflow.now)

    return await on_run(desk, workflow_id, run_id, take)


async def read_events(desk: Desk, run: Run, first_id: int, last_id: int) -> list[HistoryEvent]:
    page, span = History(), Span(run.run_id, first_id, last_id, last_id - first_id + 1)
    await histories.read_page(desk.node.database, span, page)
    return list(page.events)
