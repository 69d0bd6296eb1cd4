"""An update is deferred for speed, which a projector must not be able to tell."""

import gc
import random

import pytest

from perdure import feeds
from perdure.feeds.tables import Rows
from tests.feeds.bank import Account, Bank, payment
from tests.feeds.conftest import balances


def credit(account, cents, town=None):
    account = account or Account(0)
    return Account(account.cents * 3 % 1009 + cents, town or account.town)


def mixed(update):
    def project(paid, accounts):
        name = paid["account"]
        match paid["cents"] % 8:
            case 0:
                del accounts[name]
            case 1:
                accounts["copy"] = accounts.get(name, Account(0))
            case 2:
                update(accounts, name, credit, len(accounts.find(town="Brno")))
            case _:
                update(accounts, name, credit, paid["cents"], paid["town"])

    return project


async def test_updates_give_what_reading_and_assigning_give(open_site):
    def at_once(accounts, key, change, *args):
        accounts[key] = change(accounts.get(key), *args)

    chance = random.Random(1)
    events = [
        payment(
            id, chance.choice("abcdef"), chance.randrange(99), town=chance.choice(["Brno", "Aš"])
        )
        for id in range(1, 300)
    ]
    results = []
    for update in (at_once, feeds.Draft.update):
        client = (await open_site(":memory:")).client
        feed = Bank(events, page=17).feed(mixed(update))
        await feed.once(client)
        results.append(await balances(feed, client))
    assert results[0] == results[1] != {}


async def test_a_batch_of_updates_runs_once(memory_site, bank):
    runs = []

    def project(paid, accounts):
        runs.append(paid)
        accounts.update("ann", credit, 1)

    await bank.feed(project).once(memory_site.client)
    assert len(runs) == len(bank.events)


@pytest.mark.parametrize("read_later", [False, True])
async def test_an_update_that_raises_stops_at_its_own_event(memory_site, read_later):
    def project(paid, accounts):
        if read_later:
            accounts.get("ann")
        accounts.update("ann", credit, paid["cents"])

    feed = Bank([payment(1), payment(2, cents="two"), payment(3)]).feed(project)
    with pytest.raises(feeds.Stopped, match="at event 2: TypeError in credit"):
        await feed.once(memory_site.client)
    assert await balances(feed, memory_site.client) == {"ann": 1}


async def test_a_batch_is_freed_without_a_garbage_collection(open_site):
    def project(paid, accounts):
        accounts.update(paid["account"], credit, paid["cents"])

    feed = Bank([payment(id, "a", 1) for id in range(1, 50)], page=5).feed(project)
    gc.collect()
    gc.disable()
    try:
        await feed.once((await open_site(":memory:")).client)
        assert [each for each in gc.get_objects() if type(each) is Rows] == []
    finally:
        gc.enable()
