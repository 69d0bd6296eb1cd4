"""Cancellations that come twice, or at a bad time, neither reorder nor skip a compensation."""

import asyncio
import threading
from contextlib import suppress

import pytest

import perdure
from perdure.sdk.run import Run
from perdure.testing import replay
from tests.harness import eventually
from tests.sdk.conftest import reaches


class Till:
    """A charge on a thread, which cannot be interrupted and goes through when it is let."""

    def __init__(self):
        self.ledger, self.let_through = [], threading.Event()

    def charge(self) -> None:
        self.ledger.append("charging")
        self.let_through.wait(60)
        self.ledger.append("charged")

    async def refund(self) -> None:
        self.ledger.append("refunded")


@perdure.activity
def charge() -> None: ...


@perdure.activity
async def refund() -> None: ...


@perdure.workflow
async def charge_in_a_child() -> None:
    await charge()


@perdure.workflow
async def order(in_child: bool) -> None:
    paying = asyncio.create_task(charge_in_a_child() if in_child else charge())
    perdure.on_signal("give up", lambda: paying.cancel())
    perdure.on_query("is paying", lambda: not paying.done())
    try:
        await paying
    except asyncio.CancelledError:
        await refund()


@pytest.fixture
async def till(app):
    till = Till()
    activities = charge.implemented_by(till.charge), refund.implemented_by(till.refund)
    await app.work(order, charge_in_a_child, *activities)
    yield till
    till.let_through.set()


async def given_up_twice(app, till, in_child):
    run = await app.start(order, in_child)
    await eventually(lambda: till.ledger)
    for _ in range(2):
        await run.signal("give up")
        is_paying = await run.query("is paying")
    return run, is_paying


@pytest.mark.parametrize("in_child", [False, True])
async def test_a_second_cancellation_does_not_let_a_refund_overtake_the_charge(app, till, in_child):
    run, is_paying = await given_up_twice(app, till, in_child)
    till.let_through.set()
    await run.result()

    assert is_paying and till.ledger == ["charging", "charged", "refunded"]
    replay(await run.history(), [order])


async def test_a_turn_in_which_it_did_replays_so(app, till, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(Run, "follows", lambda *_: False)
        run, _ = await given_up_twice(app, till, False)
        await run.result()
    assert till.ledger == ["charging", "refunded"]

    replay(await run.history(), [order])


async def test_uninterrupted_work_outlasts_the_cancellation_that_a_task_group_repeats(app, till):
    async def fail_to_stop():
        try:
            await asyncio.sleep(3600)
        finally:
            raise ValueError("no way back")

    @perdure.workflow
    async def grouped() -> None:
        try:
            async with asyncio.TaskGroup() as group:
                group.create_task(fail_to_stop())
        finally:
            await perdure.uninterrupted(refund())

    other = f"{app.queue}-grouped"
    await app.work(grouped, refund.implemented_by(till.refund), queue=other)
    run = await app.client.start(grouped, queue=other)
    await reaches(run, "timer_started")
    await run.cancel()

    with pytest.raises(perdure.WorkflowCancelled):
        await run.result()
    assert till.ledger == ["refunded"]


async def cancelled_as_it_waits(app, workflow, *args):
    await app.work(workflow)
    run = await app.start(workflow, *args)
    await reaches(run, "workflow_task_completed")
    await run.cancel()
    await run.signal("go")
    with pytest.raises(perdure.WorkflowCancelled):
        await asyncio.wait_for(run.result(), 30)


@pytest.mark.parametrize("ending", ["fails", "continues"])
async def test_a_cancellation_outlives_uninterrupted_work_however_that_ends(local, ending):
    @perdure.workflow
    async def subscription(is_first: bool) -> None:
        async def month():
            await perdure.wait_for_signal("go")
            if ending == "continues":
                perdure.continue_as_new(subscription, False)
            raise ValueError("declined")

        if is_first:
            with suppress(ValueError):
                await perdure.uninterrupted(month())
        await asyncio.sleep(3600)

    await cancelled_as_it_waits(local, subscription, True)


async def test_a_handler_that_continues_as_new_during_the_cleanup_passes_the_cancellation_on(local):
    @perdure.workflow
    async def session(is_first: bool) -> None:
        perdure.on_signal("go", lambda: perdure.continue_as_new(session, False))
        try:
            await asyncio.sleep(3600)
        finally:
            await asyncio.sleep(3600 * is_first)

    await cancelled_as_it_waits(local, session, True)
