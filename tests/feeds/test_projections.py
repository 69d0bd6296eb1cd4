import asyncio
import json
import random
import uuid
from copy import copy

import pytest

from perdure import feeds
from perdure.feeds import generations, projectors, tenure
from perdure.feeds.routes import drop_projection, feed_status, replay_feed
from perdure.store.database import change, fetch
from tests.feeds.bank import ACCOUNTS, Account, Bank, apply, payment
from tests.feeds.conftest import balances, running, skip
from tests.harness import eventually


async def test_a_projection_is_what_a_plain_loop_over_the_events_gives(site):
    """Batches run on guesses, so this has reads that depend on reads, look-ups and deletes."""

    def project(paid, accounts, find=lambda accounts, town: accounts.find(town=town)):
        apply(paid, accounts)
        if town := paid.get("tax"):
            for name, account in find(accounts, town).items():
                apply({"account": f"n{account.cents % 40}", "cents": len(name)}, accounts)

    def find_plainly(accounts, town):
        return {name: copy(a) for name, a in sorted(accounts.items()) if a.town == town}

    rng = random.Random(8)
    towns = ["Brno", "Aš", "Aš 2", "a\0b"]
    extras = [{}, {"close": True}, *({key: t} for key in ("town", "town", "tax") for t in towns)]
    events = [
        payment(id, f"n{rng.randrange(40)}", rng.randrange(100), **rng.choice(extras))
        for id in range(1, 400)
    ]
    expected = {}
    for event in events:
        project(json.loads(event.data), expected, find_plainly)

    feed = Bank(events, page=57).feed(project)
    await feed.once(site.client)

    for _ in "first pass", "replay":
        view = await feed.projectors["balances"].view(site.client)
        assert {name: account async for name, account in view.items(ACCOUNTS)} == expected
        for town in towns:
            assert await view.find(ACCOUNTS, town=town) == find_plainly(expected, town)
        await feed.replay(site.client)


def doubled(paid, accounts):
    apply(paid | {"cents": 2 * paid["cents"]}, accounts)


def failing_at_bob(paid, accounts):
    apply(paid, accounts)
    if paid["account"] == "bob":
        raise KeyError("bob")


async def rows(site, table):
    return list(map(tuple, await site.engine.node.database.read(fetch(f"SELECT * FROM {table}"))))


async def test_a_faulty_projector_stops_and_a_new_version_replays_without_the_source(site, bank):
    bank.events[4] = payment(7, "bob")
    faulty = bank.feed(failing_at_bob)
    with pytest.raises(feeds.Stopped, match="at event 7: KeyError in failing_at_bob"):
        await faulty.once(site.client)

    status = await site.remote(feed_status, "bank")
    assert (status.events, [problem.kind for problem in status.problems]) == (7, ["projector"])
    assert await balances(faulty, site.client) == {"ann": 4}
    with pytest.raises(feeds.Unknown, match="has stopped"):
        await faulty.projectors["balances"].view(site.client)

    replica = await rows(site, "feed_chunks")
    bank.asked.clear()
    fixed = bank.feed(doubled, version=2)
    async with fixed.poller(site.client) as poller:
        await poller.derive()

    assert await balances(fixed, site.client) == {"ann": 12, "bob": 2}
    assert (await fixed.projectors["balances"].view(site.client)).freshness.version == 2
    assert (bank.asked, await rows(site, "feed_chunks")) == ([], replica)


async def test_an_event_that_cannot_be_parsed_is_stored_and_not_skipped(memory_site, bank):
    bank.events[4] = feeds.Event(7, b"account=ann")
    feed = bank.feed()
    with pytest.raises(feeds.Stopped, match="at event 7: JSONDecodeError"):
        await feed.once(memory_site.client)
    assert await balances(feed, memory_site.client) == {"ann": 4}

    feed.parse = lambda _: {"account": "ann", "cents": 1}
    await feed.once(memory_site.client)
    assert await balances(feed, memory_site.client) == {"ann": 7}


async def test_readers_see_the_old_projection_whole_until_the_new_one_is(site, monkeypatch):
    monkeypatch.setattr(tenure, "STRETCH_EVENTS", 1)
    monkeypatch.setattr(generations, "PURGE_ROWS", 2)
    bank = Bank([payment(id, f"n{id % 9}", town="Aš") for id in range(1, 46)])
    old, new = bank.feed(), bank.feed(doubled, version=2)
    await old.once(site.client)
    early = await old.projectors["balances"].view(site.client)

    replaying, totals = asyncio.create_task(new.replay(site.client)), []
    while not totals or totals[-1] != 90:
        view = await old.projectors["balances"].view(site.client)
        totals.append(sum(a.cents for a in (await view.find(ACCOUNTS, town="Aš")).values()))
    await replaying
    assert set(totals) == {45, 90}
    assert await early.get(ACCOUNTS, "n1") == Account(5, "Aš")

    skip(site, projectors.GRACE / 1e9)
    await new.once(site.client)
    assert len(await rows(site, "feed_records")) == len(await rows(site, "feed_terms")) == 9
    with pytest.raises(feeds.Unknown, match="was replaced"):
        await early.get(ACCOUNTS, "n1")


