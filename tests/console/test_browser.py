"""Walks through the console in Chromium. One tab serves them all."""

import asyncio
import re
import shutil
from functools import partial
from pathlib import Path

import pytest
import pytest_asyncio
from playwright.async_api import async_playwright, expect
from starlette.applications import Starlette
from starlette.routing import Mount

from bench.drivers import pages
from bench.plan import Plan
from bench.suites import console as suite
from perdure.api.errors import Unavailable
from perdure.core.credentials import Role
from perdure.engine import credentials
from perdure.feeds.routes import get_review_item
from perdure.operator.routes import describe_task_queue
from perdure.server import Console, Exposure
from perdure.server.listener import serving
from tests.console.shop import open_shop
from tests.harness import missing

pytestmark = pytest.mark.asyncio(loop_scope="module")
fixture = pytest_asyncio.fixture(loop_scope="module")

AXE = Path(__file__).parents[1] / "typescript/node_modules/axe-core/axe.min.js"
MARKUP = "'\"></textarea></title></pre><img class=injected src=x onerror=alert(1)>`{{7*7}}`&amp;/.."
# The narrowest of each layout, down to a phone.
WIDTHS = (1160, 900, 360)
# Without these, Chromium emulates a graphics card.
THRIFT = ["--disable-gpu", "--disable-software-rasterizer"]
# Shows another page in the same window, where axe-core is already compiled.
SWAP = """async url => {
    const reply = await fetch(url), page = parse(await reply.text());
    document.head.querySelector("title").replaceWith(...page.head.querySelectorAll("title, img"));
    document.body = page.body;
    document.querySelectorAll("main details").forEach(each => each.open = true);
    return reply.status;
}"""
expect.set_options(timeout=30_000)


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def tab():
    names = ("chromium", "chromium-browser", "google-chrome")
    if not (program := next(filter(None, map(shutil.which, names)), None)):
        missing("Chromium is not installed")
    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=program, args=THRIFT)
        yield await browser.new_page()
        await browser.close()


@fixture
async def page(tab):
    """It fails its test at a script's error, a breach of the policy, or a request elsewhere."""
    faults = []
    listeners = {
        "pageerror": lambda error: faults.append(error),
        "dialog": lambda dialog: faults.append(dialog),
        "console": lambda m: "Content Security" in m.text and faults.append(m.text),
        "request": lambda r: "//127.0.0.1:" in r.url or faults.append(r.url),
    }
    for event, listener in listeners.items():
        tab.on(event, listener)
    await tab.set_viewport_size({"width": 1280, "height": 720})
    await tab.emulate_media(color_scheme="light")
    yield tab
    await tab.evaluate("paused = true")
    await tab.context.set_offline(False)
    await tab.context.clear_cookies()
    for event, listener in listeners.items():
        tab.remove_listener(event, listener)
    assert faults == []


@fixture
async def shop():
    async with open_shop() as shop:
        yield shop


async def violations(page, **options):
    if not AXE.exists():
        missing("axe-core is not installed; `make test` installs it")
    if not await page.evaluate("'axe' in window"):
        await page.evaluate(AXE.read_text())
    found = await page.evaluate("o => axe.run(o)", {"resultTypes": ["violations"], **options})
    return [
        (each["id"], node["html"][:200], node["failureSummary"])
        for each in found["violations"]
        for node in each["nodes"]
    ]


def button(within, name):
    return within.get_by_role("button", name=name, exact=True)


async def sign_in(page, token):
    await page.get_by_label("Token").fill(token)
    await page.keyboard.press("Enter")


async def test_run_on_a_mistyped_queue_is_explained_in_two_clicks(page, shop):
    await page.goto(f"http://{shop.address}/")
    await expect(page.locator("#verdict")).to_contain_text("2 stuck runs")
    await page.locator("#tiles").get_by_role("link", name="Stuck").click()
    await page.get_by_role("link", name="lost", exact=True).click()
    await expect(page.locator(".headline")).to_have_text(
        re.compile("'ordres'.*no worker.*'orders'")
    )
    await page.get_by_role("link", name="See the queue").click()
    await expect(page.locator("#heading")).to_contain_text("No active workers")


