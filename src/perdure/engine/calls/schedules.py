"""What clients do with schedules: create, change, describe, list, count and delete them."""

from collections import Counter
from collections.abc import AsyncIterator, Callable
from functools import partial

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import InvalidArgument, NotFound
from perdure.core import attributes, conditions, fields, filters, limits
from perdure.core.conditions import Filter
from perdure.core.records import Namespace
from perdure.core.schedules import edits, firing, views
from perdure.core.schedules.records import Schedule
from perdure.engine import search
from perdure.engine.calls.registry import serves
from perdure.engine.node import Caller, Node
from perdure.engine.schedule_writer import Edit
from perdure.store import schedules as store
from perdure.store.schedules import Key

SCANNED_AT_ONCE = 200


@serves
async def create_schedule(
    node: Node, request: api.CreateScheduleRequest, caller: Caller
) -> api.CreateScheduleResponse:
    namespace, key = await _locate(node, request.namespace, request.schedule_id)
    definition = edits.define(
        namespace, request, await search.custom_types(node.database, namespace)
    )
    uid = node.ids.uuid(node.clock.now())
    schedule = await _write(
        node,
        key,
        caller,
        lambda found: edits.create(found, request, definition, uid, node.clock.now()),
    )
    return api.CreateScheduleResponse(conflict_token=schedule.conflict_token if schedule else b"")


@serves
async def update_schedule(
    node: Node, request: api.UpdateScheduleRequest, caller: Caller
) -> api.UpdateScheduleResponse:
    namespace, key = await _locate(node, request.namespace, request.schedule_id)
    definition = edits.define(
        namespace, request, await search.custom_types(node.database, namespace)
    )
    rule = partial(edits.update, request=request, definition=definition)
    await _change(node, key, caller, rule)
    return api.UpdateScheduleResponse()


@serves
async def patch_schedule(
    node: Node, request: api.PatchScheduleRequest, caller: Caller
) -> api.PatchScheduleResponse:
    _, key = await _locate(node, request.namespace, request.schedule_id)
    await _change(node, key, caller, partial(edits.patch, request=request))
    return api.PatchScheduleResponse()


@serves
async def delete_schedule(
    node: Node, request: api.DeleteScheduleRequest, caller: Caller
) -> api.DeleteScheduleResponse:
    _, key = await _locate(node, request.namespace, request.schedule_id)

    def delete(found: Schedule | None) -> None:
        _existing(found, key)

    await node.scheduler.writer.write(key, delete)
    return api.DeleteScheduleResponse()


@serves
async def describe_schedule(
    node: Node, request: api.DescribeScheduleRequest, caller: Caller
) -> api.DescribeScheduleResponse:
    _, key = await _locate(node, request.namespace, request.schedule_id)
    schedule = _existing(await node.scheduler.writer.read(key), key)
    return views.describe(schedule, node.clock.now())


@serves
async def list_schedule_matching_times(
    node: Node, request: api.ListScheduleMatchingTimesRequest, caller: Caller
) -> api.ListScheduleMatchingTimesResponse:
    _, key = await _locate(node, request.namespace, request.schedule_id)
    return views.matching_times(_existing(await node.scheduler.writer.read(key), key), request)


@serves
async def list_schedules(
    node: Node, request: api.ListSchedulesRequest, caller: Caller
) -> api.ListSchedulesResponse:
    namespace = await node.namespaces.named(request.namespace)
    types = await _types(node, namespace)
    wanted = filters.parse(request.query, types)
    if request.maximum_page_size < 0:
        raise InvalidArgument("the page size is negative")
    size = min(request.maximum_page_size or limits.PAGE_SCHEDULES, limits.PAGE_SCHEDULES)
    after_id = fields.id_in_token(request.next_page_token)
    reply, held_bytes = api.ListSchedulesResponse(), 0
    async for schedule in _matching(node, namespace, wanted, types, after_id):
        if len(reply.schedules) == size or held_bytes > limits.MIB:
            reply.next_page_token = reply.schedules[-1].schedule_id.encode()
            break
        reply.schedules.append(views.list_entry(schedule, node.clock.now()))
        held_bytes += reply.schedules[-1].ByteSize()
    return reply


@serves
async def count_schedules(
    node: Node, request: api.CountSchedulesRequest, caller: Caller
) -> api.CountSchedulesResponse:
    namespace = await node.namespaces.named(request.namespace)
    types = await _types(node, namespace)
    wanted = filters.parse(request.query, types, allow=["GROUP BY"])
    groups: Counter[tuple[attributes.Value | None, ...]] = Counter()
    async for schedule in _matching(node, namespace, wanted, types):
        values = views.values_of(schedule, types)
        groups[tuple(values.get(attribute.name) for attribute in wanted.group_by)] += 1
    reply = api.CountSchedulesResponse(count=groups.total())
    if wanted.group_by:
        kinds = [attribute.type for attribute in wanted.group_by]
        for group, count in groups.most_common():
            reply.groups.add(
                group_values=map(attributes.encode, kinds, group, strict=True), count=count
            )
    return reply


async def _locate(node: Node, namespace_name: str, schedule_id: str) -> tuple[Namespace, Key]:
    namespace = await node.namespaces.named(namespace_name)
    return namespace, (namespace.id, fields.check_id("schedule_id", schedule_id))


def _existing(found: Schedule | None, key: Key) -> Schedule:
    if found is None:
        raise NotFound(f"schedule not found for ID: {key[1]}")
    return found


async def _change(node: Node, key: Key, caller: Caller, rule: Callable[..., None]) -> None:
    def edit(found: Schedule | None) -> Schedule | None:
        rule(_existing(found, key), now=node.clock.now())
        return found

    await _write(node, key, caller, edit)


async def _write(node: Node, key: Key, caller: Caller, edit: Edit) -> Schedule | None:
    schedule = await node.scheduler.writer.write(key, edit)
    if schedule and firing.due_at(schedule) == firing.AT_ONCE:
        await node.scheduler.hurry(key, caller.patience_s / 2)
    return schedule


async def _types(node: Node, namespace: Namespace) -> attributes.Types:
    return {**await search.custom_types(node.database, namespace), **views.TYPES}


async def _matching(
    node: Node, namespace: Namespace, wanted: Filter, types: attributes.Types, after_id: str = ""
) -> AsyncIterator[Schedule]:
    while True:
        page = await node.database.search(store.page(namespace.id, after_id, SCANNED_AT_ONCE))
        for schedule in page:
            if conditions.matches(wanted.condition, views.values_of(schedule, types)):
                yield schedule
        if len(page) < SCANNED_AT_ONCE:
            return
        after_id = page[-1].id
