"""What a namespace may be called, and how its settings change."""

import msgspec
from google.protobuf.duration_pb2 import Duration
from temporalio.api.namespace.v1 import NamespaceConfig
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest, UpdateNamespaceRequest

from perdure.api import enums
from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core import fields, limits
from perdure.core.records import Namespace
from perdure.core.time import SECOND, Nanos

CLUSTER_NAME = "active"


def draft(request: RegisterNamespaceRequest, uuid: str) -> Namespace:
    name = fields.check_id("namespace", request.namespace)
    if name != name.strip() or not name.isprintable():
        raise InvalidArgument(
            f"the name {name!r} has a space at one end or a character that cannot be seen"
        )
    fields.refuse_unbuilt(request, "is_global_namespace")
    _check_clusters(request.active_cluster_name, *(each.cluster_name for each in request.clusters))
    _refuse_archival(request)
    retention = _check_retention(request.workflow_execution_retention_period)
    return _check_size(
        Namespace(
            0, name, uuid, request.description, request.owner_email, dict(request.data), retention
        )
    )


def update(namespace: Namespace, request: UpdateNamespaceRequest) -> Namespace:
    """What the request leaves out stays as it is. Its data is added to the namespace's."""
    info, config, replication = request.update_info, request.config, request.replication_config
    fields.refuse_unbuilt(request, "promote_namespace", "delete_bad_binary")
    fields.refuse_unbuilt(config, "custom_search_attribute_aliases")
    fields.refuse_unbuilt(config.bad_binaries, "binaries")
    _check_clusters(
        replication.active_cluster_name, *(each.cluster_name for each in replication.clusters)
    )
    _refuse_archival(config)
    if info.state not in (enums.NAMESPACE_STATE_UNSPECIFIED, enums.NAMESPACE_STATE_REGISTERED):
        raise Unimplemented("Perdure does not support changing a namespace's state")
    retention = namespace.retention
    if config.HasField("workflow_execution_retention_ttl"):
        retention = _check_retention(config.workflow_execution_retention_ttl)
    return _check_size(
        msgspec.structs.replace(
            namespace,
            description=info.description or namespace.description,
            owner_email=info.owner_email or namespace.owner_email,
            data=namespace.data | dict(info.data),
            retention=retention,
        )
    )


def _check_retention(span: Duration) -> Nanos:
    retention = fields.check_span("the retention", span)
    if 0 < retention < limits.SHORTEST_RETENTION:
        raise InvalidArgument(
            f"a retention of {retention / SECOND:g} seconds is too short: the least is one hour,"
            " and zero keeps closed runs for ever"
        )
    return retention


def _check_clusters(*names: str) -> None:
    for name in names:
        if name not in ("", CLUSTER_NAME):
            raise InvalidArgument(f"there is no cluster {name!r}; the only one is {CLUSTER_NAME!r}")


def _refuse_archival(settings: RegisterNamespaceRequest | NamespaceConfig) -> None:
    fields.refuse_unbuilt(settings, "history_archival_uri", "visibility_archival_uri")
    states = settings.history_archival_state, settings.visibility_archival_state
    if enums.ARCHIVAL_STATE_ENABLED in states:
        raise Unimplemented("Perdure does not support a namespace's archival state")


def _check_size(namespace: Namespace) -> Namespace:
    if (size := len(msgspec.msgpack.encode(namespace))) > limits.NAMESPACE_BYTES:
        raise InvalidArgument(
            f"the namespace's description and data come to {size} bytes;"
            f" the limit is {limits.NAMESPACE_BYTES}"
        )
    return namespace
