"""The namespaces that a caller may see."""

from perdure.core.time import DAY
from perdure.operator.operations import Desk, operation
from perdure.operator.reports import Report


class NamespaceReport(Report, frozen=True):
    name: str
    description: str
    retention_days: float | None
    status: str = "active"


class NamespaceList(Report, frozen=True):
    namespaces: list[NamespaceReport]


@operation("GET /api/namespaces", node_wide=True)
async def list_namespaces(desk: Desk) -> NamespaceList:
    """List the namespaces that the token is for."""
    credential = desk.caller.credential
    return NamespaceList(
        [
            NamespaceReport(each.name, each.description, each.retention / DAY or None)
            for each in await desk.node.namespaces.refresh()
            if not each.deleted_at and (credential is None or credential.covers(each.name))
        ]
    )
