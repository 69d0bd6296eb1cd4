"""Read by mypy and pyright, never run. Each must complain of exactly the lines marked wrong."""

from datetime import timedelta
from typing import Any, assert_type

import perdure
import perdure.testing

DAY = timedelta(days=1)
decision = perdure.Signal[bool]("decision")
wake = perdure.Signal[None]("wake")
status = perdure.Query[str]("status")
add = perdure.Update[str, int, float]("add")


@perdure.activity
async def reserve(article: str, copies: int = 1) -> int:
    return copies


@perdure.activity(timeout=DAY, retry=perdure.Retry(attempts=3))
def render(slot: int) -> bytes:
    return b""


@perdure.activity(timeout=30)  # wrong
async def hasty() -> None: ...


@perdure.workflow(name="review")
async def review(article: str, strict: bool = False) -> bool:
    return strict


async def on_add(name: str, count: int) -> float:
    return 1.0


@perdure.workflow
async def approve(article: str) -> str:
    assert_type(await reserve(article, copies=2), int)
    assert_type(await render.options(timeout=DAY)(1), bytes)
    assert_type(await review(article), bool)
    assert_type(await (await perdure.start_child(review, article, id="x")).result(), bool)
    assert_type(await perdure.wait_for_signal(decision), bool)
    assert_type(await perdure.wait_for_signal("decision", bool, timeout=DAY), bool | None)
    perdure.on_query(status, lambda: article)
    perdure.on_update(add, on_add)
    await reserve(17)  # wrong
    await reserve()  # wrong
    await render("slot")  # wrong
    await render.options(timeout=DAY)("slot")  # wrong
    await review(17)  # wrong
    await perdure.start_child(review, 17)  # wrong
    perdure.on_query(status, lambda: 17)  # wrong
    perdure.on_update(add, reserve.options)  # wrong
    perdure.on_signal(decision, len)  # wrong
    if article:
        perdure.continue_as_new(approve, 17)  # wrong
    return await reserve(article)  # wrong


async def callers() -> None:
    async with perdure.connect("x.db") as client, perdure.Worker(client, "q", [approve, render]):
        run = await client.start(approve, "A-17", id="a", queue="q")
        assert_type(await run.result(), str)
        assert_type(await (await client.start(review, "A", True, queue="q")).result(), bool)
        assert_type(await (await client.start(review, "A", queue="q")).result(), bool)
        assert_type(await (await client.start("other", 1, 2, queue="q")).result(), Any)
        assert_type(await client.handle("a", approve).result(), str)
        assert_type(await client.handle("a").result(), Any)
        assert_type(await run.query(status), str)
        assert_type(await run.query("other", 1), Any)
        assert_type(await run.update(add, "pen", 2), float)
        await run.signal(decision, True)
        await run.signal(wake)
        await run.signal("other", {"any": "thing"})
        await client.start(approve, 17, queue="q")  # wrong
        await client.start(approve, queue="q")  # wrong
        await client.start(approve, "A-17", "extra", queue="q")  # wrong
        await client.start(approve, "A-17")  # wrong
        await client.start(approve, "A-17", queue="q", if_running="ignore")  # wrong
        await run.signal(decision, "yes")  # wrong
        await run.signal(decision)  # wrong
        await run.query(status, 1)  # wrong
        await run.update(add, "pen", "two")  # wrong
        perdure.Worker(client, "q", [on_add])  # wrong


def blocking_callers() -> None:
    client = perdure.connect_blocking("x.db")
    run = client.start(approve, "A-17", queue="q")
    assert_type(run.result(), str)
    assert_type(run.update(add, "pen", 2), float)
    client.start(approve, 17, queue="q")  # wrong
    run.signal(decision, "yes")  # wrong


async def in_tests(env: perdure.testing.Environment) -> None:
    await env.work("q", [approve, render.implemented_by(lambda slot: b"fake")])
    render.implemented_by(lambda slot: "text")  # wrong
    perdure.no_such_name()  # wrong
