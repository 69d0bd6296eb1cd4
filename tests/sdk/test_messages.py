import asyncio
import copy
import itertools
from dataclasses import dataclass
from decimal import Decimal
from functools import partial

import pytest

import perdure
from tests.sdk.conftest import HOUR, MOMENT, events, reaches


@dataclass
class Item:
    name: str
    price: Decimal


add = perdure.Update[Item, Decimal]("add")
contents = perdure.Query[list[Item]]("contents")
price_of = perdure.Query[str, Decimal]("price_of")
close = perdure.Signal[None]("close")
number = perdure.Signal[int]("number")
LAMP = Item("lamp", Decimal("49.90"))


@perdure.activity
async def check_stock(name: str) -> bool:
    return name != "unicorn"


@perdure.workflow
async def cart() -> int:
    items: list[Item] = []

    def validate(item: Item) -> None:
        if item.price <= 0:
            raise ValueError("the price must be positive")

    async def add_item(item: Item) -> Decimal:
        if not await check_stock(item.name):
            raise LookupError(f"no {item.name} in stock")
        items.append(item)
        return sum((each.price for each in items), Decimal())

    perdure.on_update(add, add_item, validator=validate)
    perdure.on_query(contents, lambda: items)
    perdure.on_query(price_of, lambda name: {each.name: each.price for each in items}[name])
    await perdure.wait_for_signal(close)
    await perdure.handlers_finished()
    return len(items)


async def test_signals_wait_in_order_and_ill_typed_ones_are_passed_over(app):
    @perdure.workflow
    async def collect() -> list[int | None]:
        await asyncio.sleep(0.01)
        taken = [await perdure.wait_for_signal(number) for _ in range(2)]
        taken.append(await perdure.wait_for_signal("number", int, timeout=HOUR))
        return [*taken, await perdure.wait_for_signal(number, timeout=MOMENT)]

    run = await app.start(collect)
    await run.signal(number, 1)
    await run.signal("number", "two")
    await run.signal("number", 2)
    await app.work(collect)
    await reaches(run, "timer_started", 2)
    await run.signal(number, 3)
    assert await run.result() == [1, 2, 3, None]


async def test_signal_handlers_get_earlier_signals_too(app):
    @perdure.workflow
    async def total() -> int:
        seen = []

        async def on_item(item: Item) -> None:
            await check_stock(item.name)
            seen.append(int(item.price))

        await asyncio.sleep(0.01)
        perdure.on_signal("item", on_item)
        perdure.on_signal(number, seen.append)
        assert not await perdure.wait_until(lambda: False, timeout=MOMENT)
        assert await perdure.wait_until(lambda: len(seen) == 2, timeout=HOUR)
        return sum(seen)

    run = await app.client.signal_with_start(
        total, id=app.queue, queue=app.queue, signal="item", value=LAMP
    )
    await app.work(total, check_stock)
    await app.client.signal_with_start(total, id=run.id, queue=app.queue, signal=number, value=1)
    assert await run.result() == 50


async def test_two_clones_of_one_machines_snapshot_both_get_their_signal_through(local):
    for clone in (copy.copy(local.client), copy.copy(local.client)):
        clone._starts = itertools.count()
        run = await clone.signal_with_start("cart", id="one", queue=local.queue, signal="item")
    assert (await run.history()).count("WORKFLOW_EXECUTION_SIGNALED") == 2


async def test_updates_and_queries_are_typed_and_queries_outlive_the_run(app):
    await app.work(cart, check_stock)
    run = await app.start(cart)
    assert await run.query(contents) == []
    assert await run.update(add, LAMP) == Decimal("49.90")
    assert await run.update(add, LAMP, id="once") == Decimal("99.80")
    assert await run.update(add, LAMP, id="once") == Decimal("99.80")
    assert await run.query(price_of, "lamp") == Decimal("49.90")
    await run.signal(close)
    assert await run.result() == 2
    assert await run.query(contents) == [LAMP, LAMP]
    assert await run.query("price_of", "lamp") == "49.90"


async def test_a_rejected_update_leaves_no_history_and_a_failed_one_spares_the_run(app):
    await app.work(cart, check_stock)
    run = await app.start(cart)
    await run.update(add, LAMP)
    before = await events(run)
    for update, argument, complaint in [
        (add, Item("gift", Decimal(0)), "ValueError: the price must be positive"),
        ("add", 17, "Expected `object`, got `int`"),
        ("remove", LAMP, "no handler for update 'remove'; it has 'add'"),
    ]:
        with pytest.raises(perdure.UpdateFailed, match=complaint):
            await run.update(update, argument)
    assert await events(run) == before
    with pytest.raises(perdure.UpdateFailed, match="LookupError: no unicorn in stock"):
        await run.update(add, Item("unicorn", Decimal(1)))
    await run.signal(close)
    assert await run.result() == 1


async def test_an_update_starts_its_workflow_only_if_that_is_not_running(app):
    await app.work(cart, check_stock)
    send = partial(app.client.update_with_start, cart, queue=app.queue, id=app.queue, update=add)
    assert await send(values=(LAMP,), update_id="first") == Decimal("49.90")
    assert await send(values=(LAMP,), update_id="first") == Decimal("49.90")
    assert await send(values=(LAMP,)) == Decimal("99.80")
    with pytest.raises(perdure.UpdateFailed, match="the price must be positive"):
        await send(values=(Item("gift", Decimal(0)),))
    with pytest.raises(perdure.DefinitionError, match="the update's arguments"):
        await send(values=LAMP)


