"""Listing and counting runs, and registering the attributes by which they are found."""

from typing import Any

from google.protobuf.internal.containers import RepeatedCompositeFieldContainer
from temporalio.api.operatorservice import v1 as operator
from temporalio.api.workflow.v1 import WorkflowExecutionInfo
from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import AlreadyExists, InvalidArgument, NotFound
from perdure.core import attributes, descriptions, fields, literals
from perdure.core.attributes import BUILT_IN, STATUSES, Type, Types
from perdure.core.conditions import (
    CLOSE_TIME,
    START_TIME,
    Attribute,
    Condition,
    Filter,
    Not,
    Order,
    Within,
    all_of,
    equals,
)
from perdure.core.records import Namespace
from perdure.engine import search
from perdure.engine.calls.registry import serves
from perdure.engine.namespaces import DEFAULT
from perdure.engine.node import Caller, Node
from perdure.store import attributes as registry
from perdure.store.search import counts

type Executions = RepeatedCompositeFieldContainer[WorkflowExecutionInfo]
QueriedList = api.ListWorkflowExecutionsRequest | api.ScanWorkflowExecutionsRequest
OlderList = api.ListOpenWorkflowExecutionsRequest | api.ListClosedWorkflowExecutionsRequest


@serves
async def list_workflow_executions(
    node: Node, request: api.ListWorkflowExecutionsRequest, caller: Caller
) -> api.ListWorkflowExecutionsResponse:
    reply = api.ListWorkflowExecutionsResponse()
    reply.next_page_token = await _fill_by_query(node, request, reply.executions)
    return reply


@serves
async def scan_workflow_executions(
    node: Node, request: api.ScanWorkflowExecutionsRequest, caller: Caller
) -> api.ScanWorkflowExecutionsResponse:
    reply = api.ScanWorkflowExecutionsResponse()
    reply.next_page_token = await _fill_by_query(node, request, reply.executions)
    return reply


@serves
async def list_open_workflow_executions(
    node: Node, request: api.ListOpenWorkflowExecutionsRequest, caller: Caller
) -> api.ListOpenWorkflowExecutionsResponse:
    namespace = await node.namespaces.named(request.namespace)
    wanted = Filter(all_of(Not(Within(CLOSE_TIME)), *_conditions(request, START_TIME)))
    size, reply = request.maximum_page_size, api.ListOpenWorkflowExecutionsResponse()
    reply.next_page_token = await _fill(
        node, namespace, wanted, size, request.next_page_token, reply.executions
    )
    return reply


@serves
async def list_closed_workflow_executions(
    node: Node, request: api.ListClosedWorkflowExecutionsRequest, caller: Caller
) -> api.ListClosedWorkflowExecutionsResponse:
    namespace = await node.namespaces.named(request.namespace)
    # As in Temporal, this call's start_time_filter is about the close time.
    conditions = _conditions(request, CLOSE_TIME)
    if request.HasField("status_filter"):
        names = [name for name, n in STATUSES.items() if n == request.status_filter.status]
        if names in ([], ["Running"]):
            raise InvalidArgument("status_filter must name the status of a closed workflow")
        conditions.append(equals("ExecutionStatus", names[0]))
    wanted = Filter(all_of(*conditions), (Order(CLOSE_TIME, descending=True),))
    size, reply = request.maximum_page_size, api.ListClosedWorkflowExecutionsResponse()
    reply.next_page_token = await _fill(
        node, namespace, wanted, size, request.next_page_token, reply.executions
    )
    return reply


@serves
async def count_workflow_executions(
    node: Node, request: api.CountWorkflowExecutionsRequest, caller: Caller
) -> api.CountWorkflowExecutionsResponse:
    namespace = await node.namespaces.named(request.namespace)
    # A list's own filter may be counted as it is, though its order means nothing here.
    wanted = await search.parse(node.database, namespace, request.query, "GROUP BY", "ORDER BY")
    groups = await node.database.search(counts.read(namespace.id, wanted))
    reply = api.CountWorkflowExecutionsResponse(count=sum(group.runs for group in groups))
    if wanted.group_by:
        types = [attribute.type for attribute in wanted.group_by]
        for values, runs in groups:
            reply.groups.add(
                group_values=map(attributes.encode, types, values, strict=True), count=runs
            )
    return reply


