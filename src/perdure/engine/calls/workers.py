"""Workers answer workflow tasks."""

from functools import partial

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import InvalidArgument
from perdure.core import completions, fields, workflow_tasks
from perdure.core.workflow import Workflow
from perdure.engine import histories
from perdure.engine.calls.registry import open_token, serves, workflow_id_of
from perdure.engine.node import UNSENT, Caller, Node


@serves
async def respond_workflow_task_completed(
    node: Node, request: api.RespondWorkflowTaskCompletedRequest, caller: Caller
) -> api.RespondWorkflowTaskCompletedResponse:
    namespace, token = await open_token(node, request.namespace, request.task_token)
    if request.intermediate_page or request.page_number:
        fields.refuse_unbuilt(request, "intermediate_page", "page_number")
    build_id = request.worker_version_stamp.build_id or request.binary_checksum
    holder = node.holder(request.identity, request.deployment_options, build_id)
    if node.matching.has_stopped(namespace, request.worker_instance_key):
        request.ClearField("sticky_attributes")
        request.return_new_workflow_task = request.force_create_new_workflow_task
    rule = partial(completions.complete, token=token, request=request, holder=holder)
    try:
        outcome = await node.writer.run(namespace, token.workflow_id, rule)
        if isinstance(outcome, InvalidArgument):
            raise outcome
        reply, grants = outcome
        for grant in grants:
            if grant.missing:
                await histories.complete_grant(node.database, grant)
    except UNSENT:
        node.release(namespace, token.workflow_id, holder)
        raise
    return reply


@serves
async def respond_workflow_task_failed(
    node: Node, request: api.RespondWorkflowTaskFailedRequest, caller: Caller
) -> api.RespondWorkflowTaskFailedResponse:
    namespace, token = await open_token(node, request.namespace, request.task_token)
    rule = partial(completions.fail, token=token, request=request)
    await node.writer.run(namespace, token.workflow_id, rule)
    return api.RespondWorkflowTaskFailedResponse()


@serves
async def reset_sticky_task_queue(
    node: Node, request: api.ResetStickyTaskQueueRequest, caller: Caller
) -> api.ResetStickyTaskQueueResponse:
    def reset(workflow: Workflow) -> None:
        if not workflow.find_run(request.execution.run_id).closed_at:
            workflow_tasks.unstick(workflow)

    namespace = await node.namespaces.named(request.namespace)
    await node.writer.run(namespace, workflow_id_of(request.execution), reset)
    return api.ResetStickyTaskQueueResponse()
