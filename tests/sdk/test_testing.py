"""`perdure.testing`, used as the docs show it."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

import perdure
from perdure.testing import environment, replay

DAY = timedelta(days=1)


@perdure.activity
async def send_invoice(month: int) -> str:
    raise AssertionError("a test must not send real invoices")


@perdure.workflow
async def subscription() -> list[str]:
    invoices = []
    perdure.on_query("invoices", lambda: invoices)
    while len(invoices) < 12 and not await perdure.wait_for_signal("stop", bool, timeout=30 * DAY):
        invoices.append(await send_invoice(len(invoices) + 1))
    return invoices


fake_invoice = send_invoice.implemented_by(lambda month: f"month {month}")


async def test_a_year_of_timers_passes_while_the_result_is_awaited(perdure_env):
    await perdure_env.work("billing", [subscription, send_invoice, fake_invoice])
    began = perdure_env.now()
    run = await perdure_env.client.start(subscription, queue="billing")
    assert await run.result() == [f"month {month}" for month in range(1, 13)]
    assert 360 * DAY <= perdure_env.now() - began < 361 * DAY


async def test_time_stands_still_until_it_is_skipped(perdure_env):
    await perdure_env.work("billing", [subscription, fake_invoice])
    run = await perdure_env.client.start(subscription, queue="billing")
    await asyncio.sleep(0.05)
    assert await run.query("invoices") == []
    await perdure_env.skip(75 * DAY)
    assert await run.query("invoices") == ["month 1", "month 2"]
    await run.signal("stop", True)
    assert len(await run.result()) == 2


async def test_backoffs_are_skipped_but_a_running_activity_is_waited_for(perdure_env):
    @perdure.activity(retry=perdure.Retry(delay=DAY))
    async def slow() -> int:
        await asyncio.sleep(0.05)
        if perdure.activity_info().attempt < 3:
            raise ConnectionError
        return perdure.activity_info().attempt

    @perdure.workflow
    async def patient() -> int:
        return await asyncio.wait_for(slow(), 3 * DAY.total_seconds())

    await perdure_env.work("q", [patient, slow])
    assert await (await perdure_env.client.start(patient, queue="q")).result() == 3


async def test_skipping_can_be_turned_off():
    async with environment(skip_time=False) as env:
        await env.work("billing", [subscription, fake_invoice])
        run = await env.client.start(subscription, queue="billing")
        with pytest.raises(TimeoutError):
            await asyncio.wait_for(run.result(), 0.2)
        assert await run.query("invoices") == []


async def test_an_exported_history_is_replayed_against_new_code(perdure_env, tmp_path):
    @perdure.workflow(name="subscription")
    async def rewritten() -> None:
        await send_invoice(1)

    await perdure_env.work("billing", [subscription, fake_invoice])
    run = await perdure_env.client.start(subscription, queue="billing")
    await perdure_env.skip(45 * DAY)
    exported = tmp_path / "history.json"
    exported.write_text(await run.history())
    replay(exported, [subscription])
    with pytest.raises(perdure.HistoryMismatch, match=r"expects a timer.*activity 'send_invoice'"):
        replay(exported, [rewritten])
    with pytest.raises(perdure.DefinitionError, match="the history is of 'subscription'"):
        replay(exported, [])
    for junk in (str(exported), "{}", "[]", '{"events": []}', '{"events": [1]}'):
        with pytest.raises(perdure.ConversionError):
            replay(junk, [subscription])


@activity.defn
async def remind() -> str:
    await asyncio.sleep(0.05)
    return "reminded"


@workflow.defn
class Reminder:
    @workflow.run
    async def run(self) -> str:
        await asyncio.sleep(30 * DAY.total_seconds())
        return await workflow.execute_activity(remind, start_to_close_timeout=timedelta(seconds=30))


async def test_temporals_sdk_gets_a_server_that_skips_time_too(perdure_env):
    client = await Client.connect(await perdure_env.serve())
    async with Worker(
        client,
        task_queue="q",
        workflows=[Reminder],
        activities=[remind],
        workflow_runner=UnsandboxedWorkflowRunner(),
    ):
        assert await client.execute_workflow(Reminder.run, id="r", task_queue="q") == "reminded"
