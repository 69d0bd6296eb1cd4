"""Deleting a run, on request or when its namespace's retention has passed.

A deletion is a write like any other, under the workflow's version, so no process can go on
serving the run from its cache. Letters that the run wrote stay until they are delivered.
"""

from temporalio.api.query.v1 import WorkflowQueryResult

from perdure.api import enums
from perdure.core import endings, queries
from perdure.core.records import Query
from perdure.core.time import Instant
from perdure.core.workflow import Workflow


def delete(workflow: Workflow, run_id: str) -> None:
    """An open run is terminated first, so that its parent and children hear of its end."""
    run = workflow.find_run(run_id)
    # Any other that is open is newer than this copy of the workflow, whose commit will lose.
    if run is workflow.current and not run.closed_at:
        endings.terminate(workflow, "Delete workflow execution", "history-service")
    for query in list(workflow.all(Query).values()):
        if query.run_id == run.run_id:
            refusal = WorkflowQueryResult(
                result_type=enums.QUERY_RESULT_TYPE_FAILED, error_message="the run was deleted"
            )
            queries.answer(workflow, query.name, refusal)
    workflow.forget_run(run)


def delete_all(
    workflow: Workflow, run_ids: list[str], closed_before: Instant | None = None
) -> list[str]:
    """Delete those of the runs that are still there, and return their IDs.

    Whether a run has expired is asked of the run itself, as its summary could be wrong.
    """
    found = [run_id for run_id in run_ids if workflow.has_run(run_id)]
    if closed_before is not None:
        found = [each for each in found if 0 < workflow.find_run(each).closed_at < closed_before]
    for run_id in found:
        delete(workflow, run_id)
    return found
