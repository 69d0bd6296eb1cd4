"""A signal whose sender was told that it had arrived is seen, and in its turn."""

import asyncio
import random
from datetime import timedelta

import pytest

import perdure
from perdure.sdk.run import Run
from perdure.testing import replay
from tests.harness import eventually
from tests.sdk.conftest import MOMENT, reaches

item = perdure.Signal[int]("item")


@perdure.activity
async def book(number: int) -> int:
    return number


@perdure.workflow
async def drain(idle: timedelta) -> list[int]:
    booked = []
    while (number := await perdure.wait_for_signal(item, timeout=idle)) is not None:
        booked.append(await book(number))
    return booked


async def signalled_after_its_timeout(app, workflow, *numbers):
    """No worker is there while the timer fires and the signals come."""
    worker = await app.work(workflow, book)
    run = await app.start(workflow, timedelta(seconds=2))
    await reaches(run, "timer_started")
    await worker.stop()
    await reaches(run, "timer_fired")
    for number in numbers:
        await run.signal(item, number)
    await app.work(workflow, book)
    return run


async def test_a_run_does_not_close_over_signals_that_came_after_its_timeout(local):
    run = await signalled_after_its_timeout(local, drain, 1, 2, 3)

    assert await run.result() == [1, 2, 3]
    replay(await run.history(), [drain])


async def test_a_timeout_that_leads_to_another_step_beats_a_later_signal(local, caplog):
    @perdure.workflow
    async def bid(patience: timedelta) -> int:
        return await book(await perdure.wait_for_signal(item, timeout=patience) or 0)

    run = await signalled_after_its_timeout(local, bid, 7)

    assert await run.result() == 0
    await eventually(lambda: "without reading these signals: {'item': 1}" in caplog.text)


async def test_the_documented_endings_see_signals_that_came_behind_another(app):
    @perdure.workflow
    async def batch() -> list[int]:
        return [await perdure.wait_for_signal(item), *await drain.function(timedelta(0))]

    @perdure.workflow
    async def cart() -> list[int]:
        items = []

        async def add(number: int) -> None:
            items.append(await book(number))

        perdure.on_signal(item, add)
        await perdure.wait_for_signal("checkout")
        await perdure.handlers_finished()
        return sorted(items)

    runs = await app.start(batch), await app.start(cart)
    await runs[1].signal("checkout")
    for run in runs:
        for number in (1, 2, 3):
            await run.signal(item, number)
    await app.work(batch, cart, book)

    assert [await run.result() for run in runs] == [[1, 2, 3]] * 2


async def signalled_after_its_activity(app, workflow):
    """The activity has a worker of its own, and ends while the workflow has none."""
    worker = await app.work(workflow)
    run = await app.start(workflow)
    await reaches(run, "activity_task_scheduled")
    await worker.stop()
    await app.work(book)
    await reaches(run, "activity_task_completed")
    await run.signal(item, 2)
    await app.work(workflow)
    return run


async def test_a_queue_that_a_handler_fills_is_worked_off(app):
    @perdure.workflow
    async def clerk() -> list[int]:
        waiting, booked = [1], []
        perdure.on_signal(item, waiting.append)
        while waiting:
            booked.append(await book(waiting.pop(0)))
        return booked

    run = await signalled_after_its_activity(app, clerk)

    assert await run.result() == [1, 2]
    replay(await run.history(), [clerk])


@pytest.mark.parametrize("tidies_up", [False, True])
async def test_a_late_signal_does_not_undo_a_finished_step(app, tidies_up):
    @perdure.workflow
    async def order() -> str:
        paying = asyncio.create_task(book(1))
        perdure.on_signal(item, lambda _: paying.cancel())
        try:
            return f"paid {await paying}"
        except asyncio.CancelledError:
            return f"aborted {tidies_up and await book(0)}"

    assert await (await signalled_after_its_activity(app, order)).result() == "paid 1"


async def test_a_signal_that_nobody_reads_changes_no_order(local):
    @perdure.workflow
    async def nap() -> str:
        await asyncio.sleep(2)
        return "slept"

    worker = await local.work(nap)
    run = await local.start(nap)
    await reaches(run, "timer_started")
    await worker.stop()
    await reaches(run, "timer_fired")
    await run.cancel()
    await run.signal("note")
    await local.work(nap)

    assert await run.result() == "slept"


async def test_every_signal_with_start_reaches_some_run_of_a_workflow_that_keeps_ending(app):
    await app.work(drain, book)
    chance, runs = random.Random(1), {}

    async def send(sender):
        for number in range(100 * sender, 100 * sender + 15):
            run = await app.client.signal_with_start(
                drain, MOMENT, queue=app.queue, id=f"{app.queue}{sender}", signal=item, value=number
            )
            runs[run.run_id] = run
            await asyncio.sleep(chance.uniform(0.01, 0.04))

    await asyncio.gather(*map(send, range(4)))

    booked = [number for run in runs.values() for number in await run.result()]
    assert sorted(booked) == [100 * sender + n for sender in range(4) for n in range(15)]


async def test_a_first_turn_sees_the_signals_of_the_run_before_and_then_its_own(local):
    @perdure.workflow
    async def glance(is_first: bool) -> list[int]:
        if is_first:
            perdure.continue_as_new(glance, False)
        return await drain.function(timedelta(0))

    first = await local.client.signal_with_start(
        glance, False, queue=local.queue, id="a", signal=item, value=1
    )
    second = await local.start(glance, True)
    for number in (2, 3):
        await second.signal(item, number)
    await local.work(glance, book)

    assert (await first.result(), await second.result()) == ([1], [2, 3])


async def test_an_update_with_start_that_meets_a_closing_run_starts_another(app):
    @perdure.workflow
    async def till() -> None:
        perdure.on_update("run", lambda: perdure.workflow_info().run_id)
        await perdure.wait_for_signal("close")

    closing = await app.start(till, id=app.queue)
    await closing.signal("close")
    asking = asyncio.create_task(
        app.client.update_with_start(till, queue=app.queue, id=app.queue, update="run")
    )
    await closing.describe()  # By now the update is waiting for the first task.
    await app.work(till)

    assert await asking == (await app.client.handle(app.queue).describe()).run_id != closing.run_id


@perdure.workflow
async def switch(laps: int) -> list[str]:
    heard = []
    if laps:
        perdure.continue_as_new(switch, laps - 1)
    await perdure.wait_for_signal("listen")
    perdure.on_signal("pause", lambda: heard.append("pause"))
    perdure.on_signal("resume", lambda: heard.append("resume"))
    await perdure.handlers_finished()
    await book(heard.index("resume"))
    return heard


async def switched(app, laps):
    run = await app.start(switch, laps)
    for name in ("pause", "resume", "pause", "listen"):
        await run.signal(name)
    await app.work(switch, book)
    return run


@pytest.mark.parametrize("laps", [0, 2])
async def test_signals_that_waited_reach_their_handlers_in_the_order_they_came(app, laps):
    assert await (await switched(app, laps)).result() == ["pause", "resume", "pause"]


async def test_a_turn_that_was_taken_name_by_name_replays_so(local, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Run, "follows", lambda *_: False)
        run = await switched(local, 0)
        assert await run.result() == ["pause", "pause", "resume"]

    replay(await run.history(), [switch])