@serves
async def get_search_attributes(
    node: Node, request: api.GetSearchAttributesRequest, caller: Caller
) -> api.GetSearchAttributesResponse:
    """The request names no namespace, so the custom attributes are those of the default one."""
    custom = await search.custom_types(node.database, await node.namespaces.named(DEFAULT))
    return api.GetSearchAttributesResponse(keys=_numbered({**custom, **BUILT_IN}))


@serves
async def list_search_attributes(
    node: Node, request: operator.ListSearchAttributesRequest, caller: Caller
) -> operator.ListSearchAttributesResponse:
    namespace = await node.namespaces.named(request.namespace)
    return operator.ListSearchAttributesResponse(
        custom_attributes=_numbered(await search.custom_types(node.database, namespace)),
        system_attributes=_numbered(BUILT_IN),
    )


@serves
async def add_search_attributes(
    node: Node, request: operator.AddSearchAttributesRequest, caller: Caller
) -> operator.AddSearchAttributesResponse:
    namespace = await node.namespaces.named(request.namespace)
    if not request.search_attributes:
        raise InvalidArgument("search_attributes is empty")
    for name, number in request.search_attributes.items():
        attributes.check_new_name(name)
        if number not in map(int, Type):
            raise InvalidArgument(f"search attribute {name} has the unknown type {number}")
    asked = {name: Type(number) for name, number in request.search_attributes.items()}
    async with node.database.transaction() as run:
        held = await run(registry.add(namespace.id, asked))
        for name, kind in asked.items():
            if held.get(name, kind) is not kind:
                raise AlreadyExists(
                    f"Search attribute {name} already exists, with the type {held[name].name}."
                )
    node.attribute_types.clear()
    node.wakeups.tell_settings()
    return operator.AddSearchAttributesResponse()


@serves
async def remove_search_attributes(
    node: Node, request: operator.RemoveSearchAttributesRequest, caller: Caller
) -> operator.RemoveSearchAttributesResponse:
    namespace = await node.namespaces.named(request.namespace)
    if not request.search_attributes:
        raise InvalidArgument("search_attributes is empty")
    held = await search.custom_types(node.database, namespace)
    for name in request.search_attributes:
        if name in BUILT_IN:
            raise InvalidArgument(f"Unable to remove non-custom search attribute {name}.")
        if name not in held:
            raise NotFound(f"Search attribute {literals.excerpt(name)} doesn't exist.")
    await node.database.write(registry.remove(namespace.id, set(request.search_attributes)))
    node.attribute_types.clear()
    node.wakeups.tell_settings()
    return operator.RemoveSearchAttributesResponse()


async def _fill_by_query(node: Node, request: QueriedList, executions: Executions) -> bytes:
    namespace = await node.namespaces.named(request.namespace)
    wanted = await search.parse(node.database, namespace, request.query, "ORDER BY")
    size, token = request.page_size, request.next_page_token
    return await _fill(node, namespace, wanted, size, token, executions)


async def _fill(
    node: Node,
    namespace: Namespace,
    wanted: Filter,
    size: int,
    token: bytes,
    executions: Executions,
) -> bytes:
    runs, token = await search.page(node.database, namespace, wanted, size, token)
    for workflow_id, run in runs:
        descriptions.summarise(namespace, workflow_id, run, executions.add())
    return token


def _conditions(request: OlderList, time: Attribute) -> list[Condition]:
    period = request.start_time_filter
    earliest = literals.to_microsecond(fields.check_instant("earliest_time", period.earliest_time))
    latest = fields.check_instant("latest_time", period.latest_time)
    if latest and latest < earliest:
        raise InvalidArgument("start_time_filter's earliest_time is after its latest_time")
    asked = {
        "WorkflowId": request.execution_filter.workflow_id,
        "RunId": request.execution_filter.run_id,
        "WorkflowType": request.type_filter.name,
    }
    return [
        Within(time, earliest, latest + 1 if latest else None),
        *(equals(name, value) for name, value in asked.items() if value),
    ]


def _numbered(types: Types) -> dict[str, Any]:
    return {name: int(kind) for name, kind in types.items()}
