"""Reset, delete, batches, activity controls and namespaces, from the embedded Client."""

import asyncio
from datetime import timedelta

import pytest

import perdure
from tests.harness import eventually
from tests.sdk.conftest import HOUR, reaches


@perdure.workflow
async def echo() -> str:
    return await perdure.wait_for_signal("word", str)


async def test_reset_runs_the_steps_again_with_the_same_signals(app):
    prices = iter([10, 20, 30])

    @perdure.activity
    async def quote() -> int:
        return next(prices)

    @perdure.workflow
    async def order() -> str:
        return f"{await quote()} {await perdure.wait_for_signal('currency', str)}"

    await app.work(order, quote)
    run = await app.start(order)
    await reaches(run, "activity_task_completed")
    await run.signal("currency", "EUR")
    assert await run.result() == "10 EUR"

    assert await (await run.reset(to="last")).result() == "10 EUR"
    assert await (await run.reset(to="first", reason="wrong price")).result() == "20 EUR"
    original = app.client.handle(run.id, order, run_id=run.run_id)
    afresh = await original.reset(to="first", reapply=False)
    await afresh.signal("currency", "CZK")
    assert await afresh.result() == "30 CZK"


async def test_handle_deletes_its_own_workflow_and_no_later_one(local):
    first = await local.start(echo, id="e")
    second = await local.start(echo, id="e", if_running="terminate")

    with pytest.raises(perdure.NotFound, match="another workflow"):
        await first.delete()
    await second.delete()

    assert [run.run_id async for run in local.client.list()] == [first.run_id]


async def test_activity_is_paused_changed_and_resumed(local):
    working = asyncio.Event()

    @perdure.activity(retry=perdure.Retry(delay=HOUR))
    async def charge() -> int:
        if not working.is_set():
            raise ConnectionError("the bank is down")
        return perdure.activity_info().attempt

    @perdure.workflow
    async def pay() -> int:
        return await charge()

    async def attempt_is(number):
        return [each for each in (await run.describe()).activities if each.attempt == number]

    await local.work(pay, charge)
    run = await local.start(pay)
    await eventually(lambda: attempt_is(2))

    await run.activity(charge).pause("until the bank is back")
    assert (await run.describe()).activities[0].paused
    await run.activity(charge).change(timeout=HOUR, heartbeat_timeout=None, queue="elsewhere")
    await run.activity("charge").unpause()
    assert not (await run.describe()).activities[0].paused
    working.set()
    await run.activity(charge).reset()
    await local.work(charge, queue="elsewhere")

    assert await run.result() == 1
    with pytest.raises(perdure.NotFound):
        await run.activity(charge).pause()


async def test_batches_act_on_a_filter(local):
    await local.work(echo)
    runs = {name: await local.start(echo, id=name) for name in ("a1", "a2", "b", "c")}
    batches = local.client.batches

    job = await batches.signal("WorkflowId STARTS_WITH 'a'", "word", "hi", reason="greeting")
    await batches.cancel("WorkflowId = 'b'", reason="unwanted")
    await batches.terminate("WorkflowId = 'c'", reason="stuck")

    assert await batches.wait(job) == perdure.BatchProgress("completed", 2, 2, 0)
    assert [await runs[name].result() for name in ("a1", "a2")] == ["hi", "hi"]
    with pytest.raises(perdure.WorkflowCancelled):
        await runs["b"].result()
    with pytest.raises(perdure.WorkflowTerminated, match="stuck"):
        await runs["c"].result()
    await batches.wait(await batches.reset("WorkflowId = 'c'", to="first", reason="fixed"))
    await reaches(local.client.handle("c"), "workflow_task_failed")
    await batches.wait(await batches.delete("ExecutionStatus != 'Running'", reason="old"))
    assert await local.client.count() == 1


async def test_namespaces_are_registered_updated_and_listed(local):
    namespaces = local.client.namespaces

    await namespaces.register("billing", description="Invoices", retention=timedelta(days=7))
    await namespaces.update("default", retention=timedelta(days=30))
    await namespaces.update("billing", retention=None)

    assert await namespaces.list() == [
        perdure.NamespaceDescription("default", "", timedelta(days=30)),
        perdure.NamespaceDescription("billing", "Invoices", None),
    ]
    with pytest.raises(perdure.InvalidArgument, match="space"):
        await namespaces.register("billing ")
    with pytest.raises(perdure.DefinitionError, match="timedelta"):
        await namespaces.update("billing", retention=30)


def test_blocking_client_has_the_same_operations():
    with perdure.connect_blocking(":memory:") as client:
        client.namespaces.register("billing")
        runs = [client.start(echo, queue="q") for _ in range(2)]
        runs[0].signal("word", "hi")

        new = runs[0].reset(to="first")
        with pytest.raises(perdure.NotFound):
            new.activity("charge").pause()
        new.delete()
        job = client.batches.delete("TaskQueue = 'q'", reason="over", per_second=0.001)
        client.batches.stop(job, reason="too slow")

        assert client.batches.wait(job).status == "stopped"
        assert [each.name for each in client.namespaces.list()] == ["default", "billing"]


@pytest.mark.parametrize("size", [1, 5000], ids=["input in its row", "input in history"])
async def test_a_call_keeps_its_key_and_its_arguments_through_resets(local, size):
    keys = []

    @perdure.activity
    async def pay(run_id: str, note: str) -> None:
        keys.append(perdure.activity_info().idempotency_key)
        if len(keys) < 3:
            await asyncio.Event().wait()

    @perdure.workflow
    async def order() -> str:
        perdure.on_query("ping", lambda: None)
        await pay(perdure.workflow_info().run_id, "x" * size)
        await pay("", "")
        return perdure.workflow_info().run_id

    await local.work(order, pay)
    first = run = await local.start(order)
    for attempts in (1, 2):
        await eventually(lambda attempts=attempts: len(keys) == attempts)
        await run.signal("makes a turn to go back to")
        await run.query("ping")
        run = await run.reset(to="last")

    assert await run.result() == run.run_id
    assert keys == [f"{first.run_id}/step-1"] * 3 + [f"{run.run_id}/step-2"]
    with pytest.raises(perdure.WorkflowTerminated, match="it was reset"):
        await first.result()
