"""What the console says of feeds and review items, in each state that they come to."""

from datetime import timedelta

import pytest

from perdure import feeds
from perdure.core.time import SECOND
from tests.console.visitor import outcome, said

MINUTE = timedelta(minutes=1)


def ledger(version=1, **options):
    feed = feeds.Feed("ledger", **options)

    @feed.source
    def events_after(cursor):
        return [] if cursor else [feeds.Event(1, b"{}")]

    @feed.projector(feeds.Table("balances", int), version=version)
    def balances(event, table):
        if version > 1:
            raise ValueError("no account")

    return feed


async def test_feed_that_is_current_and_then_loses_its_source(browser, empty):
    def down(cursor):
        raise ConnectionError("the bank is down")

    feed = ledger(limits=[feeds.Limit(100, timedelta(hours=1))], failures=1, cooldown=MINUTE * 10)
    feed.reaction(name="notify")(lambda event: None)
    url = empty.url("feeds")
    async with feed.poller(empty.client) as poller:
        while not await poller.poll():
            pass
        await poller.derive()
        page = await browser.read(url)
    for words in ("ledger OK", "version 1 Current", "notify reaction Current", "of 100 requests"):
        assert words in page
    with pytest.raises(feeds.SourceError):
        await feed.once(empty.client, source=down)
    page = await browser.read(url)
    for words in ("Breaker Open", "failed 1 time:", "the bank is down", "The next probe is in "):
        assert words in page
    empty.engine.node.clock.advance(3600 * SECOND)
    page = await browser.read(url)
    for words in ("A probe is due.", "In doubt", "No process is polling it."):
        assert words in page


async def test_partial_replica_that_has_never_caught_up_has_no_known_lag(browser, empty):
    feed = ledger()
    async with feed.poller(empty.client, after=7):
        page = await browser.read(empty.url("feeds"))
    assert "Unknown Events, a partial replica 0" in page


async def test_replay_and_reaction_that_stop_say_where(browser, empty):
    await ledger().once(empty.client)
    feed = ledger(version=2)
    feed.reaction(name="notify", backfill=True)(lambda event: 1 / 0)
    with pytest.raises(feeds.Stopped):
        await feed.once(empty.client)
    page = await browser.read(empty.url("feeds"))
    assert "Replaying as version 2: 0 of 1 event. At event 1: ValueError" in page
    assert "notify reaction At event 1: ZeroDivisionError" in page


@pytest.fixture
async def review(empty):
    await ledger().once(empty.client)
    return (await ledger().archive(empty.client)).review


async def test_item_is_corrected_and_accepted(browser, empty, review):
    figures = {"assets": 1400, "audited": False}
    item = await review.submit("statement", None, "it is blurred", figures=figures)
    url = empty.url("item", feed="ledger", item=item.id)
    assert "The document could not be had." in await browser.read(url, "scan")
    assert "Compare" not in await browser.read(url, "verdict")
    wrong = await browser.submit(url, "decide", decision="approve", figure1="yes")
    assert outcome(wrong) == (400, "Audited is true or false")
    typed = {"figure0": "1 900", "figure1": " TRUE", "note": "checked by phone"}
    decided = await browser.submit(url, "decide", decision="approve", **typed)
    assert outcome(decided) == (200, "Accepted statement. ")
    decision = (await review.get("statement", None)).decision
    assert decision.figures == {"assets": 1900, "audited": True}
    page = await browser.open(url)
    assert said(page, "verdict").startswith("Accepted by ")
    assert "checked by phone Why it came to review: it is blurred" in said(page, "verdict")
    assert page.xpath("//input[@readonly]/@value") == ["1 900", "True"]
    assert "Nothing to review" in said(await browser.follow(page, "Back to the queue"), "items")


async def test_items_that_are_rejected_or_withdrawn_say_so(browser, empty, review):
    rejected, withdrawn = [await review.submit(name, None, "it is blurred") for name in "ab"]
    url = empty.url("item", feed="ledger", item=rejected.id)
    assert outcome(await browser.submit(url, "decide", decision="reject")) == (200, "Rejected a. ")
    assert (await browser.read(url, "verdict")).startswith("Rejected by ")
    await review.withdraw("b", None)
    verdict = await browser.read(empty.url("item", feed="ledger", item=withdrawn.id), "verdict")
    assert verdict.startswith("Withdrawn by the code that submitted it")
