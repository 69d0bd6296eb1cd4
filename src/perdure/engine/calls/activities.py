"""Reports on activities. Each comes in two forms: with a task token, or with the activity's ID."""

from collections.abc import Callable
from functools import cache
from typing import cast

from google.protobuf.message import Message
from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import InvalidArgument
from perdure.core import activities, fields
from perdure.core.records import Activity
from perdure.core.tokens import Token
from perdure.core.workflow import Workflow
from perdure.engine.calls.registry import open_token, serves
from perdure.engine.node import Caller, Node

Heartbeat = api.RecordActivityTaskHeartbeatRequest | api.RecordActivityTaskHeartbeatByIdRequest
Completed = api.RespondActivityTaskCompletedRequest | api.RespondActivityTaskCompletedByIdRequest
Failed = api.RespondActivityTaskFailedRequest | api.RespondActivityTaskFailedByIdRequest
Canceled = api.RespondActivityTaskCanceledRequest | api.RespondActivityTaskCanceledByIdRequest
ById = (
    api.RecordActivityTaskHeartbeatByIdRequest
    | api.RespondActivityTaskCompletedByIdRequest
    | api.RespondActivityTaskFailedByIdRequest
    | api.RespondActivityTaskCanceledByIdRequest
)


@serves
async def record_heartbeat(node: Node, request: Heartbeat, caller: Caller) -> Message:
    notices = await _report(
        node, request, lambda w, a: activities.heartbeat(w, a, request.details, request.identity)
    )
    return _reply_to(request, **notices._asdict())


@serves
async def respond_completed(node: Node, request: Completed, caller: Caller) -> Message:
    await _report(
        node,
        request,
        lambda w, a: activities.complete(w, a, request.result, request.identity),
        find=activities.find,
    )
    return _reply_to(request)


@serves
async def respond_failed(node: Node, request: Failed, caller: Caller) -> Message:
    if not request.HasField("failure"):
        raise InvalidArgument("failure is not set")
    last = request.last_heartbeat_details if request.HasField("last_heartbeat_details") else None
    await _report(
        node, request, lambda w, a: activities.fail(w, a, request.failure, request.identity, last)
    )
    return _reply_to(request)


@serves
async def respond_canceled(node: Node, request: Canceled, caller: Caller) -> Message:
    await _report(
        node, request, lambda w, a: activities.cancel(w, a, request.details, request.identity)
    )
    return _reply_to(request)


async def _report[T](
    node: Node,
    request: Heartbeat | Completed | Failed | Canceled,
    apply: Callable[[Workflow, Activity], T],
    find: Callable[[Workflow, Token | activities.ById], Activity] = activities.find_started,
) -> T:
    fields.check_length("identity", request.identity)
    reference: Token | activities.ById
    if isinstance(request, ById):
        namespace = await node.namespaces.named(request.namespace)
        workflow_id = fields.check_id("workflow_id", request.workflow_id)
        reference = activities.ById(
            fields.check_run_id(request.run_id),
            fields.check_name("activity_id", request.activity_id),
        )
    else:
        namespace, reference = await open_token(node, request.namespace, request.task_token)
        workflow_id = reference.workflow_id
    return await node.writer.run(namespace, workflow_id, lambda w: apply(w, find(w, reference)))


def _reply_to(request: Message, **values: bool) -> Message:
    return _reply_type(type(request).__name__)(**values)


@cache
def _reply_type(request_name: str) -> Callable[..., Message]:
    return cast(type, getattr(api, request_name.replace("Request", "Response")))