async def test_messages_are_sent_from_the_contracts_forms(page, shop):
    await page.goto(shop.url("workflow", id="waiting"))
    dialog, toast = page.get_by_role("dialog"), page.get_by_role("status")
    await button(page, "note").click()
    assert await violations(page) == []
    await dialog.get_by_label("text text").fill("42")
    await dialog.get_by_label("copies").fill("two")
    await button(dialog, "Send").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("Argument 2 is not JSON")
    await dialog.get_by_label("copies").fill("")
    await button(dialog, "Send").click()
    await expect(toast).to_have_text("Sent the signal note.")

    await button(page, "discount").click()
    await dialog.get_by_label("percent").fill("15")
    await page.keyboard.press("Enter")
    await expect(dialog.locator("pre")).to_have_text("85")
    await page.keyboard.press("Escape")

    await button(page, "approve").click()
    await dialog.get_by_role("combobox").select_option("true")
    await button(dialog, "Send").click()
    assert await shop.client.handle("waiting").result() == [["42", 1], True]
    await expect(page.locator("#heading .badge")).to_have_text("Completed")


async def test_queue_is_limited(page, shop):
    await page.goto(shop.url("queues"))
    await page.get_by_role("link", name="orders", exact=True).click()
    row, dialog = page.locator("#activity-tasks"), page.get_by_role("dialog")
    await button(row, "Limit").click()
    await dialog.get_by_label("At once").fill("2.5")
    await button(dialog, "Save").click()
    await expect(dialog.get_by_role("alert")).to_contain_text("must be a whole number")
    await dialog.get_by_label("At once").fill("3")
    await dialog.get_by_label("Per minute").fill(" 1 200")
    await button(dialog, "Save").click()
    await expect(row).to_contain_text("0 of 3")
    limits = (await shop.ask(describe_task_queue, "orders")).admission.activity_tasks
    assert limits.server_max_active_leases_per_queue == 3
    assert limits.server_max_dispatches_per_minute == 1200


async def test_reader_signs_in_under_a_prefix_and_sees_no_actions(page, shop):
    reader, operator = await shop.token(Role.READER), await shop.token(Role.OPERATOR)
    host = Starlette(routes=[Mount("/back office", Console(shop.client))])
    async with serving(host, "127.0.0.1", 0, Exposure()) as address:
        root = f"http://{address}/back%20office/waterline"
        await page.goto(f"{root}/workflow?id=waiting")
        await sign_in(page, "pdr_wrong")
        await expect(page.get_by_role("alert")).to_contain_text("not known here")
        assert await violations(page) == []
        await sign_in(page, f" {reader} ")
        await expect(page.get_by_role("heading", level=1)).to_have_text("waiting")
        [cookie] = [each for each in await page.context.cookies() if each["value"] == reader]
        assert (cookie["httpOnly"], cookie["sameSite"]) == (True, "Lax")
        assert cookie["path"] == "/back%20office/waterline"
        await expect(page.locator("main button:visible")).to_have_text(
            ["Export", "heard", "By name…"]
        )

        await button(page, "Sign out").click()
        await sign_in(page, operator)
        await expect(page.locator(".who")).to_contain_text("the operator")
        await page.goto(f"{root}/workflow?id=waiting")
        await expect(button(page, "Terminate")).to_be_visible()
        await credentials.revoke(shop.engine.node.database, operator)
        await expect(page.get_by_role("alert")).to_contain_text("You were signed out")


async def test_every_page_keeps_markup_as_text_fits_a_phone_and_passes_axe(page):
    async with open_shop(mark=MARKUP) as shop:
        await page.goto(shop.url())
        await page.keyboard.press("p")  # A refresh would disturb axe.
        for url in shop.pages():
            await page.set_viewport_size({"width": 1280, "height": 800})
            await page.emulate_media(color_scheme="light")
            assert await page.evaluate(SWAP, url) < 500
            assert await page.locator(".injected").count() == 0, url
            if not url.endswith("/nodes"):
                assert "class=injected" in await page.locator("main").inner_html(), url
            assert await violations(page) == [], url
            for width in WIDTHS:
                await page.set_viewport_size({"width": width, "height": 740})
                assert await page.evaluate("document.documentElement.scrollWidth") <= width, url
            await page.emulate_media(color_scheme="dark")
            assert await violations(page, runOnly=["color-contrast"]) == [], url

        await page.goto(shop.url("workflow", id=f"waiting{MARKUP}"))
        await button(page, "Terminate").click()
        await page.get_by_role("dialog").get_by_label("Reason").fill(MARKUP)
        await page.keyboard.press("Enter")
        await expect(page.locator("#heading .badge")).to_have_text("Terminated")
        await expect(page.locator("#verdict")).to_contain_text("class=injected")
        await expect(page.get_by_role("heading", level=1)).to_have_text(f"waiting{MARKUP}")
        assert await page.locator(".injected").count() == 0


