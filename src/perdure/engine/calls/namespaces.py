"""Registering, changing, listing and deleting namespaces."""

from functools import partial

from msgspec.structs import replace
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import FailedPrecondition, InvalidArgument
from perdure.core import fields, namespaces
from perdure.engine.calls import cluster
from perdure.engine.calls.registry import serves
from perdure.engine.namespaces import DEFAULT
from perdure.engine.node import Caller, Node

PAGE = 100


@serves
async def register_namespace(
    node: Node, request: api.RegisterNamespaceRequest, caller: Caller
) -> api.RegisterNamespaceResponse:
    await node.namespaces.register(namespaces.draft(request, node.ids.uuid(node.clock.now())))
    return api.RegisterNamespaceResponse()


@serves
async def update_namespace(
    node: Node, request: api.UpdateNamespaceRequest, caller: Caller
) -> api.UpdateNamespaceResponse:
    namespace = await node.namespaces.look_up(request.namespace)
    namespace = await node.namespaces.change(namespace, partial(namespaces.update, request=request))
    reply = api.UpdateNamespaceResponse()
    described = cluster.describe(namespace)
    fields.copy_fields(described, reply, "namespace_info", "config", "replication_config")
    return reply


@serves
async def list_namespaces(
    node: Node, request: api.ListNamespacesRequest, caller: Caller
) -> api.ListNamespacesResponse:
    token = request.next_page_token or b"0"
    if not token.isdigit() or len(token) > 18:
        raise InvalidArgument("next_page_token is not one that this server issued")
    rest = [
        namespace
        for namespace in await node.namespaces.refresh()
        if namespace.id > int(token)
        and (request.namespace_filter.include_deleted or not namespace.deleted_at)
        and (not caller.credential or caller.credential.covers(namespace.name))
    ]
    page = rest[: max(0, request.page_size) or PAGE]
    return api.ListNamespacesResponse(
        namespaces=map(cluster.describe, page),
        next_page_token=b"%d" % page[-1].id if len(page) < len(rest) else b"",
    )


@serves
async def delete_namespace(
    node: Node, request: operator.DeleteNamespaceRequest, caller: Caller
) -> operator.DeleteNamespaceResponse:
    """Close the namespace to callers. `Retention` then removes what it holds."""
    if request.namespace and request.namespace_id:
        raise InvalidArgument("give the namespace's name or its ID, not both")
    if fields.check_span("namespace_delete_delay", request.namespace_delete_delay):
        fields.refuse_unbuilt(request, "namespace_delete_delay")
    namespace = await node.namespaces.look_up(request.namespace, request.namespace_id)
    if namespace.name == DEFAULT:
        raise FailedPrecondition(f"the namespace {DEFAULT!r} cannot be deleted")
    now = node.clock.now()
    await node.namespaces.change(namespace, lambda found: replace(found, deleted_at=now))
    return operator.DeleteNamespaceResponse(deleted_namespace=namespace.name)
