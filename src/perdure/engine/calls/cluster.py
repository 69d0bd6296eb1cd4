"""What the server is and can do, and its namespaces."""

from temporalio.api.workflowservice import v1 as api

from perdure.api import enums
from perdure.api.release import VERSION
from perdure.core import limits
from perdure.core.namespaces import CLUSTER_NAME
from perdure.core.records import Namespace
from perdure.core.time import put
from perdure.engine.calls.registry import serves
from perdure.engine.namespaces import DEFAULT
from perdure.engine.node import Caller, Node

# The release of Temporal whose behaviour Perdure follows. Its tools compare against this.
PROTOCOL_VERSION = "1.31.0"
SERVER_VERSION = f"{PROTOCOL_VERSION}+perdure.{VERSION}"


@serves
async def get_system_info(
    node: Node, request: api.GetSystemInfoRequest, caller: Caller
) -> api.GetSystemInfoResponse:
    return api.GetSystemInfoResponse(
        server_version=SERVER_VERSION,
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
async def get_cluster_info(
    node: Node, request: api.GetClusterInfoRequest, caller: Caller
) -> api.GetClusterInfoResponse:
    store = "postgres" if node.database.name.startswith("postgresql://") else "sqlite"
    return api.GetClusterInfoResponse(
        server_version=SERVER_VERSION,
        # That namespace is made with the database, and is never deleted.
        cluster_id=(await node.namespaces.named(DEFAULT)).uuid,
        cluster_name=CLUSTER_NAME,
        history_shard_count=1,
        persistence_store=store,
        visibility_store=store,
    )


@serves
async def describe_namespace(
    node: Node, request: api.DescribeNamespaceRequest, caller: Caller
) -> api.DescribeNamespaceResponse:
    return describe(await node.namespaces.look_up(request.namespace, request.id))


def describe(namespace: Namespace) -> api.DescribeNamespaceResponse:
    reply = api.DescribeNamespaceResponse()
    info = reply.namespace_info
    info.name = namespace.name
    info.id = namespace.uuid
    deleted = namespace.deleted_at
    info.state = enums.NAMESPACE_STATE_DELETED if deleted else enums.NAMESPACE_STATE_REGISTERED
    info.description = namespace.description
    info.owner_email = namespace.owner_email
    info.data.update(namespace.data)
    info.capabilities.eager_workflow_start = True
    info.capabilities.sync_update = True
    info.capabilities.async_update = True
    info.capabilities.reported_problems_search_attribute = True
    info.capabilities.worker_heartbeats = True
    info.capabilities.worker_poll_complete_on_shutdown = True
    info.limits.blob_size_limit_error = limits.PAYLOAD_BYTES
    info.limits.memo_size_limit_error = limits.PAYLOAD_BYTES
    put(reply.config.workflow_execution_retention_ttl, namespace.retention)
    reply.config.history_archival_state = enums.ARCHIVAL_STATE_DISABLED
    reply.config.visibility_archival_state = enums.ARCHIVAL_STATE_DISABLED
    reply.replication_config.active_cluster_name = CLUSTER_NAME
    reply.replication_config.clusters.add(cluster_name=CLUSTER_NAME)
    return reply
