"""Reading the history that a reset needs, between attempts of its rule."""

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.workflowservice.v1 import ResetWorkflowExecutionRequest

from perdure.api import enums
from perdure.core.history import Span, span_of
from perdure.core.records import Namespace
from perdure.core.resets import Reset
from perdure.engine import histories
from perdure.engine.writer import Writer
from perdure.store.database import Database


async def reset(
    database: Database, writer: Writer, namespace: Namespace, request: ResetWorkflowExecutionRequest
) -> str:
    """Return the new run's ID."""
    call = Reset(request)
    workflow_id = request.workflow_execution.workflow_id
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
    """The end of a run's first or last completed workflow task. Failing that, of its first task."""
    span = await writer.run(
        namespace, execution.workflow_id, lambda w: span_of(w.find_run(execution.run_id), 1)
    )
    point = 0
    async for page in histories.pages(database, span):
        for event in page.events:
            if event.event_type == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                point = event.event_id
                if first:
                    return point
            elif event.event_type == enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED and not point:
                point = event.event_id + 1
    return point
