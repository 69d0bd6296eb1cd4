"""Queries: questions to a run's code that leave no history.

A query must see everything that happened before it was asked. So while the run has a workflow
task, the query rides on the next one to start; otherwise it is a task of its own. The question
and the answer are expiring items, so that caller and worker may reach different processes. When
they reach the same one, each item is taken in the step that adds it and no row is ever written.
"""

from temporalio.api.errordetails.v1 import WorkflowNotReadyFailure
from temporalio.api.query.v1 import QueryRejected, WorkflowQueryResult
from temporalio.api.workflowservice.v1 import QueryWorkflowRequest

from perdure.api import enums
from perdure.api.errors import FailedPrecondition, ResourceExhausted
from perdure.core import fields, limits, workflow_tasks
from perdure.core.ranks import rank_of
from perdure.core.records import Answer, FirstTaskDelay, Query, Run
from perdure.core.time import SECOND, Nanos, tightest
from perdure.core.workflow import WAIT, Wait, Workflow

ANSWER_KEPT = 10 * SECOND


def ask(
    workflow: Workflow, request: QueryWorkflowRequest, name: str, patience: Nanos
) -> QueryRejected | None:
    fields.check_name("query_type", request.query.query_type)
    fields.check_size("the query's arguments", request.query.query_args)
    fields.check_enum(request, "query_reject_condition")
    run = workflow.find_run(request.execution.run_id)
    if _is_rejected(run, request.query_reject_condition):
        return QueryRejected(status=enums.WorkflowExecutionStatus.ValueType(run.status))
    if run.closed_at and not run.seen_event_id:
        raise not_ready("Workflow execution closed before WorkflowTaskStarted event")
    if not run.closed_at:
        if any(d.due_at > workflow.now + patience for d in workflow.all(FirstTaskDelay).values()):
            raise not_ready("Workflow task is not scheduled yet.")
        if workflow_tasks.is_failing(workflow):
            raise not_ready("Unable to query workflow due to Workflow Task in failed state.")
    if len(workflow.all(Query)) >= limits.PENDING_QUERIES:
        raise ResourceExhausted(f"{limits.PENDING_QUERIES} queries are waiting for this workflow")
    query = Query(
        run.run_id,
        request.query.SerializeToString(),
        workflow.now + patience,
        follows=not request.execution.run_id,
        name=name,
        due_at=workflow.now + patience,
        queue=run.queue,
        rank=rank_of(run.priority),
    )
    workflow.add(query)
    if run.closed_at or (workflow.task is None and run.seen_event_id):
        _dispatch(workflow, query, run)
    return None


def not_ready(message: str) -> FailedPrecondition:
    return FailedPrecondition(message, WorkflowNotReadyFailure())


def waiting(workflow: Workflow) -> list[Query]:
    """The queries that are held for a workflow task."""
    return [query for query in workflow.all(Query).values() if not query.ready_at]


def release_waiting(workflow: Workflow) -> None:
    """No workflow task is coming, so each query becomes a task itself."""
    for query in waiting(workflow):
        _dispatch(workflow, query, workflow.run)


def end_with_run(workflow: Workflow, ended: Run) -> None:
    goes_on = ended.status == enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW and workflow.task
    for query in waiting(workflow):
        if query.follows and goes_on:
            query.run_id = workflow.run.run_id
            workflow.touch(query)
        else:
            _dispatch(workflow, query, ended)


def answer(workflow: Workflow, name: str, result: WorkflowQueryResult) -> None:
    if query := workflow.all(Query).get(name):
        workflow.remove(query)
    if result.ByteSize() > limits.PAYLOAD_BYTES:
        result = WorkflowQueryResult(
            result_type=enums.QUERY_RESULT_TYPE_FAILED,
            error_message=f"the answer exceeds size limit of {limits.PAYLOAD_BYTES} bytes",
        )
    if workflow.current and name not in workflow.all(Answer):
        due_at = workflow.now + ANSWER_KEPT
        workflow.add(Answer(result.SerializeToString(), name=name, due_at=due_at))


def take_answer(workflow: Workflow, name: str) -> WorkflowQueryResult | Wait:
    found = workflow.all(Answer).get(name)
    if found is None:
        return WAIT
    workflow.remove(found)
    return WorkflowQueryResult.FromString(found.result)


def expire(workflow: Workflow, query: Query) -> None:
    if workflow.now >= query.expires_at:
        workflow.remove(query)
    else:
        unstick(workflow, query)


def unstick(workflow: Workflow, query: Query) -> None:
    query.queue, query.sticky, query.due_at = query.normal_queue, False, query.expires_at
    workflow.make_ready(query)


def _dispatch(workflow: Workflow, query: Query, run: Run) -> None:
    query.normal_queue, query.pin = run.queue, run.pin
    if run.sticky_queue:
        query.queue, query.sticky = run.sticky_queue, True
        query.due_at = tightest(query.expires_at, workflow.now + run.sticky_timeout)
    workflow.make_ready(query)


def _is_rejected(run: Run, condition: int) -> bool:
    if condition == enums.QUERY_REJECT_CONDITION_NOT_COMPLETED_CLEANLY:
        return run.closed_at > 0 and run.status != enums.WORKFLOW_EXECUTION_STATUS_COMPLETED
    return run.closed_at > 0 and condition == enums.QUERY_REJECT_CONDITION_NOT_OPEN
