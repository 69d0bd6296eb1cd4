"""Changing a deployment, and the guards against doing so by mistake."""

import pytest
from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus

from perdure.api.errors import AlreadyExists, FailedPrecondition, InvalidArgument, NotFound
from perdure.core import deployments
from tests.queues.fleet import DEPLOYMENT, Build, two_builds
from tests.workflows import commands
from tests.workflows.wire import encode


async def describe(wire):
    return await wire.call("DescribeWorkerDeployment", deployment_name=DEPLOYMENT)


async def statuses(wire):
    return {
        summary.deployment_version.build_id: WorkerDeploymentVersionStatus.Name(
            summary.status
        ).rpartition("_")[2]
        for summary in (await describe(wire)).worker_deployment_info.version_summaries
    }


async def test_version_ramps_becomes_current_drains_and_is_deleted(wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    await old.step()
    assert await statuses(wire) == {"1": "CURRENT", "2": "INACTIVE"}
    await new.ramp(10)
    assert await statuses(wire) == {"1": "CURRENT", "2": "RAMPING"}
    with pytest.raises(FailedPrecondition, match="current or ramping"):
        await new.delete()

    assert (await new.make_current()).previous_deployment_version.build_id == "1"
    assert not (await describe(wire)).worker_deployment_info.routing_config.ramping_version
    wire.node.clock.advance(deployments.DRAINAGE_GRACE)
    assert await statuses(wire) == {"1": "DRAINING", "2": "CURRENT"}
    with pytest.raises(FailedPrecondition, match="draining"):
        await old.delete()
    await run.terminate()
    assert await statuses(wire) == {"1": "DRAINED", "2": "CURRENT"}
    await old.join()
    with pytest.raises(FailedPrecondition, match="pollers"):
        await old.delete()

    await old.stop()
    await old.delete()
    with pytest.raises(FailedPrecondition, match="has versions"):
        await wire.call("DeleteWorkerDeployment", deployment_name=DEPLOYMENT)
    await Build(wire).make_current()
    await new.stop()
    await new.delete(skip_drainage=True)
    await wire.call("DeleteWorkerDeployment", deployment_name=DEPLOYMENT)
    with pytest.raises(NotFound):
        await describe(wire)


async def test_version_drains_while_a_task_that_may_pin_to_it_is_out(wire):
    old, new = await two_builds(wire)
    await wire.start()
    await old.take()

    await new.make_current()

    assert (await statuses(wire))["1"] == "DRAINING"


async def test_stale_token_is_refused_but_a_retry_is_not(wire):
    old, new = await two_builds(wire)
    token = (await describe(wire)).conflict_token

    first = await new.make_current(conflict_token=token)
    again = await new.make_current(conflict_token=token)

    assert first.conflict_token == again.conflict_token != token
    with pytest.raises(FailedPrecondition, match="conflict token"):
        await old.make_current(conflict_token=token)
    assert (await statuses(wire))["2"] == "CURRENT"


async def test_version_needs_pollers_on_every_busy_queue(wire):
    old = await Build(wire, "1").join()
    await old.make_current()
    new = Build(wire, "2")
    with pytest.raises(NotFound, match="'2'"):
        await new.make_current()
    await new.join("workflow")
    await wire.start()
    await old.step(commands.activity(wire))

    for change in (new.make_current(), new.ramp(5)):
        with pytest.raises(FailedPrecondition, match=wire.queue):
            await change

    await new.make_current(ignore_missing_task_queues=True)
    await Build(wire, "3").make_current(allow_no_pollers=True, ignore_missing_task_queues=True)
    await wire.start()
    await Build(wire, "3").take()


async def test_only_the_manager_changes_a_managed_deployment(wire):
    _, new = await two_builds(wire)
    await wire.call(
        "SetWorkerDeploymentManager", deployment_name=DEPLOYMENT, manager_identity="robot"
    )

    for change in (new.make_current(), new.ramp(5), new.delete()):
        with pytest.raises(FailedPrecondition, match="robot"):
            await change
    await new.make_current(identity="robot")


async def test_bad_names_and_ramps_are_refused(wire):
    old, new = await two_builds(wire)

    for percentage in (-1, 101, float("nan")):
        with pytest.raises(InvalidArgument, match="percentage"):
            await new.ramp(percentage)
    with pytest.raises(FailedPrecondition, match="already current"):
        await old.ramp(5)
    for name in ("a.b", "a:b", "__a", "", "a\0", "a" * 256):
        with pytest.raises(InvalidArgument):
            await Build(wire, "1", deployment=name).join()


async def test_metadata_is_kept_and_deployments_are_listed_in_pages(wire):
    old, _ = await two_builds(wire)
    update = {"deployment_version": old.version}
    entries = {key: encode(key).payloads[0] for key in ("commit", "author")}
    await wire.call("UpdateWorkerDeploymentVersionMetadata", **update, upsert_entries=entries)
    await wire.call("UpdateWorkerDeploymentVersionMetadata", **update, remove_entries=["author"])
    for _ in range(2):
        await wire.call("CreateWorkerDeployment", deployment_name="billing", request_id="once")
    with pytest.raises(AlreadyExists):
        await wire.call("CreateWorkerDeployment", deployment_name="billing")

    first = await wire.call("ListWorkerDeployments", page_size=1)
    second = await wire.call("ListWorkerDeployments", next_page_token=first.next_page_token)

    assert [each.name for each in first.worker_deployments] == ["billing"]
    [shop] = second.worker_deployments
    assert shop.current_version_summary.deployment_version.build_id == "1"
    assert shop.latest_version_summary.deployment_version.build_id == "2"
    metadata = (await old.describe()).worker_deployment_version_info.metadata
    assert dict(metadata.entries) == {"commit": entries["commit"]}


async def test_new_version_replaces_the_oldest_that_nothing_needs(wire, monkeypatch):
    monkeypatch.setattr(deployments, "KEPT_VERSIONS", 3)
    _, needed = await two_builds(wire)
    await wire.start(versioning_override=needed.override)
    await needed.stop()
    await (await Build(wire, "3").join()).stop()

    await Build(wire, "4").join()

    assert set(await statuses(wire)) == {"1", "2", "4"}