async def test_update_keeps_the_readers_place(page, shop):
    await page.set_viewport_size({"width": 1280, "height": 300})
    await page.goto(shop.url("workflow", id="waiting"))
    step = page.locator(".steps details", has_text="charge")
    await step.locator("summary").press("Enter")
    await step.locator("pre").last.select_text()
    await step.locator("summary").focus()
    place = "[scrollY, `${getSelection()}`, document.activeElement.closest('li').id]"
    before = await page.evaluate(place)
    assert before[0] > 0
    assert before[1] == '"receipt"'
    await shop.client.handle("waiting").signal("note", "hello")
    await expect(page.locator(".steps summary", has_text="note")).to_have_count(1)  # By itself.
    assert await page.evaluate(place) == before
    await expect(step).to_have_attribute("open", "")

    await page.goto(shop.url("workflows"))
    await page.keyboard.press("/")
    await page.keyboard.type("half a th")
    await shop.client.start("fulfil", id="newest", queue="nowhere")
    await page.evaluate("refresh()")
    await expect(page.locator("tbody tr").first).to_contain_text("newest")
    await expect(page.locator("#find")).to_have_value("half a th")
    await expect(page.locator("#find")).to_be_focused()


async def test_outage_marks_the_figures_stale_until_it_ends(page, shop, monkeypatch):
    async def fail(*_, **__):
        raise Unavailable("the disk is gone")

    await page.goto(shop.url("workflows"))
    with monkeypatch.context() as patch:
        patch.setattr(type(shop.engine.node.database), "search", fail)
        await page.evaluate("refresh()")
        await expect(page.get_by_role("alert")).to_have_text(re.compile("disk is gone.*stale"))
        await expect(page.get_by_role("link", name="waiting", exact=True)).to_be_visible()
        await page.reload()
        await expect(page.locator("#pulse")).to_have_text("Retrying")
    await page.evaluate("refresh()")
    await expect(page.locator("#pulse")).to_have_text("Live")
    await page.context.set_offline(True)
    await page.evaluate("refresh()")
    await expect(page.locator("#pulse")).to_have_text("Stale")


async def test_keys_lead_to_a_run_and_the_switcher_to_a_namespace(page, shop):
    await page.goto(shop.url())
    await page.keyboard.type("gw")
    await page.wait_for_url("**/workflows")
    await page.keyboard.press("/")
    await page.keyboard.type("decl\n")
    await page.wait_for_url("**/workflows?id=decl*")
    await page.keyboard.type("j\n")
    await expect(page.locator("#failure")).to_contain_text("Traceback")
    await page.locator("#namespaces summary").click()
    await page.get_by_role("link", name="staging").click()
    await page.get_by_role("link", name="Workflows", exact=True).click()
    await expect(page.get_by_role("heading", name="No workflows yet")).to_be_visible()
    assert page.url.endswith("/workflows?namespace=staging")


async def test_figures_are_corrected_beside_their_page(page, shop):
    await page.goto(shop.url("feeds"))
    await page.get_by_role("link", name="Review").click()
    await page.get_by_role("link", name="statement").click()
    await expect(page.locator("#scan img")).to_have_js_property("naturalWidth", 1)
    await button(page, "Accept").click()
    await expect(page.locator("form .outcome")).to_contain_text("correct the figures")
    await page.get_by_label("Debts").fill("18 000")
    await page.keyboard.press("Enter")  # It must not press Reject.
    await button(page, "Accept").click()
    await expect(page.locator("#heading .badge")).to_have_text("Accepted")
    await expect(page.locator(".headline")).to_have_text("Accepted by anonymous.")
    item = await shop.ask(get_review_item, "ledger", shop.item)
    assert item.decision.figures == {
        "assets": 18_402,
        "equity": 402,
        "debts": 18_000,
        "unit": "CZK",
    }


async def test_benchmark_compares_much_data_with_little(page, monkeypatch):
    loop = asyncio.get_running_loop()

    def here(work, *args):
        return asyncio.run_coroutine_threadsafe(work(*args), loop).result()

    monkeypatch.setattr(suite, "in_fresh_process", here)
    monkeypatch.setattr(suite, "FEW_RUNS", 400)
    monkeypatch.setattr(pages, "open_in_turns", partial(pages.open_in, page))
    monkeypatch.setattr(pages, "WARM_UPS", 0)
    monkeypatch.setattr(pages, "TURNS", 1)
    plan = Plan(["perdure"], ["pages"], rounds=1, duration_s=0, stored_runs=100)
    printed = await asyncio.to_thread(suite.run, plan)
    assert len(re.findall(r"^\| .*, (loaded|served) .* \| [\d.]+x \| ≤ 3x ", printed, re.M)) == 14
