"""What the console says of runs and schedules, in each state that they come to."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal

import pytest

import perdure
from perdure.core.time import SECOND
from perdure.operator.routes import describe_run
from perdure.operator.runs import commands, stuck
from perdure.server.console.pages import runs, workflows
from tests.console.visitor import outcome, said
from tests.upkeep.conftest import Bench
from tests.workflows.commands import activity, fail, timer


@dataclass
class Address:
    street: str
    country: Literal["CZ", "SK"]
    floor: int = 1


@perdure.activity(heartbeat_timeout=timedelta(seconds=1), retry=perdure.Retry(attempts=None))
async def upload() -> None:
    perdure.heartbeat("page 3")
    await asyncio.Event().wait()


@perdure.workflow
async def basket() -> None:
    def move(address: Address, speed: Literal["slow", "fast"]) -> None:
        """Send it somewhere else."""
        moves.append([address.street, speed])

    def share(among: int) -> float:
        if not among:
            raise perdure.ApplicationError("there is nobody")
        return 100 / among

    moves = []
    perdure.on_signal("move", move)
    perdure.on_query("moves", lambda: moves)
    perdure.on_update("share", share)
    await perdure.wait_until(lambda: False)


@perdure.workflow
async def parent() -> None:
    await basket()


@perdure.workflow
async def rounds(left: int) -> None:
    await perdure.sleep(timedelta(milliseconds=1))
    if left:
        perdure.continue_as_new(rounds, left - 1)


@perdure.workflow
async def publish() -> None:
    await asyncio.gather(upload(), perdure.sleep(timedelta(days=2)))


@pytest.fixture
async def staffed(empty):
    code = [upload, basket, parent, rounds, publish]
    async with perdure.Worker(empty.client, "q", code, grace=timedelta(0)):
        yield empty


async def test_messages_are_sent_from_the_forms_that_the_contract_makes(browser, staffed):
    await staffed.client.start(basket, id="b", queue="q", timeout=timedelta(days=3))
    url = staffed.url("workflow", id="b")
    page = await browser.wait_for(url, "messages", "move")
    assert "Times out in " in said(page, "details")
    form = next(form for form in page.forms if "name=move&" in (form.action or ""))
    assert '"country": "CZ"' in form.fields["json0"]
    assert '"floor": 1' in form.fields["json0"]
    assert form.inputs["json1"].value_options == ["", '"fast"', '"slow"']
    address = '{"street": "Long", "country": "SK"}'
    sent = await browser.submit(url, "name=move&", json0=address, json1='"fast"')
    assert outcome(sent) == (200, "Sent the signal move.")
    assert "Long" in (await browser.submit(url, "name=moves")).text
    shared = await browser.submit(url, "name=share", json0="8")
    assert outcome(shared) == (200, "The update is complete. Its result:")
    assert "12.5" in shared.text
    failed = await browser.submit(url, "name=share", json0="0")
    assert outcome(failed) == (409, "The update failed: there is nobody")
    steps = await browser.read(url, "steps")
    assert "move signal Received" in steps
    assert "share update Failed" in steps


async def test_parent_and_child_lead_to_each_other(browser, staffed):
    await staffed.client.start(parent, id="p", queue="q")
    page = await browser.wait_for(staffed.url("workflow", id="p"), "verdict", "waits for child")
    assert "basket" in said(await browser.follow(page, "List them"), "runs")
    assert "Parent p" in said(await browser.follow(page, "Open it"), "details")


async def test_long_chains_histories_and_lists_come_in_pages(browser, staffed, monkeypatch):
    for module, name in [(runs, "PAGE_RUNS"), (runs, "TIMELINE_EVENTS"), (workflows, "PAGE_RUNS")]:
        monkeypatch.setattr(module, name, 2)
    await (await staffed.client.start(rounds, 2, id="r", queue="q")).result()
    last = await browser.open(staffed.url("workflow", id="r"))
    assert "Timer" not in said(last, "steps")
    middle = await browser.follow(last, "The previous run")
    assert "The run continued as new" in said(middle, "verdict")
    assert "Goes on in The next run Latest The current run" in said(middle, "details")
    between = await browser.follow(last, "Earlier steps")
    assert "No step ended in this part of the history." in said(between, "tab")
    earlier = await browser.follow(between, "Earlier steps")
    assert "Timer 1 ms Fired" in said(earlier, "steps")
    assert "Completed" in said(await browser.follow(earlier, "Latest steps"), "steps")
    chain = await browser.follow(await browser.open(staffed.url("runs", id="r")), "Next page")
    assert [each.text for each in chain.xpath("//td/a")] == ["Run 1"]
    assert "Run 3" in said(await browser.follow(chain, "First page"), "tab")
    listed = await browser.open(staffed.url("workflows", status="continued_as_new"))
    assert listed.xpath("//option[@selected]/text()") == ["Continued as new"]
    assert len(listed.find_class("name")) == 2


async def test_running_activity_shows_its_progress(browser, staffed):
    await staffed.client.start(publish, id="p", queue="q")
    page = await browser.wait_for(staffed.url("workflow", id="p"), "steps", "Progress page 3")
    assert "The run waits for a timer" in said(page, "verdict")
    assert "Fires in " in said(page, "steps")


async def test_second_attempts_of_a_run_and_of_an_activity_are_numbered(browser, empty):
    bench, soon = Bench(empty.engine, "q"), {"initial_interval": timedelta(milliseconds=1)}
    run = await bench.begin(fail(), retry_policy=soon)
    await bench.step(activity(bench, retry_policy=soon))
    await bench.fail_activity(await bench.poll_activity())
    await bench.poll_activity(task_queue_metadata={"max_tasks_per_second": {"value": 2.5}})
    page = await browser.open(empty.url("workflow", id=run.id))
    assert "Attempt 2" in said(page, "details")
    queue = await browser.follow(page, "q")
    assert "Charge attempt 2" in said(queue, "leases")
    assert "and 2.5 a second" in said(queue, "activity-tasks")


async def test_search_that_is_cut_short_does_not_claim_that_none_match(browser, empty, monkeypatch):
    monkeypatch.setattr(stuck, "MOST_SUSPECTS", 1)
    for kind in ("pack", "ship"):
        await empty.client.start(kind, id=kind, queue="nowhere")
        empty.engine.node.clock.advance(SECOND)
    page = await browser.open(empty.url("workflows", view="stuck", type="ship"))
    assert said(page, "runs").startswith("None so far")
    assert "ship" in said(await browser.follow(page, "Next page"), "runs")


async def test_update_that_outlasts_the_wait_is_not_called_complete(browser, empty, monkeypatch):
    call = commands._call
    monkeypatch.setattr(commands, "_call", lambda *given: call(*given[:3], 0.05))
    run = await Bench(empty.engine, "q").begin(timer())
    reply = await browser.submit(empty.url("workflow", id=run.id), "update_run", name="share")
    assert outcome(reply) == (200, "No worker has accepted the update yet. It may still run.")


async def test_empty_views_say_why_they_are_empty(browser, empty):
    for view, words in {
        "stuck": "Nothing is stuck",
        "failed": "Nothing has failed",
        "archived": "Nothing is archived",
        "running": "Nothing is running",
    }.items():
        assert (await browser.read(empty.url("workflows", view=view), "runs")).startswith(words)


async def test_damaged_run_is_repaired_and_then_reset_to_an_event(browser, empty):
    bench = Bench(empty.engine, "q")
    run = await bench.begin(timer())
    await bench.lose("pending", run)
    url = empty.url("workflow", id=run.id)
    assert "The run is damaged" in await browser.read(url, "verdict")
    repaired = await browser.submit(url, "repair_workflow", reason="it is damaged")
    assert outcome(repaired) == (200, "Restored: timer (event 5).")
    assert outcome(await browser.submit(url, "signal_run", name=" ")) == (400, "Give a name")
    empty.engine.node.clock.advance(20 * SECOND)
    assert "Long waits are drawn shorter." in await browser.read(url, "tab")
    reset = await browser.submit(url, "reset_run", event_id="4", reason="once more")
    assert outcome(reset) == (200, "The workflow goes on in a new run. ")
    assert (await empty.ask(describe_run, run.id)).run_id != run.run_id


async def test_schedule_is_triggered_behind_its_open_run_and_paused(browser, empty):
    await empty.client.schedules.create("pack", id="leap", queue="q", cron="0 0 29 2 *")
    url = empty.url("schedules")
    assert outcome(await browser.submit(url, "trigger_schedule"))[1].startswith("Started leap-")
    second = await browser.submit(url, "trigger_schedule")
    assert outcome(second) == (200, "Triggered leap. Its run is waiting for its turn.")
    await browser.submit(url, "pause_schedule", reason="stocktaking")
    row = await browser.read(url, "schedules")
    assert ("Paused" in row, "stocktaking" in row) == (True, True)
