"""The calls about runs of the `durable-workflow` package's Client."""

import pytest
from durable_workflow import Client, errors

import perdure
from perdure.operator.routes import start_run
from tests.operator.shop import SHOP


@perdure.workflow
async def counter() -> int:
    ticks = []

    def tick() -> int:
        ticks.append(None)
        return len(ticks)

    def veto() -> None:
        raise ValueError("never")

    perdure.on_update("tick", tick)
    perdure.on_update("vetoed", tick, validator=veto)
    perdure.on_update("broken", veto)
    perdure.on_query("count", lambda: len(ticks))
    await perdure.wait_for_signal("stop", timeout=None)
    raise ValueError("stopped")


@perdure.workflow
async def errand() -> None:
    pass


@pytest.fixture
async def client(memory_site):
    worker = perdure.Worker(memory_site.client, "shop", [counter, errand, *SHOP])
    async with worker, Client(f"http://{memory_site.address}") as client:
        yield client


async def start(client, name, **options):
    return await client.start_workflow(
        workflow_type="counter", task_queue="shop", workflow_id=name, **options
    )


async def test_a_run_is_started_steered_read_and_archived(client):
    run = await start(client, "č 1", memo={"by": "Ann"})
    with pytest.raises(errors.WorkflowAlreadyStarted):
        await start(client, "č 1")
    assert (await start(client, "č 1", duplicate_policy="use-existing")).run_id == run.run_id
    assert (await run.update("tick", wait_for="completed"))["result"] == 1
    assert (await run.query("count"))["result"] == 1
    for call, refusal in (
        (run.update("vetoed"), errors.UpdateRejected),
        (run.update("broken"), errors.UpdateFailed),
        (run.query("nothing"), errors.QueryFailed),
        (client.describe_workflow("nobody"), errors.WorkflowNotFound),
    ):
        with pytest.raises(refusal):
            await call
    assert (await run.repair()).outcome == "repair_not_needed"
    await run.signal("stop")
    with pytest.raises(errors.WorkflowFailed, match="stopped"):
        await run.result(poll_interval=0.01)

    described = await run.describe()
    assert (described.status, described.memo, described.input) == ("failed", {"by": "Ann"}, [])
    detail = await run.describe_run()
    assert (detail.status_bucket, detail.run_timeout_seconds) == ("failed", 600)
    assert [(r.run_number, r.run_id) for r in (await run.list_runs()).runs] == [(1, run.run_id)]
    first = await run.get_history(page_size=2)
    second = await run.get_history(page_size=2, next_page_token=first["next_page_token"])
    assert [event["event_id"] for event in first["events"] + second["events"]] == [1, 2, 3, 4]
    assert (await run.export_history())["run_id"] == run.run_id
    [listed] = (await client.list_workflows(status="failed", workflow_type="counter")).executions
    assert listed.workflow_id == "č 1"
    assert (await run.archive(reason="seen")).outcome == "archived"
    assert (await client.list_workflows()).executions == []


async def test_a_run_that_returns_nothing_has_its_result(client):
    run = await client.start_workflow(workflow_type="errand", task_queue="shop", workflow_id="a")
    assert await run.result(poll_interval=0.01) is None


async def test_search_attributes(client):
    await client.create_search_attribute("Customer", "keyword")
    found = await client.list_search_attributes()
    assert found.custom_attributes == {"Customer": "keyword"}
    assert found.system_attributes["StartTime"] == "datetime"
    await start(client, "a", search_attributes={"Customer": "Ann"})
    assert len((await client.list_workflows(query="Customer = 'Ann'")).executions) == 1
    await client.delete_search_attribute("Customer")
    assert (await client.list_search_attributes()).custom_attributes == {}


async def test_schedules(client, memory_site):
    await memory_site.client.schedules.create(errand, id="s", queue="shop", cron="0 0 1 1 *")
    await client.pause_schedule("s")
    assert [each.status for each in (await client.list_schedules()).schedules] == ["paused"]
    await client.resume_schedule("s")
    assert (await client.trigger_schedule("s")).outcome == "triggered"
    await client.delete_schedule("s")
    with pytest.raises(errors.DurableWorkflowError):
        await client.describe_schedule("s")


async def test_cancel_and_terminate(client):
    for name, ending in (
        ("cancel", errors.WorkflowCancelled),
        ("terminate", errors.WorkflowTerminated),
    ):
        run = await start(client, name)
        await getattr(run, name)(reason="enough")
        with pytest.raises(ending):
            await run.result(poll_interval=0.01)


async def test_avro_is_refused_by_name_and_never_misread(client, memory_site):
    with pytest.raises(errors.InvalidArgument, match="Avro"):
        await start(client, "a", input=[1])
    assert (await client.list_workflows()).executions == []
    await memory_site.local(start_run, "basket", "shop", "b", [{}])
    await memory_site.client.handle("b").update("add/item", "tea")
    await memory_site.client.handle("b").signal("checkout", True)
    await memory_site.client.handle("b").result()
    assert (await client.describe_workflow("b")).output == {"tea": 1}
    with pytest.raises(ValueError, match="unsupported_payload_codec"):
        await client.get_workflow_handle("b").result()
