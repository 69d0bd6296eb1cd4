"""Calls that wait for a workflow's own code to answer: queries and updates."""

from functools import partial

from temporalio.api.errordetails.v1 import MultiOperationExecutionFailure, QueryFailedFailure
from temporalio.api.failure.v1 import MultiOperationExecutionAborted
from temporalio.api.query.v1 import WorkflowQueryResult
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import (
    Code,
    DeadlineExceeded,
    InvalidArgument,
    NotFound,
    ServiceError,
    Unavailable,
)
from perdure.core import fields, queries, starts, updates
from perdure.core.records import Namespace
from perdure.core.time import SECOND
from perdure.core.workflow import WAIT
from perdure.engine import deployments
from perdure.engine.calls.registry import open_token, serves, workflow_id_of
from perdure.engine.node import LONGEST_POLL_S, Caller, Node

# After this long a caller is told how far its update has come, and asks again.
UPDATE_POLL_S = 20.0
# What surely fits in a gRPC trailer, beside the message.
DETAIL_BYTES = 2048


@serves
async def query_workflow(
    node: Node, request: api.QueryWorkflowRequest, caller: Caller
) -> api.QueryWorkflowResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = workflow_id_of(request.execution)
    name = f"{node.ids.nonce():x}"
    patience_s = min(caller.timeout_s or LONGEST_POLL_S, LONGEST_POLL_S)
    ask = partial(queries.ask, request=request, name=name, patience=int(patience_s * SECOND))
    if rejected := await node.writer.run(namespace, workflow_id, ask):
        return api.QueryWorkflowResponse(query_rejected=rejected)
    take = partial(queries.take_answer, name=name)
    result = await node.writer.watch(namespace, workflow_id, take, patience_s)
    if result is WAIT:
        raise _no_answer(node, "no worker answered the query in time")
    if result.result_type != enums.QUERY_RESULT_TYPE_ANSWERED:
        detail = QueryFailedFailure()
        fields.copy_fields(result, detail, "failure")
        if detail.ByteSize() > DETAIL_BYTES:  # SDKs tell a failed query by the detail's type.
            detail = QueryFailedFailure()
        raise InvalidArgument(result.error_message, detail)
    return api.QueryWorkflowResponse(query_result=result.answer)


@serves
async def respond_query_task_completed(
    node: Node, request: api.RespondQueryTaskCompletedRequest, caller: Caller
) -> api.RespondQueryTaskCompletedResponse:
    namespace, token = await open_token(node, request.namespace, request.task_token)
    if not isinstance(token.task, str):
        raise InvalidArgument("task_token is not that of a query")
    result = WorkflowQueryResult(
        result_type=request.completed_type,
        answer=request.query_result,
        error_message=request.error_message,
    )
    fields.copy_fields(request, result, "failure")
    rule = partial(queries.answer, name=token.task, result=result)
    await node.writer.run(namespace, token.workflow_id, rule)
    return api.RespondQueryTaskCompletedResponse()


@serves
async def update_workflow_execution(
    node: Node, request: api.UpdateWorkflowExecutionRequest, caller: Caller
) -> api.UpdateWorkflowExecutionResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id = workflow_id_of(request.workflow_execution)
    stage = _prepare_update(node, request)
    update_id = request.request.meta.update_id
    admit = partial(updates.admit, request=request)
    receipts = partial(updates.receipt_keys, update_id=update_id)
    run_id = await node.writer.run(namespace, workflow_id, admit, receipts=receipts)
    return await _await_update(node, caller, namespace, workflow_id, run_id, update_id, stage)


@serves
async def poll_workflow_execution_update(
    node: Node, request: api.PollWorkflowExecutionUpdateRequest, caller: Caller
) -> api.PollWorkflowExecutionUpdateResponse:
    namespace = await node.namespaces.named(request.namespace)
    execution = request.update_ref.workflow_execution
    update_id = fields.check_id("update_id", request.update_ref.update_id)
    fields.check_enum(request.wait_policy, "lifecycle_stage")
    stage = request.wait_policy.lifecycle_stage
    progress = await _await_update(
        node, caller, namespace, workflow_id_of(execution), execution.run_id, update_id, stage
    )
    reply = api.PollWorkflowExecutionUpdateResponse(stage=progress.stage)
    fields.copy_fields(progress, reply, "outcome", "update_ref")
    return reply


