"""What operators do to one workflow: reset it, delete it, or steer its pending activities."""

from functools import partial

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import Damaged
from perdure.core import activity_controls, deletions, fields
from perdure.engine import resets
from perdure.engine.calls.registry import apply_rule, serves, workflow_id_of
from perdure.engine.node import Caller, Node
from perdure.store import projections


@serves
async def reset_workflow_execution(
    node: Node, request: api.ResetWorkflowExecutionRequest, caller: Caller
) -> api.ResetWorkflowExecutionResponse:
    namespace = await node.namespaces.named(request.namespace)
    workflow_id_of(request.workflow_execution)
    if request.post_reset_operations:  # They may name a version that is new to this process.
        await node.catalog.refresh()
    run_id = await resets.reset(node.database, node.writer, namespace, request)
    return api.ResetWorkflowExecutionResponse(run_id=run_id)


@serves
async def delete_workflow_execution(
    node: Node, request: api.DeleteWorkflowExecutionRequest, caller: Caller
) -> api.DeleteWorkflowExecutionResponse:
    execution = request.workflow_execution
    rule = partial(deletions.delete, run_id=execution.run_id)
    try:
        await apply_rule(node, request.namespace, execution, rule)
    except Damaged:
        key = (await node.namespaces.named(request.namespace)).id, execution.workflow_id
        run_id = fields.check_run_id(execution.run_id)
        if not await node.database.write(projections.clear_unreadable(key, run_id)):
            raise
        node.writer.evict(key)
    return api.DeleteWorkflowExecutionResponse()


@serves
async def pause_activity(
    node: Node, request: api.PauseActivityRequest, caller: Caller
) -> api.PauseActivityResponse:
    rule = partial(activity_controls.pause, request=request)
    await apply_rule(node, request.namespace, request.execution, rule)
    return api.PauseActivityResponse()


@serves
async def unpause_activity(
    node: Node, request: api.UnpauseActivityRequest, caller: Caller
) -> api.UnpauseActivityResponse:
    rule = partial(activity_controls.unpause, request=request)
    await apply_rule(node, request.namespace, request.execution, rule)
    return api.UnpauseActivityResponse()


@serves
async def reset_activity(
    node: Node, request: api.ResetActivityRequest, caller: Caller
) -> api.ResetActivityResponse:
    rule = partial(activity_controls.reset, request=request)
    await apply_rule(node, request.namespace, request.execution, rule)
    return api.ResetActivityResponse()


@serves
async def update_activity_options(
    node: Node, request: api.UpdateActivityOptionsRequest, caller: Caller
) -> api.UpdateActivityOptionsResponse:
    rule = partial(activity_controls.update_options, request=request)
    options = await apply_rule(node, request.namespace, request.execution, rule)
    return api.UpdateActivityOptionsResponse(activity_options=options)
