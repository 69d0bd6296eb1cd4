"""The namespaces that a caller may see, and making, changing and deleting them."""

from typing import Annotated

from msgspec import Meta
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import PermissionDenied
from perdure.core import fields
from perdure.core.records import Namespace
from perdure.core.time import DAY, put
from perdure.operator.desk import Desk
from perdure.operator.reports.namespaces import NamespaceList, NamespaceReport

Days = Annotated[float, Meta(ge=0, le=36_500, description="Zero keeps closed runs for ever.")]


async def list_namespaces(desk: Desk) -> NamespaceList:
    """List the namespaces that the token is for."""
    found = await desk.node.namespaces.refresh()
    return NamespaceList(
        [_report(each) for each in found if not each.deleted_at and desk.may_see(each.name)]
    )


async def describe_namespace(desk: Desk, name: str) -> NamespaceReport:
    """Describe a namespace that the token is for."""
    return _report(await desk.node.namespaces.look_up(_permitted(desk, name)))


# The protocol's calls keep the audit trail of these three.


async def create_namespace(
    desk: Desk, name: str, description: str | None = None, retention_days: Days = 0
) -> NamespaceReport:
    """Make a namespace."""
    request = rpc.RegisterNamespaceRequest(namespace=_permitted(desk, name))
    request.description = description or ""
    put(request.workflow_execution_retention_period, round(retention_days * DAY))
    await desk.call(request, rpc.RegisterNamespaceResponse)
    return await describe_namespace(desk, name)


async def update_namespace(
    desk: Desk, name: str, description: str | None = None, retention_days: Days | None = None
) -> NamespaceReport:
    """Change a namespace. What is left out stays as it is."""
    request = rpc.UpdateNamespaceRequest(namespace=_permitted(desk, name))
    request.update_info.description = description or ""
    if retention_days is not None:
        put(request.config.workflow_execution_retention_ttl, round(retention_days * DAY))
    await desk.call(request, rpc.UpdateNamespaceResponse)
    return await describe_namespace(desk, name)


async def delete_namespace(desk: Desk, name: str) -> NamespaceReport:
    """Delete a namespace, and in time all that it holds."""
    namespace = await desk.node.namespaces.look_up(_permitted(desk, name))
    request = operator.DeleteNamespaceRequest(namespace=name)
    await desk.call(request, operator.DeleteNamespaceResponse)
    return _report(namespace, "deleted")


def _permitted(desk: Desk, name: str) -> str:
    if not desk.may_see(name):
        raise PermissionDenied("the token is not for this namespace")
    return fields.check_id("name", name)


def _report(namespace: Namespace, status: str = "active") -> NamespaceReport:
    days = namespace.retention / DAY or None
    return NamespaceReport(namespace.name, namespace.description, days, status)
