"""What workers do: poll for tasks, answer workflow tasks, and say that they are stopping."""

from functools import partial

from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core import completions, fields, workflow_tasks
from perdure.core.leases import TaskReply
from perdure.core.records import Queue, QueueKind
from perdure.core.workflow import Workflow
from perdure.engine import histories
from perdure.engine.calls.registry import open_token, serves, workflow_id_of
from perdure.engine.matching import Poller
from perdure.engine.node import Caller, Node

Poll = (
    api.PollWorkflowTaskQueueRequest
    | api.PollActivityTaskQueueRequest
    | api.PollNexusTaskQueueRequest
)


@serves
async def poll_workflow_task_queue(
    node: Node, request: api.PollWorkflowTaskQueueRequest, caller: Caller
) -> TaskReply:
    sticky = request.task_queue.kind == enums.TASK_QUEUE_KIND_STICKY
    task = await _poll(node, request, caller, QueueKind.STICKY if sticky else QueueKind.WORKFLOW)
    return task or api.PollWorkflowTaskQueueResponse()


@serves
async def poll_activity_task_queue(
    node: Node, request: api.PollActivityTaskQueueRequest, caller: Caller
) -> TaskReply:
    if request.task_queue_metadata.HasField("max_tasks_per_second"):
        raise Unimplemented("Perdure does not support task_queue_metadata.max_tasks_per_second")
    task = await _poll(node, request, caller, QueueKind.ACTIVITY)
    return task or api.PollActivityTaskQueueResponse()


@serves
async def poll_nexus_task_queue(
    node: Node, request: api.PollNexusTaskQueueRequest, caller: Caller
) -> api.PollNexusTaskQueueResponse:
    """No endpoint can exist, so no task comes. Refusing would stop the worker's other work too."""
    await _poll(node, request, caller, QueueKind.NEXUS)
    return api.PollNexusTaskQueueResponse()


async def _poll(node: Node, request: Poll, caller: Caller, kind: QueueKind) -> TaskReply | None:
    namespace = await node.namespaces.named(request.namespace)
    queue = Queue(namespace.id, kind, fields.check_id("task_queue", request.task_queue.name))
    if (
        request.deployment_options.worker_versioning_mode == enums.WORKER_VERSIONING_MODE_VERSIONED
        or request.worker_version_capabilities.use_versioning
    ):
        raise Unimplemented("Perdure does not support worker versioning")
    holder = node.holder(request.identity)
    poller = Poller(namespace, queue, holder, request.worker_instance_key, caller.in_process)
    try:
        grant = await node.matching.poll(poller, caller.patience_s)
        if grant is None:
            return None
        if grant.missing:
            await histories.complete_grant(node.database, grant)
    except BaseException:
        if poller.workflow_id:
            node.release(namespace, poller.workflow_id, holder)
        raise
    return grant.task


@serves
async def respond_workflow_task_completed(
    node: Node, request: api.RespondWorkflowTaskCompletedRequest, caller: Caller
) -> api.RespondWorkflowTaskCompletedResponse:
    namespace, token = await open_token(node, request.namespace, request.task_token)
    if request.intermediate_page or request.page_number:
        fields.refuse_unbuilt(request, "intermediate_page", "page_number")
    holder = node.holder(request.identity)
    rule = partial(completions.complete, token=token, request=request, holder=holder)
    with node.releasing(namespace, token.workflow_id, holder):
        outcome = await node.writer.run(namespace, token.workflow_id, rule)
        if isinstance(outcome, InvalidArgument):
            raise outcome
        reply, grants = outcome
        for grant in grants:
            if grant.missing:
                await histories.complete_grant(node.database, grant)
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


@serves
async def shutdown_worker(
    node: Node, request: api.ShutdownWorkerRequest, caller: Caller
) -> api.ShutdownWorkerResponse:
    namespace = await node.namespaces.named(request.namespace)
    sticky_queue = fields.check_id("sticky_task_queue", request.sticky_task_queue, required=False)
    worker = fields.check_length("worker_instance_key", request.worker_instance_key)
    await node.matching.stop_worker(namespace, worker, sticky_queue)
    return api.ShutdownWorkerResponse()
