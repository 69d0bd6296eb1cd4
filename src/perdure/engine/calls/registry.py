"""The table of served methods, and the first steps that most of them share."""

from collections.abc import Awaitable, Callable
from typing import Any, get_type_hints

from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution

from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core import fields, tokens
from perdure.core.records import Namespace
from perdure.core.workflow import Workflow
from perdure.engine.node import Caller, Node

type Handler = Callable[[Node, Any, Caller], Awaitable[Message]]

HANDLERS: dict[type[Message], Handler] = {}


def serves[HandlerT: Handler](handler: HandlerT) -> HandlerT:
    """Make a function the handler of the method whose request its annotation names."""
    annotation = get_type_hints(handler)["request"]
    for request_type in getattr(annotation, "__args__", (annotation,)):
        HANDLERS[request_type] = handler
    return handler


def handler_of(request_type: type[Message]) -> Handler:
    if handler := HANDLERS.get(request_type):
        return handler
    raise Unimplemented(f"Perdure does not support {request_type.__name__.removesuffix('Request')}")


def workflow_id_of(execution: WorkflowExecution) -> str:
    fields.check_run_id(execution.run_id)
    return fields.check_id("workflow_id", execution.workflow_id)


async def apply_rule[T](
    node: Node, namespace_name: str, execution: WorkflowExecution, rule: Callable[[Workflow], T]
) -> T:
    namespace = await node.namespaces.named(namespace_name)
    return await node.writer.run(namespace, workflow_id_of(execution), rule)


async def open_token(
    node: Node, namespace_name: str, data: bytes
) -> tuple[Namespace, tokens.Token]:
    token = tokens.decode(data)
    if not namespace_name:
        return await node.namespaces.by_id(token.namespace_id), token
    namespace = await node.namespaces.named(namespace_name)
    if namespace.id != token.namespace_id:
        raise InvalidArgument("Operation requested with a token from a different namespace.")
    return namespace, token