async def test_a_stretch_that_is_begun_early_sees_the_one_before_and_is_parsed_once(
    site, monkeypatch
):
    monkeypatch.setattr(tenure, "STRETCH_EVENTS", 1)
    bank = Bank([*(payment(id) for id in range(1, 11)), payment(11, "bob"), payment(12)])
    feed, parsed = bank.feed(), []
    feed.parse = lambda event: parsed.append(event.id) or json.loads(event.data)
    feed.projector(ACCOUNTS, name="faulty")(failing_at_bob)
    feed.reaction(name="idle")(lambda _: None)
    async with feed.poller(site.client) as poller:
        while not await poller.poll():
            pass
        with pytest.raises(feeds.Stopped, match="at event 11"):
            await poller.derive()

    faulty = await feed.projectors["faulty"].view(site.client, despite_doubts=True)
    assert await faulty.get_many(ACCOUNTS, ["ann", "bob"]) == {"ann": Account(10)}
    assert await balances(feed, site.client) == {"ann": 11, "bob": 1}
    assert parsed == list(range(1, 13))


async def test_a_faulty_new_version_does_not_replace_the_old(memory_site, bank):
    bank.events[4] = payment(7, "bob")
    await bank.feed().once(memory_site.client)
    with pytest.raises(feeds.Stopped):
        await bank.feed(failing_at_bob, version=2).once(memory_site.client)

    assert await balances(bank.feed(), memory_site.client) == {"ann": 6, "bob": 1}
    assert (await bank.feed().once(memory_site.client)).problems == []


async def test_code_that_does_not_fit_stops_until_a_replay_is_asked_for(memory_site, bank):
    client = memory_site.client
    await bank.feed(doubled, version=2).once(client)
    with pytest.raises(feeds.Stopped, match="raise the version"):
        await bank.feed(version=2, table=feeds.Table("accounts", Account)).once(client)
    assert (await bank.feed(doubled, version=2).once(client)).problems == []
    older = bank.feed()
    with pytest.raises(feeds.Stopped, match="the code has version 1"):
        await older.once(client)
    assert await balances(older, client) == {"ann": 14}

    async def replayed():
        return await balances(older, client) == {"ann": 7}

    await memory_site.remote(replay_feed, "bank")
    async with running(older, client):
        await eventually(replayed)


@pytest.mark.parametrize(
    ("key", "record", "why"),
    [
        (7, Account(1), "is text, not int"),
        ("k" * 1001, Account(1), "1000 bytes"),
        ("k", Account("1"), "`int`"),
    ],
    ids=["key", "long", "record"],
)
async def test_what_could_not_be_read_back_stops_at_its_event(memory_site, bank, key, record, why):
    feed = bank.feed(lambda _, accounts: accounts.__setitem__(key, record))
    with pytest.raises(feeds.Stopped, match=f"at event 1: .*{why}"):
        await feed.once(memory_site.client)


async def test_an_impure_projector_that_only_writes_still_ends(memory_site, bank):
    feed = bank.feed(lambda paid, accounts: apply(paid | {"account": str(uuid.uuid4())}, accounts))
    await feed.once(memory_site.client)
    assert list((await balances(feed, memory_site.client)).values()) == [1] * 7


@pytest.mark.parametrize(
    "damage", ["UPDATE feed_chunks SET events = x'00'", "DELETE FROM feed_chunks"]
)
async def test_a_damaged_replica_stops_a_replay_and_the_old_projection_stays(
    memory_site, bank, damage
):
    feed = bank.feed()
    await feed.once(memory_site.client)
    await memory_site.engine.node.database.write(change(f"{damage} WHERE last_position = 6"))
    with pytest.raises(feeds.Stopped, match="restore a backup"):
        await feed.replay(memory_site.client)
    assert await balances(feed, memory_site.client) == {"ann": 7}


async def test_a_dropped_projection_is_unknown_and_its_rows_go(memory_site, bank):
    feed = bank.feed()
    await feed.once(memory_site.client)
    balances = feed.projectors.pop("balances")

    assert (await memory_site.remote(drop_projection, "bank", "balances")).projections == []
    await feed.once(memory_site.client)

    assert await rows(memory_site, "feed_records") == []
    with pytest.raises(feeds.Unknown, match="not been built"):
        await balances.view(memory_site.client)


async def test_a_replay_ends_though_the_source_is_never_quiet(memory_site, monkeypatch):
    monkeypatch.setattr(tenure, "STRETCH_EVENTS", 1)
    bank = Bank(page=1, events=[payment(1), payment(2)])
    await bank.feed().once(memory_site.client)
    bank.events += [payment(id) for id in range(3, 9)]
    new = bank.feed(doubled, version=2)
    async with new.poller(memory_site.client) as poller:
        for _ in range(5):
            await poller.poll()
            await poller.derive_once()
    view = await new.projectors["balances"].view(memory_site.client)
    assert (view.freshness.version, view.freshness.event_id) == (2, 5)


@pytest.mark.parametrize("length", [50, 200])
async def test_a_chain_of_references_is_followed_up_to_a_limit(memory_site, length):
    def follow(paid, accounts):
        if paid["account"] == "build":
            for n in range(length):
                accounts[str(n)] = Account(n + 1)
        else:
            n = 0
            while link := accounts.get(str(n)):
                n = link.cents
            accounts["end"] = Account(n)

    feed = Bank([payment(1, "build"), payment(2)], page=1).feed(follow)
    if length == 50:
        await feed.once(memory_site.client)
        assert (await balances(feed, memory_site.client))["end"] == 50
    else:
        with pytest.raises(feeds.Stopped, match="at event 2: the projector does not settle"):
            await feed.once(memory_site.client)
