"""Crashes, rivals and pauses: each event is stored and applied once."""

import asyncio
import os
import signal
import subprocess
import sys

import pytest

from perdure import feeds
from perdure.api.errors import FailedPrecondition, Unavailable
from perdure.feeds import poller as pollers
from perdure.feeds import tenure
from tests.feeds.bank import Bank, payment
from tests.feeds.conftest import balances, running, skip
from tests.harness import eventually


@pytest.fixture(autouse=True)
def look_often(monkeypatch):
    monkeypatch.setattr(pollers, "LOOK_S", 0.02)
    monkeypatch.setattr(tenure, "LOOK_S", 0.02)


async def test_sigkill_in_the_middle_of_a_batch(site, database, bank):
    process = await asyncio.create_subprocess_exec(
        sys.executable, "-m", "tests.feeds.crashing", database
    )
    assert await process.wait() == -signal.SIGKILL
    feed = bank.feed()
    status = await feed.status(site.client)
    assert (status.checkpoint, status.events) == (5, 3)

    skip(site, 15)
    status = await feed.once(site.client)

    assert bank.asked[0] == 5
    assert (status.checkpoint, status.events, status.poller) == (31, 7, None)
    await feed.replay(site.client)
    assert await balances(feed, site.client) == {"ann": 7}


async def test_of_two_pollers_one_works_and_the_other_takes_over(open_site, database):
    events = [payment(id) for id in range(1, 31)]
    sites, banks = [await open_site(database) for _ in "ab"], [Bank(events), Bank(events)]
    rivals = [
        asyncio.create_task(bank.feed().run(site.client))
        for bank, site in zip(banks, sites, strict=True)
    ]

    async def reaches(cents):
        return await balances(banks[0].feed(), sites[0].client) == {"ann": cents}

    try:
        await eventually(lambda: reaches(30))
        [winner] = [number for number, bank in enumerate(banks) if bank.asked]
        rivals[winner].cancel()
        await asyncio.wait([rivals[winner]])
        banks[1 - winner].events.append(payment(31))
        skip(sites[1 - winner], 10)
        await eventually(lambda: reaches(31))
        assert banks[1 - winner].asked[0] == 30
    finally:
        for rival in rivals:
            rival.cancel()
        await asyncio.wait(rivals)


async def test_a_holder_that_wakes_after_losing_its_lease_writes_nothing(open_site, database, bank):
    """Its own clock has stood still, so only the database can tell it."""
    sleeper, successor = await open_site(database), await open_site(database)
    wake = asyncio.Event()

    async def answer_late():
        await wake.wait()
        return [payment(6, cents=1000), payment(99)]

    stale = Bank(bank.events)
    async with stale.feed().poller(sleeper.client) as poller:
        await poller.poll()
        stale.script = [answer_late]
        polling = asyncio.create_task(poller.poll())
        await eventually(lambda: len(stale.asked) == 2)

        skip(successor, 3600)
        feed = bank.feed()
        before = await feed.once(successor.client)
        wake.set()

        for work in polling, poller.poll(), poller.derive():
            with pytest.raises(feeds.LeaseLost):
                await work

    after = await feed.status(successor.client)
    assert (after.checkpoint, after.events, after.review) == (31, 7, before.review)
    assert len(stale.asked) == 2
    assert await balances(feed, successor.client) == {"ann": 7}


async def test_a_process_that_was_stopped_wakes_and_writes_nothing(site, database, bank):
    command = [sys.executable, "-m", "tests.feeds.pausing", database]
    feed = bank.feed()
    with subprocess.Popen(command, stdout=subprocess.PIPE, text=True) as process:
        try:
            assert os.WIFSTOPPED(
                (await asyncio.to_thread(os.waitpid, process.pid, os.WUNTRACED))[1]
            )
            skip(site, 15)
            await feed.once(site.client)
            process.send_signal(signal.SIGCONT)
            assert (await asyncio.to_thread(process.communicate, timeout=60))[0] == "lost\n"
        finally:
            process.kill()

    status = await feed.status(site.client)
    assert (bank.asked[0], status.checkpoint, status.events, status.problems) == (5, 31, 7, [])
    assert await balances(feed, site.client) == {"ann": 7}


async def test_once_gives_up_on_a_holder_that_is_alive(memory_site, bank):
    async def gave_up():
        skip(memory_site, 4)
        await poller.poll()
        return second.done()

    async with bank.feed().poller(memory_site.client) as poller:
        second = asyncio.create_task(Bank().feed().once(memory_site.client))
        await eventually(gave_up)
    with pytest.raises(FailedPrecondition, match="has a poller"):
        await second


@pytest.mark.parametrize("committed", [False, True])
async def test_a_poller_rides_out_commits_that_fail(memory_site, monkeypatch, committed):
    """Every seventh write fails, before its commit or after it."""
    database, writes = memory_site.engine.node.database, []
    write = database.write

    async def flaky(plan):
        writes.append(plan)
        if len(writes) % 7:
            return await write(plan)
        if committed:
            await write(plan)
        raise Unavailable("the reply was lost")

    async def done():
        skip(memory_site, 1)
        return (await balances(feed, memory_site.client)).get("ann", 0) >= 30

    monkeypatch.setattr(database, "write", flaky)
    feed = Bank([payment(id) for id in range(1, 31)]).feed()
    async with running(feed, memory_site.client):
        await eventually(done)
    monkeypatch.undo()

    assert (await feed.status(memory_site.client)).events == 30
    assert await balances(feed, memory_site.client) == {"ann": 30}
