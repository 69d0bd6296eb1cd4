"""`client.namespaces`: the namespaces of the client's database or server."""

import builtins
from dataclasses import dataclass
from datetime import timedelta
from typing import TypedDict, Unpack

from temporalio.api.workflowservice import v1 as rpc

from perdure.sdk.connection import Connection
from perdure.sdk.options import duration, refuse_unknown, text


class NamespaceOptions(TypedDict, total=False):
    retention: timedelta | None
    """How long closed runs are kept. For ever by default, and if `None`."""
    description: str


@dataclass(frozen=True)
class NamespaceDescription:
    name: str
    description: str
    retention: timedelta | None


class Namespaces:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def register(self, name: str, **options: Unpack[NamespaceOptions]) -> None:
        """Raises `AlreadyExists` if the name is taken."""
        refuse_unknown(options, NamespaceOptions.__annotations__)
        request = rpc.RegisterNamespaceRequest(
            namespace=text("name", name), description=options.get("description", "")
        )
        request.workflow_execution_retention_period.FromTimedelta(_retention(options))
        await self._connection.call(request, rpc.RegisterNamespaceResponse)

    async def update(self, name: str, **options: Unpack[NamespaceOptions]) -> None:
        """Change the given options. A shorter retention applies to runs that have closed, too."""
        refuse_unknown(options, NamespaceOptions.__annotations__)
        request = rpc.UpdateNamespaceRequest(namespace=text("name", name))
        request.update_info.description = options.get("description", "")
        if "retention" in options:
            request.config.workflow_execution_retention_ttl.FromTimedelta(_retention(options))
        await self._connection.call(request, rpc.UpdateNamespaceResponse)

    async def list(self) -> builtins.list[NamespaceDescription]:
        pages = self._connection.pages(rpc.ListNamespacesRequest(), rpc.ListNamespacesResponse)
        return [_describe(each) async for page in pages for each in page.namespaces]


def _describe(found: rpc.DescribeNamespaceResponse) -> NamespaceDescription:
    info, kept = found.namespace_info, found.config.workflow_execution_retention_ttl
    return NamespaceDescription(info.name, info.description, kept.ToTimedelta() or None)


def _retention(options: NamespaceOptions) -> timedelta:
    retention = options.get("retention")
    return timedelta(0) if retention is None else duration("retention", retention)