@serves
async def execute_multi_operation(
    node: Node, request: api.ExecuteMultiOperationRequest, caller: Caller
) -> api.ExecuteMultiOperationResponse:
    namespace = await node.namespaces.named(request.namespace)
    kinds = [operation.WhichOneof("operation") for operation in request.operations]
    if kinds != ["start_workflow", "update_workflow"]:
        raise InvalidArgument("the operations must be a start followed by an update")
    start, update = request.operations[0].start_workflow, request.operations[1].update_workflow
    workflow_id = fields.check_id("workflow_id", start.workflow_id)
    if (
        start.cron_schedule
        or start.request_eager_execution
        or start.workflow_start_delay.ByteSize()
    ):
        raise _blame(0, InvalidArgument("update-with-start excludes cron, a delay and eager start"))
    try:
        if update.workflow_execution.workflow_id != workflow_id:
            raise InvalidArgument("the start and the update name different workflow IDs")
        if update.workflow_execution.run_id or update.first_execution_run_id:
            raise InvalidArgument("update-with-start cannot name a run")
        stage = _prepare_update(node, update)
    except ServiceError as error:
        raise _blame(1, error) from None
    if start.HasField("versioning_override"):
        await deployments.check_override(node, namespace, start)
    rule = partial(starts.update_with_start, request=start, update=update)
    update_id = update.request.meta.update_id
    while True:
        started = await node.writer.run(namespace, workflow_id, rule)
        if isinstance(started, starts.Blame):
            raise _blame(*started)
        try:
            progress = await _await_update(
                node, caller, namespace, workflow_id, started.run_id, update_id, stage
            )
        except NotFound:  # The run closed before it took the update.
            if started.started:  # So would the next.
                raise
            continue
        reply = api.ExecuteMultiOperationResponse()
        reply.responses.add(start_workflow=started)
        reply.responses.add(update_workflow=progress)
        return reply


def _prepare_update(node: Node, request: api.UpdateWorkflowExecutionRequest) -> int:
    """Check the request and fill in its defaults. Return the stage to wait for."""
    meta = request.request.meta
    meta.update_id = meta.update_id or node.ids.uuid(node.clock.now())
    updates.check(request)
    return request.wait_policy.lifecycle_stage or updates.COMPLETED


async def _await_update(
    node: Node,
    caller: Caller,
    namespace: Namespace,
    workflow_id: str,
    run_id: str,
    update_id: str,
    stage: int,
) -> api.UpdateWorkflowExecutionResponse:
    progress = partial(updates.progress, run_id=run_id, update_id=update_id)
    patience_s = min(caller.timeout_s or UPDATE_POLL_S, UPDATE_POLL_S)
    reply = await node.writer.watch(
        namespace, workflow_id, partial(progress, wanted=stage), patience_s
    )
    if reply is WAIT and patience_s == UPDATE_POLL_S:
        reply = await node.writer.run(namespace, workflow_id, partial(progress, wanted=0))
    if reply is WAIT:  # SDKs ask again after any reply, so only an error honours a short deadline.
        raise _no_answer(node, "the update did not reach the awaited stage in time")
    return reply


def _no_answer(node: Node, message: str) -> ServiceError:
    return Unavailable("the engine is stopping") if node.stopping else DeadlineExceeded(message)


def _blame(operation: int, error: ServiceError) -> ServiceError:
    failure = MultiOperationExecutionFailure()
    for index in range(2):
        if index == operation:
            status, detail = failure.statuses.add(code=error.code, message=str(error)), error.detail
        else:
            status = failure.statuses.add(code=Code.ABORTED, message="Operation was aborted.")
            detail = MultiOperationExecutionAborted()
        if detail is not None:
            status.details.add().Pack(detail)
    return type(error)(f"Update-with-Start could not be executed: {error}", failure)