async def test_an_update_may_be_left_once_it_is_accepted(app):
    await app.work(cart)  # No worker has its activity yet, so it cannot finish.
    run = await app.start(cart)
    update_id = await run.start_update(add, LAMP)
    with pytest.raises(perdure.UpdateFailed, match="the price must be positive"):
        await run.start_update(add, Item("gift", Decimal(0)))
    assert await run.query(contents) == []

    await app.work(check_stock)
    assert await run.update(add, LAMP, id=update_id) == Decimal("49.90")


async def test_many_updates_and_queries_at_once(app):
    await app.work(cart, check_stock)
    run = await app.start(cart)
    pen = Item("pen", Decimal(1))
    calls = [call for _ in range(8) for call in (run.update(add, pen), run.query(contents))]
    answers = await asyncio.gather(*calls)
    assert sorted(answers[::2]) == list(range(1, 9))
    assert await run.query(contents) == [pen] * 8


async def test_a_query_can_fail_but_cannot_change_the_run(app):
    @perdure.workflow
    async def nosy() -> str:
        perdure.on_query("broken", lambda: 1 / 0)
        perdure.on_query("greedy", lambda: perdure.uuid())
        perdure.on_query("pushy", lambda: asyncio.get_running_loop().call_soon(print))
        return await perdure.wait_for_signal("end", str)

    await app.work(nosy)
    run = await app.start(nosy)
    for query, complaint in [
        ("broken", "ZeroDivisionError"),
        ("greedy", "may only read"),
        ("pushy", "may only read"),
        ("absent", "it has 'broken', 'greedy'"),
    ]:
        with pytest.raises(perdure.QueryFailed, match=complaint):
            await run.query(query)
    await run.signal("end", "fine")
    assert await run.result() == "fine"


async def test_an_exception_in_a_signal_handler_fails_the_workflow(local):
    @perdure.workflow
    async def fragile() -> None:
        perdure.on_signal(number, lambda value: 1 / value)
        await asyncio.Event().wait()

    await local.work(fragile)
    run = await local.start(fragile)
    await run.signal(number, 0)
    with pytest.raises(perdure.WorkflowFailed, match="ZeroDivisionError"):
        await run.result()


async def test_continue_as_new_carries_unread_signals_along(app):
    @perdure.workflow
    async def one_per_run(seen: list[int]) -> list[int]:
        seen.append(await perdure.wait_for_signal(number))
        if len(seen) < 5:
            perdure.continue_as_new(one_per_run, seen)
        return seen

    run = await app.start(one_per_run, [])
    for value in range(3):
        await run.signal(number, value)
    await app.work(one_per_run)
    for value in range(3, 5):
        await run.signal(number, value)
    assert await run.result() == [0, 1, 2, 3, 4]
    first = await app.client.handle(run.id, run_id=run.run_id).describe()
    assert (first.status, (await run.describe()).status) == ("continued_as_new", "completed")


async def test_signals_too_late_for_their_handler_reach_the_next_run_and_later_queries(app):
    @perdure.workflow
    async def hasty(seen: list[int], laps: int) -> list[int]:
        perdure.on_signal(number, lambda value: seen.append(value))
        perdure.on_query("seen", lambda: seen)
        if laps:
            perdure.continue_as_new(hasty, seen, laps - 1)
        await perdure.wait_for_signal("stop")
        return seen

    run = await app.start(hasty, [], 3)
    for value in range(3):
        await run.signal(number, value)
    asking = asyncio.create_task(run.query("seen"))
    await run.describe()  # By now the query is waiting for the first task.
    await app.work(hasty)
    assert await asking == [0, 1, 2]
    await run.signal("stop")
    assert await run.result() == [0, 1, 2]


async def test_an_update_that_ends_its_run_is_answered_and_not_seen_again(app):
    @perdure.workflow
    async def relay(count: int) -> None:
        bumped = []
        perdure.on_update("bump", lambda: bumped.append(True) or count + len(bumped))
        await perdure.wait_until(lambda: bumped)
        perdure.continue_as_new(relay, count + len(bumped))

    await app.work(relay)
    run = await app.start(relay, 0)
    assert [await run.update("bump") for _ in range(5)] == [1, 2, 3, 4, 5]
    answers = await asyncio.gather(*(run.update("bump") for _ in range(5)))
    assert sorted(answers) == [6, 7, 8, 9, 10]


async def test_continue_as_new_carries_a_cancellation_that_came_too_late_for_its_run(app):
    @perdure.workflow
    async def endless(laps: int) -> int:
        try:
            await perdure.wait_for_signal("lap")
            perdure.continue_as_new(endless, laps + 1)
        except asyncio.CancelledError:
            return laps

    run = await app.start(endless, 0)
    await run.signal("lap")
    await run.signal("lap")
    await run.cancel()
    await app.work(endless)
    assert await run.result() == 2
