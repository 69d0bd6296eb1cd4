"""What the server is and can do, and its namespaces."""

from importlib.metadata import version

from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.errors import InvalidArgument, NotFound, Unimplemented
from perdure.core import fields, limits
from perdure.core.records import Namespace
from perdure.core.time import put
from perdure.engine.calls.registry import serves
from perdure.engine.node import Caller, Node

# The release of Temporal whose behaviour Perdure follows. Its tools compare against this.
PROTOCOL_VERSION = "1.31.0"
CLUSTER_NAME = "active"


@serves
async def get_system_info(
    node: Node, request: api.GetSystemInfoRequest, caller: Caller
) -> api.GetSystemInfoResponse:
    return api.GetSystemInfoResponse(
        server_version=f"{PROTOCOL_VERSION}+perdure.{version('perdure')}",
        capabilities=api.GetSystemInfoResponse.Capabilities(
            signal_and_query_header=True,
            internal_error_differentiation=True,
            activity_failure_include_heartbeat=True,
            encoded_failure_attributes=True,
            upsert_memo=True,
            eager_workflow_start=True,
            sdk_metadata=True,
        ),
    )


@serves
async def register_namespace(
    node: Node, request: api.RegisterNamespaceRequest, caller: Caller
) -> api.RegisterNamespaceResponse:
    name = fields.check_id("namespace", request.namespace)
    fields.refuse_unbuilt(
        request, "is_global_namespace", "history_archival_uri", "visibility_archival_uri"
    )
    if enums.ARCHIVAL_STATE_ENABLED in (
        request.history_archival_state,
        request.visibility_archival_state,
    ):
        raise Unimplemented("Perdure does not support a namespace's archival state")
    retention = request.workflow_execution_retention_period
    namespace = Namespace(
        0,
        name,
        node.ids.uuid(node.clock.now()),
        request.description,
        request.owner_email,
        dict(request.data),
        fields.check_span("workflow_execution_retention_period", retention),
    )
    await node.namespaces.register(namespace)
    return api.RegisterNamespaceResponse()


@serves
async def describe_namespace(
    node: Node, request: api.DescribeNamespaceRequest, caller: Caller
) -> api.DescribeNamespaceResponse:
    if not (request.namespace or request.id):
        raise InvalidArgument("namespace is not set")
    for namespace in await node.namespaces.refresh():
        if namespace.name == request.namespace or namespace.uuid == request.id:
            return _describe(namespace)
    name = request.namespace or request.id
    raise NotFound(f"Namespace {name} is not found.", NamespaceNotFoundFailure(namespace=name))


@serves
async def list_namespaces(
    node: Node, request: api.ListNamespacesRequest, caller: Caller
) -> api.ListNamespacesResponse:
    return api.ListNamespacesResponse(namespaces=map(_describe, await node.namespaces.refresh()))


def _describe(namespace: Namespace) -> api.DescribeNamespaceResponse:
    reply = api.DescribeNamespaceResponse()
    info = reply.namespace_info
    info.name = namespace.name
    info.id = namespace.uuid
    info.state = enums.NAMESPACE_STATE_REGISTERED
    info.description = namespace.description
    info.owner_email = namespace.owner_email
    info.data.update(namespace.data)
    info.capabilities.eager_workflow_start = True
    info.capabilities.sync_update = True
    info.capabilities.async_update = True
    info.capabilities.worker_poll_complete_on_shutdown = True
    info.limits.blob_size_limit_error = limits.PAYLOAD_BYTES
    info.limits.memo_size_limit_error = limits.PAYLOAD_BYTES
    put(reply.config.workflow_execution_retention_ttl, namespace.retention)
    reply.config.history_archival_state = enums.ARCHIVAL_STATE_DISABLED
    reply.config.visibility_archival_state = enums.ARCHIVAL_STATE_DISABLED
    reply.replication_config.active_cluster_name = CLUSTER_NAME
    reply.replication_config.clusters.add(cluster_name=CLUSTER_NAME)
    return reply
