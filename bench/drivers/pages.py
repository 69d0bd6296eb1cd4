"""How long the console's pages take to open in a browser, for much data and for little."""

import shutil
import statistics
import time
from typing import TYPE_CHECKING, NamedTuple

from bench.drivers.protocol import Run
from bench.systems import Target
from bench.workloads import expect
from perdure.engine import Engine

if TYPE_CHECKING:
    from playwright.async_api import Page


# The first turn compiles the templates.
WARM_UPS, TURNS = 1, 15
SMALL_RUN_EVENTS = 50


class Opening(NamedTuple):
    """Medians: until the page has loaded, and the server's part of that."""

    loaded_ms: float
    served_ms: float


async def make_run(database: Target, events: int) -> str:
    """An open run of one activity after another. Returns its ID."""
    engine = await Engine.open(database.address)
    try:
        run = await Run.start(engine, "Chain", "chain")
        while run.events < events:
            await run.step()
        await run.sleep()
        return run.id
    finally:
        await engine.close()


async def open_in_turns[Name](pages: dict[Name, tuple[str, str]]) -> dict[Name, Opening]:
    """Each page has an address, and a selector for something that it must show."""
    from playwright.async_api import async_playwright

    async with async_playwright() as playwright:
        browser = await playwright.chromium.launch(executable_path=shutil.which("chromium"))
        opened = await open_in(await browser.new_page(), pages)
        await browser.close()
    return opened


async def open_in[Name](tab: Page, pages: dict[Name, tuple[str, str]]) -> dict[Name, Opening]:
    timings: dict[Name, list[Opening]] = {name: [] for name in pages}
    for _ in range(WARM_UPS + TURNS):
        for name, (url, shown) in pages.items():
            started_s = time.perf_counter()
            reply = await tab.goto(url)
            loaded_ms = (time.perf_counter() - started_s) * 1000
            expect((reply.status, await tab.locator(shown).count() > 0), (200, True), url)
            timing = reply.request.timing
            served_ms = timing["responseStart"] - timing["requestStart"]
            timings[name].append(Opening(loaded_ms, served_ms))
    return {
        name: Opening(*map(statistics.median, zip(*turns[WARM_UPS:], strict=True)))
        for name, turns in timings.items()
    }
