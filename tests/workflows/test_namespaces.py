"""Namespaces share nothing."""

from datetime import timedelta

from temporalio.api.enums.v1 import NamespaceState
from temporalio.api.errordetails.v1 import NamespaceNotFoundFailure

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
