"""What the console says of workers, queues and nodes, in each state that they come to."""

import asyncio
import re
from datetime import timedelta

import perdure
from perdure.api.errors import Unavailable
from perdure.core.credentials import Role
from perdure.core.time import SECOND
from perdure.engine import credentials
from perdure.operator import routes, stats
from perdure.server.console.routing import HANDLERS
from tests.console.shop import open_shop
from tests.console.visitor import lock, outcome, said
from tests.harness import eventually


@perdure.activity(retry=perdure.Retry(attempts=None, delay=timedelta(milliseconds=1)))
async def call(is_down: bool) -> None:
    if is_down:
        raise ConnectionError("the bank is down")
    await asyncio.Event().wait()


@perdure.workflow
async def pay(calls: int, is_down: bool) -> None:
    await asyncio.gather(*(call(is_down) for _ in range(calls)))


def worker(shop, **options):
    return perdure.Worker(shop.client, "q", [pay, call], grace=timedelta(0), **options)


async def test_healthy_fleet_says_so_and_a_drained_worker_is_not_called_unfit(browser, empty):
    url = empty.url("workers")
    async with worker(empty):
        page = await browser.wait_for(url, "main", "Active Yes")
        assert said(page, "verdict") == "No task is waiting for want of a worker."
        await browser.submit(url, "drain_build")
        await empty.client.start(pay, 1, False, queue="q")
        page = await browser.wait_for(url, "main", "no active worker may take")
        assert "resume" in said(page, "verdict")
        assert "Draining" in said(page, "workers")
        assert "No task is for its build" not in said(page, "workers")
        assert "active worker" not in said(page, "workers")


async def test_build_that_work_needs_is_named(browser, empty):
    url = empty.url("queue", name="q")
    async with worker(empty, deployment="shop", build_id="v1"):
        await browser.wait_for(url, "builds", "v1")
        await empty.ask(routes.promote_build, "q", "v1")
        assert "v1 takes new runs" in await browser.read(url, "builds")
        await empty.client.start(pay, 1, False, id="p", queue="q")
        await browser.wait_for(empty.url("workflow", id="p"), "details", "Build shop:v1")
        await empty.ask(routes.drain_build, "q", "v1")
        await empty.client.start(pay, 1, False, queue="q")
        async with worker(empty, deployment="shop", build_id="v2"):
            fleet = await browser.wait_for(empty.url("workers"), "main", "build v2 of shop")
            assert "No task is for its build" in said(fleet, "workers")
            assert "Builds that work needs: v1." in said(fleet, "workers")
            page = await browser.open(url)
    assert "Start or resume that build." in said(page, "verdict")
    assert "v1 tasks are waiting for it" in said(page, "builds")


async def test_queue_at_its_limit_lists_its_leases(browser, empty):
    url = empty.url("queue", name="q")
    limit = "limit_task_queue?name=q&kind=activity"
    saved = await browser.submit(url, limit, tasks_at_once="21", tasks_per_minute="1 000")
    assert outcome(saved) == (200, "Saved the limits of q.")
    async with worker(empty):
        await empty.client.start(pay, 22, False, id="p", queue="q")
        page = await browser.wait_for(url, "tiles", "Leased 21")
    assert "at its limit of 21 activity tasks at once" in said(page, "verdict")
    assert re.search(r"21 of 21 \d+ of 1,000", said(page, "activity-tasks"))
    assert said(page, "leases").count(" call ") == 20
    assert "These are the first 20." in said(page, "leases")
    await browser.submit(url, "pause_task_queue", reason="tea")
    assert outcome(await browser.submit(url, "resume_task_queue")) == (200, "Resumed q.")
    assert "Paused" not in await browser.read(url, "limits")


async def test_open_breaker_says_when_it_probes(browser, empty):
    url = empty.url("queue", name="q")
    assert outcome(await browser.submit(url, "set_breaker", type="call", failures="0"))[0] == 400
    await browser.submit(url, "set_breaker", type="call", failures="1", seconds="600")
    async with worker(empty):
        await empty.client.start(pay, 1, True, id="p", queue="q")
        page = await browser.wait_for(url, "breakers", "Open 1 of 1")
        assert "call probe in " in said(page, "breakers")
    empty.engine.node.clock.advance(900 * SECOND)
    assert "call a probe is due" in await browser.read(url, "breakers")


async def test_overview_and_workers_cut_long_lists_short(browser, empty):
    for number in range(21):
        await empty.client.start("pay", queue=f"q{number}")
    page = await browser.wait_for(empty.url(), "main", "And 1 more")
    assert said(page, "verdict").startswith("21 blocking alerts, 5+ stuck runs.")
    assert "and more." in await browser.read(empty.url("workers"), "verdict")


async def test_nodes_warn_when_none_is_the_scheduler(browser):
    async with open_shop(stocked=False, roles=["matching"]) as shop:
        assert "No node is the scheduler." in await browser.read(shop.url("nodes"), "verdict")


async def test_outage_is_no_empty_fleet_and_leaves_an_action_in_doubt(browser, empty, monkeypatch):
    async def fail(*_):
        raise Unavailable("the disk is gone")

    monkeypatch.setattr(stats, "metrics_of", fail)
    assert "The disk is gone" in said(await browser.open(empty.url("workers"), 503))
    monkeypatch.setitem(HANDLERS, "POST /waterline/limit_namespace", fail)
    reply = await browser.submit(empty.url("queues"), "limit_namespace")
    assert (reply.status_code, "may or may not have taken effect" in reply.text) == (503, True)


async def test_door_says_why_it_is_shut(browser, empty):
    token, url = await lock(empty, browser, Role.READER), empty.url("nodes")
    for wrong in ("pdr_guessed", "not;a,token"):
        assert "not known here" in (await browser.submit(url, "sign-in", token=wrong)).text
    await browser.submit(url, "sign-in", token=token)
    left = await browser.submit(url, "sign-out")
    assert (left.status_code, 'role="alert"' in left.text) == (401, False)
    await browser.submit(url, "sign-in", token=token)
    await credentials.revoke(empty.engine.node.database, token)

    async def is_signed_out():
        return "You were signed out" in (await browser.get(url)).text

    await eventually(is_signed_out)
