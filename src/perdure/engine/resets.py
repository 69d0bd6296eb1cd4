"""Reading the history that a reset needs, between attempts of its rule."""

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from perdure.api.reset_points import ResetPoints
from perdure.core.history import Span, span_of
from perdure.core.records import Namespace
from perdure.core.resets import Reset, check
from perdure.engine import histories
from perdure.engine.writer import Writer
from perdure.store.database import Database


async def reset(
    database: Database, writer: Writer, namespace: Namespace, request: ResetWorkflowExecutionRequest
) -> str:
    """Return the new run's ID."""
    workflow_id, run_id = request.workflow_execution.workflow_id, request.workflow_execution.run_id
    check(request)
    # Found out first, as a rule that is run on a stale cache must not settle which run is meant.
    call = Reset(
        request, run_id or await writer.run(namespace, workflow_id, lambda w: w.run.run_id)
    )
    while isinstance(outcome := await writer.run(namespace, workflow_id, call.apply), Span):
        async for page in histories.pages(database, outcome):
            call.take(page.events)
    return outcome


async def find_point(
    database: Database,
    writer: Writer,
    namespace: Namespace,
    execution: WorkflowExecution,
    *,
    first: bool,
) -> int:
    span = await writer.run(
        namespace, execution.workflow_id, lambda w: span_of(w.find_run(execution.run_id), 1)
    )
    points = ResetPoints()
    async for page in histories.pages(database, span):
        points.take(page.events)
    return points.first if first else points.last
