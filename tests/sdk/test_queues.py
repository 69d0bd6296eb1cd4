"""Deployments, queues and priorities, through the embedded Client."""

import asyncio

import pytest

import perdure
from tests.harness import eventually
from tests.sdk.conftest import reaches

one_cache = pytest.mark.parametrize("app", [1000], ids=["cached"], indirect=True)


def release(build_id):
    @perdure.workflow(name="order")
    async def order(waits: bool) -> str:
        if waits:
            await perdure.wait_for_signal("go", str)
            if perdure.workflow_info().should_upgrade and build_id == "upgrading":
                perdure.continue_as_new(order, False, upgrade=True)
        return build_id

    return order


async def deploy(app, build_id, **options):
    """The deployment has the name of the queue."""
    await app.work(release(build_id), deployment=app.queue, build_id=build_id, **options)
    await app.client.deployments.set_current(app.queue, build_id, force=True)


async def begin(app):
    run = await app.start("order", True)
    await reaches(run, "workflow_task_completed")
    return run


async def finish(run):
    await run.signal("go", "")
    return await run.result()


@one_cache
async def test_runs_stay_on_their_build_unless_moved(app):
    await deploy(app, "1")
    stays, moves = await begin(app), await begin(app)
    await deploy(app, "2")

    async def has_joined():
        pollers = (await app.client.queues.describe(app.queue)).workflows.pollers
        return {poller.build_id for poller in pollers} == {"1", "2"}

    await eventually(has_joined)
    await app.client.deployments.pin(app.queue, "2", workflow_id=moves.id)

    assert (await finish(stays), await finish(moves)) == ("1", "2")
    await app.client.deployments.set_ramping(app.queue, "1", 100)
    assert await app.run("order", False) == "1"
    described = await app.client.deployments.describe(app.queue)
    assert (described.current, described.ramping, described.ramp_percent) == ("2", "1", 100)
    assert [(b.id, b.status) for b in described.builds] == [("2", "current"), ("1", "ramping")]


@pytest.mark.parametrize(("first", "versioning"), [("1", "auto_upgrade"), ("upgrading", "pinned")])
async def test_run_upgrades_by_itself_or_by_continuing_as_new(local, first, versioning):
    await deploy(local, first, versioning=versioning)
    run = await begin(local)
    await deploy(local, "2")
    await local.run("order", False)

    assert await finish(run) == "2"


@pytest.mark.parametrize(
    "options",
    [
        {"deployment": "shop"},
        {"deployment": "shop.eu", "build_id": "1"},
        {"versioning": "pinned"},
        {"deployment": "shop", "build_id": "1", "versioning": "latest"},
    ],
)
async def test_half_versioned_worker_is_refused(local, options):
    with pytest.raises(perdure.DefinitionError):
        await local.work(release("1"), **options)


@one_cache
async def test_paused_queue_fills_up_and_then_runs_by_priority_and_key(app):
    done = []

    @perdure.activity
    async def note(name: str) -> None:
        done.append(name)

    @perdure.workflow
    async def notes() -> None:
        await asyncio.gather(
            *(note("inherited") for _ in range(3)),
            note.options(fairness_key="other")("other"),
            note.options(priority=1)("urgent"),
        )

    await app.client.queues.limit_rate(app.queue, 0)
    await app.client.queues.set_weights(app.queue, {"other": 2})
    await app.work(notes, note, max_activities=1)
    run = await app.start(notes, priority=4, fairness_key="own")
    await reaches(run, "activity_task_scheduled")

    described = await app.client.queues.describe(app.queue)
    assert (described.activities.waiting, described.rate_limit) == (5, 0)
    await app.client.queues.limit_rate(app.queue, None)
    await run.result()
    assert done == ["urgent", "other", "inherited", "inherited", "inherited"]


@one_cache
async def test_worker_is_listed_while_it_runs(app):
    worker = await app.work(release("7"), build_id="7")
    mine = f"TaskQueue = '{app.queue}'"

    [listed] = await eventually(lambda: app.client.queues.workers(mine))

    assert (listed.queue, listed.build_id, listed.deployment) == (app.queue, "7", None)
    await worker.stop()
    assert await app.client.queues.workers(mine) == []


async def test_deployment_is_listed_until_it_and_its_builds_are_deleted(local):
    deployments = local.client.deployments
    worker = await local.work(release("1"), deployment="shop", build_id="1")
    assert await eventually(deployments.names) == ["shop"]
    with pytest.raises(perdure.FailedPrecondition, match="active pollers"):
        await deployments.delete_build("shop", "1")

    await worker.stop()
    await deployments.delete_build("shop", "1")
    await deployments.delete("shop")
    assert await deployments.names() == []


def test_blocking_client_has_the_same_calls():
    with perdure.connect_blocking(":memory:") as client:
        client.deployments.set_current("shop", "1", force=True)
        client.queues.limit_rate("orders", 5)

        assert client.deployments.describe("shop").current == "1"
        assert client.queues.describe("orders").rate_limit == 5
        with pytest.raises(perdure.DefinitionError, match="priority"):
            client.start("order", queue="orders", priority=6)
