"""Namespaces share nothing."""

from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import NamespaceState
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure
from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest

from tests.workflows.commands import activity, complete
from tests.workflows.wire import Wire, detail, new_id, refused


async def test_registered_namespace_is_described_and_listed(wire):
    other = Wire(wire.client, wire.queue, new_id())
    retention = {"workflow_execution_retention_period": timedelta(days=3)}

    await other.call("RegisterNamespace", description="Billing", **retention)

    described = await other.call("DescribeNamespace")
    info = described.namespace_info
    assert (info.name, info.description) == (other.namespace, "Billing")
    assert info.state == NamespaceState.NAMESPACE_STATE_REGISTERED
    assert described.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=3)
    by_id = await other.call("DescribeNamespace", namespace="", id=info.id)
    assert by_id.namespace_info.name == other.namespace
    listed = await wire.call("ListNamespaces", page_size=1000)
    assert {"default", other.namespace} <= {each.namespace_info.name for each in listed.namespaces}
    with refused("ALREADY_EXISTS"):
        await other.call("RegisterNamespace", **retention)


async def test_same_id_and_queue_in_two_namespaces_are_unrelated(wire):
    other = await wire.other_namespace()
    ours = await wire.start()
    theirs = await other.start(workflow_id=ours.id)

    await other.step(activity(other, "theirs"))
    await wire.step(activity(wire, "ours"))

    assert (await wire.poll_activity()).activity_id == "ours"
    assert (await other.poll_activity()).activity_id == "theirs"
    await theirs.current.terminate()
    assert await ours.current.status() == "RUNNING"
    with refused("NOT_FOUND"):
        await other.run(ours.id, ours.run_id).events()


async def test_task_token_is_void_in_another_namespace(wire):
    other = await wire.other_namespace()
    run = await wire.begin(activity(wire))
    await run.signal()
    workflow_task, activity_task = await wire.poll(), await wire.poll_activity()

    with refused("INVALID_ARGUMENT", "namespace"):
        await other.respond(workflow_task, complete())
    with refused("INVALID_ARGUMENT", "namespace"):
        await other.complete_activity(activity_task)

    await wire.respond(workflow_task)
    await wire.complete_activity(activity_task)
    assert await run.status() == "RUNNING"


async def test_unknown_namespace_is_named(wire):
    nowhere = Wire(wire.client, wire.queue, new_id())
    run = nowhere.run("order")

    for call in [
        nowhere.start,
        nowhere.poll,
        nowhere.poll_activity,
        run.signal,
        run.describe,
        run.events,
        lambda: nowhere.call("DescribeNamespace"),
    ]:
        with refused("NOT_FOUND", nowhere.namespace) as caught:
            await call()
        assert detail(caught, NamespaceNotFoundFailure).namespace == nowhere.namespace


async def test_update_changes_only_what_it_names(wire):
    other = await wire.other_namespace()
    await other.call("UpdateNamespace", update_info={"description": "Billing", "data": {"a": "1"}})

    await other.call("UpdateNamespace", update_info={"data": {"b": "2"}})
    reply = await other.call(
        "UpdateNamespace", config={"workflow_execution_retention_ttl": timedelta(days=9)}
    )

    info = reply.namespace_info
    assert (info.description, dict(info.data)) == ("Billing", {"a": "1", "b": "2"})
    described = await other.call("DescribeNamespace")
    assert described.config.workflow_execution_retention_ttl.ToTimedelta() == timedelta(days=9)


async def test_retention_of_a_few_seconds_is_refused(wire):
    other, slip = await wire.other_namespace(), timedelta(seconds=30)

    with refused("INVALID_ARGUMENT", "retention"):
        await other.call("UpdateNamespace", config={"workflow_execution_retention_ttl": slip})
    with refused("INVALID_ARGUMENT", "retention"):
        await wire.call(
            "RegisterNamespace", namespace=new_id(), workflow_execution_retention_period=slip
        )


async def test_list_comes_in_pages(wire):
    ours = [(await wire.other_namespace()).namespace for _ in range(3)]
    listed, token = [], b""

    while token or not listed:
        page = await wire.call("ListNamespaces", page_size=2, next_page_token=token)
        assert len(page.namespaces) <= 2
        listed += [each.namespace_info.name for each in page.namespaces]
        token = page.next_page_token

    assert [listed.count(name) for name in ["default", *ours]] == [1, 1, 1, 1]


@pytest.mark.perdure_only
@pytest.mark.parametrize(
    "name", ["orders\xa0", "\torders\n", "orders\n", "or\u200bders", "", "x" * 1001]
)
async def test_name_that_nobody_could_type_again_is_refused(wire, name):
    with refused("INVALID_ARGUMENT", "name"):
        await wire.call("RegisterNamespace", namespace=name)


@pytest.mark.perdure_only
@pytest.mark.parametrize("name", ["Default", "default\n"])
async def test_near_miss_is_told_the_right_name(wire, name):
    with refused("NOT_FOUND", "Did you mean 'default'"):
        await wire.start(namespace=name)


@pytest.mark.perdure_only
async def test_deleted_namespace_takes_no_more_calls(wire):
    other = await wire.other_namespace()
    run = await other.start()
    delete = wire.client.operator_service.delete_namespace

    await delete(DeleteNamespaceRequest(namespace=other.namespace))

    for call in (other.start, run.describe, lambda: other.call("DescribeNamespace")):
        with refused("NOT_FOUND", other.namespace):
            await call()
    listed = await wire.call("ListNamespaces", page_size=1000)
    assert other.namespace not in [each.namespace_info.name for each in listed.namespaces]
    with refused("FAILED_PRECONDITION", "being deleted"):
        await other.call("RegisterNamespace")
    with refused("FAILED_PRECONDITION", "default"):
        await delete(DeleteNamespaceRequest(namespace="default"))
