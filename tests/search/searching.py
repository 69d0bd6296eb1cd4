"""The search calls of one namespace, made by hand."""

import json
from dataclasses import dataclass

from temporalio.api.operatorservice import v1 as operator

from perdure.core.attributes import Type
from tests.workflows.commands import command
from tests.workflows.wire import Wire


def fields(**values):
    """Search attributes as an SDK sends them that leaves their types to the server."""
    return {
        "indexed_fields": {
            name: {"metadata": {"encoding": b"json/plain"}, "data": json.dumps(value).encode()}
            for name, value in values.items()
        }
    }


def upsert(**values):
    return command("UpsertWorkflowSearchAttributes", search_attributes=fields(**values))


def ids(page):
    return [info.execution.workflow_id for info in page.executions]


@dataclass
class Searcher:
    wire: Wire

    async def add(self, **types):
        numbers = {
            name: Type[kind] if isinstance(kind, str) else kind for name, kind in types.items()
        }
        await self.wire.client.operator_service.add_search_attributes(
            operator.AddSearchAttributesRequest(
                namespace=self.wire.namespace, search_attributes=numbers
            )
        )

    async def remove(self, *names):
        await self.wire.client.operator_service.remove_search_attributes(
            operator.RemoveSearchAttributesRequest(
                namespace=self.wire.namespace, search_attributes=names
            )
        )

    async def registered(self):
        return await self.wire.client.operator_service.list_search_attributes(
            operator.ListSearchAttributesRequest(namespace=self.wire.namespace)
        )

    async def page(self, query="", **more):
        return await self.wire.call("ListWorkflowExecutions", query=query, **more)

    async def count(self, query=""):
        return await self.wire.call("CountWorkflowExecutions", query=query)

    async def find(self, query=""):
        """The IDs of the matching runs, having checked that a count agrees."""
        found = ids(await self.page(query))
        assert (await self.count(query)).count == len(found)
        return found
