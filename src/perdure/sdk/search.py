"""Finding runs by filter, and registering the attributes to find them by."""

from collections.abc import AsyncIterator, Iterable, Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, cast

from temporalio.api.enums.v1 import IndexedValueType
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as rpc

from perdure.core import attributes
from perdure.sdk import options
from perdure.sdk.attributes import AttributeValue, read_attributes
from perdure.sdk.connection import Connection
from perdure.sdk.descriptions import Status, status_of
from perdure.sdk.errors import DefinitionError

AttributeType = Literal["keyword", "keyword_list", "text", "int", "double", "bool", "datetime"]

PAGE_RUNS = 200
_TYPES = {
    name.removeprefix("INDEXED_VALUE_TYPE_").lower(): number
    for name, number in IndexedValueType.items()
    if number
}


@dataclass(frozen=True)
class Summary:
    """A run in a list. `client.handle(run.id, run_id=run.run_id)` acts on it."""

    id: str
    run_id: str
    name: str
    queue: str
    status: Status
    started_at: datetime
    closed_at: datetime | None
    attributes: Mapping[str, AttributeValue]


async def pages(
    connection: Connection, query: str, limit: int | None
) -> AsyncIterator[list[Summary]]:
    left = None if limit is None else options.count("limit", limit, least=0)
    token = b""
    while left != 0:
        request = rpc.ListWorkflowExecutionsRequest(
            namespace=connection.namespace,
            query=query,
            page_size=min(left or PAGE_RUNS, PAGE_RUNS),
            next_page_token=token,
        )
        page = await connection.call(request, rpc.ListWorkflowExecutionsResponse)
        yield [_summary(info) for info in page.executions]
        if not (token := page.next_page_token):
            return
        left = left and left - len(page.executions)


async def count(connection: Connection, query: str) -> int:
    reply = await _count(connection, query)
    if reply.groups:
        raise DefinitionError("count returns one number; use count_by in place of GROUP BY")
    return reply.count


async def count_by(
    connection: Connection, name: str, query: str
) -> dict[AttributeValue | None, int]:
    if "`" in options.text("an attribute's name", name):
        raise DefinitionError(f"no attribute has a backquote in its name, as {name!r} does")
    reply = await _count(connection, f"{query} GROUP BY `{name}`")
    counts = ((group.group_values[0], group.count) for group in reply.groups)
    return {attributes.decode(value, attributes.type_of(value)): runs for value, runs in counts}


async def _count(connection: Connection, query: str) -> rpc.CountWorkflowExecutionsResponse:
    request = rpc.CountWorkflowExecutionsRequest(namespace=connection.namespace, query=query)
    return await connection.call(request, rpc.CountWorkflowExecutionsResponse)


async def registered(connection: Connection) -> dict[str, AttributeType]:
    request = operator.ListSearchAttributesRequest(namespace=connection.namespace)
    reply = await connection.call(request, operator.ListSearchAttributesResponse)
    kinds = {number: cast(AttributeType, kind) for kind, number in _TYPES.items()}
    return {name: kinds[number] for name, number in sorted(reply.custom_attributes.items())}


async def remove(connection: Connection, names: Iterable[str]) -> None:
    request = operator.RemoveSearchAttributesRequest(
        namespace=connection.namespace,
        search_attributes=[options.text("an attribute's name", name) for name in names],
    )
    await connection.call(request, operator.RemoveSearchAttributesResponse)


async def register(connection: Connection, types: Mapping[str, AttributeType]) -> None:
    numbers = {
        options.text("an attribute's name", name): options.choice(f"{name}'s type", kind, _TYPES)
        for name, kind in types.items()
    }
    request = operator.AddSearchAttributesRequest(
        namespace=connection.namespace, search_attributes=numbers
    )
    await connection.call(request, operator.AddSearchAttributesResponse)


def _summary(info: WorkflowExecutionInfo) -> Summary:
    return Summary(
        id=info.execution.workflow_id,
        run_id=info.execution.run_id,
        name=info.type.name,
        queue=info.task_queue,
        status=status_of(info.status),
        started_at=info.start_time.ToDatetime(UTC),
        closed_at=info.close_time.ToDatetime(UTC) if info.HasField("close_time") else None,
        attributes=read_attributes(info.search_attributes),
    )
