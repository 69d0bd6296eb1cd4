"""The source is down, or answers wrongly: a failure is never recorded as a result."""

import asyncio
from datetime import UTC, datetime, timedelta
from itertools import pairwise

import pytest

from perdure import feeds
from perdure.api.errors import FailedPrecondition
from perdure.engine import Caller
from perdure.feeds.health import feed_findings
from perdure.feeds.routes import get_feed_document, list_review_items
from perdure.operator.desk import Desk
from tests.feeds.bank import ACCOUNTS, Bank, payment
from tests.feeds.conftest import balances, running, skip
from tests.harness import eventually


async def findings(site):
    namespace = await site.engine.node.namespaces.named("default")
    return await feed_findings(Desk(site.engine, namespace, Caller()))


async def test_an_outage_opens_the_breaker_changes_nothing_and_alerts(site, bank):
    feed = bank.feed()
    await feed.once(site.client)
    assert not (await findings(site)).alerts
    bank.events.append(payment(40))
    bank.script = [ConnectionRefusedError("down")] * 6
    bank.asked.clear()

    for failures in range(1, 6):  # Each is a new poller, as after a restart.
        with pytest.raises(feeds.SourceError, match="down"):
            await feed.once(site.client)
        breaker = (await feed.status(site.client)).breaker
        assert breaker.consecutive_failures == failures
        assert breaker.state == ("open" if failures == 5 else "closed")
    with pytest.raises(feeds.SourceError, match="left alone"):
        await feed.once(site.client)
    assert bank.asked == [31] * 5

    skip(site, 301)
    with pytest.raises(feeds.SourceError, match="down"):  # The probe.
        await feed.once(site.client)
    status, found = await feed.status(site.client), await findings(site)
    assert (status.checkpoint, status.events, status.breaker.state) == (31, 7, "open")
    assert [alert.family for alert in found.alerts] == ["feed_lag", "feed_source"]
    assert [check.status for check in found.checks] == ["warning"]
    assert {s.metric.name: s.value for s in found.samples}["perdure_feed_lag_seconds"] > 300
    with pytest.raises(feeds.Unknown, match="too far behind"):
        await feed.projectors["balances"].view(site.client)

    skip(site, 30)
    status = await feed.once(site.client)
    assert (status.checkpoint, status.breaker.state, status.problems) == (40, "closed", [])
    assert await balances(feed, site.client) == {"ann": 8}


async def test_no_bad_reply_moves_the_checkpoint_or_passes_for_caught_up(site, bank):
    good = payment(6)
    replies = [
        feeds.SourceError("error code WS1"),
        ValueError("not XML \0 \ud800"),
        asyncio.Event().wait,
        None,
        b"",
        "",
        {},
        iter([]),
        [good, None],
        [good, feeds.Event(7, "text")],
        [good, feeds.Event("7", b"")],
        [good, feeds.Event(1 << 63, b"")],
        [good, feeds.Event(7, b"", datetime(2020, 1, 1))],
        feeds.Batch([good], cursor=1.5),
        feeds.Batch([good], caught_up="false"),
    ]
    feed = bank.feed(failures=100, timeout=timedelta(seconds=60))
    async with feed.poller(site.client) as poller:
        await poller.poll()
        await poller.derive()
        feed.timeout = timedelta(milliseconds=1)
        for reply in replies:
            bank.script = [reply]
            with pytest.raises(feeds.SourceError):
                await poller.poll()

    status = await feed.status(site.client)
    assert (status.checkpoint, status.events, status.caught_up_at) == (5, 3, None)
    assert status.breaker.consecutive_failures == len(replies)
    with pytest.raises(feeds.Unknown, match="not caught up"):
        await feed.projectors["balances"].view(site.client)


async def test_a_running_poller_backs_off_and_recovers_by_itself(memory_site, bank):
    site, times = memory_site, []

    async def refuse():
        times.append(site.engine.node.clock.now() / 1e9)
        raise OSError

    async def recovered():
        skip(site, 0.5)
        return len(bank.asked) > 6 and await balances(feed, site.client) == {"ann": 7}

    bank.script = [refuse] * 6
    feed = bank.feed()
    async with running(feed, site.client):
        await eventually(recovered)

    pauses = [later - earlier for earlier, later in pairwise(times)]
    assert all(pause >= least for pause, least in zip(pauses, [0.5, 1, 2, 4, 30], strict=True))


async def test_a_repeated_batch_changes_nothing_and_endless_repeats_are_a_failure(site, bank):
    first = bank.events[:3]
    bank.script = [first, first, [*bank.events[1:5], bank.events[4]]]
    feed = bank.feed()
    status = await feed.once(site.client)
    assert (status.events, status.review.pending) == (7, 0)
    assert await balances(feed, site.client) == {"ann": 7}

    bank.script = [first] * 10
    with pytest.raises(feeds.SourceError, match="keeps sending"):
        await feed.once(site.client)
    after = await feed.status(site.client)
    assert (after.checkpoint, after.caught_up_at) == (31, status.caught_up_at)


async def test_a_known_id_with_other_content_is_surfaced_and_a_filled_gap_is_kept(site, bank):
    feed = bank.feed()
    await feed.once(site.client)
    forged = payment(5, cents=1000)
    bank.script = [[forged, payment(8, cents=10)], [forged]]

    status = await feed.once(site.client)
    await feed.replay(site.client)

    assert await balances(feed, site.client) == {"ann": 17}
    assert (status.checkpoint, [problem.kind for problem in status.problems]) == (31, ["conflict"])
    [item] = (await site.remote(list_review_items, "bank")).items
    assert (await site.remote(get_feed_document, "bank", item.document)).content == forged.data


async def test_text_ids_and_opaque_cursors(site):
    pages = {
        None: feeds.Batch([payment("evt_z"), payment("evt_\0")], cursor="page 2"),
        "page 2": feeds.Batch([], cursor="page 3", caught_up=False),
        "page 3": feeds.Batch([payment("evt_z"), payment("evt_a")], "page 4", caught_up=True),
    }
    feed = Bank().feed(beginning=None)
    status = await feed.once(site.client, source=pages.get)
    assert (status.checkpoint, status.events) == ("page 4", 3)
    assert await balances(feed, site.client) == {"ann": 3}


async def test_a_replica_that_began_late_never_answers_not_found(memory_site, bank):
    client, feed = memory_site.client, bank.feed()
    await feed.once(client, after=6)
    await feed.once(client)
    with pytest.raises(FailedPrecondition, match="begins after 6"):
        await feed.once(client, after=0)

    with pytest.raises(feeds.Unknown, match="does not begin"):
        await feed.projectors["balances"].view(client)
    view = await feed.projectors["balances"].view(client, despite_doubts=True)
    assert (view.freshness.doubts, view.freshness.event_id) == (["partial"], 31)
    assert (await view.get(ACCOUNTS, "ann")).cents == 3


async def test_during_a_backfill_the_lag_is_that_of_the_latest_events(memory_site):
    now = datetime.now(UTC)
    dates = [now - timedelta(days=2), now + timedelta(days=9), now + timedelta(days=9)]
    bank = Bank([feeds.Event(id, b"", at) for id, at in enumerate(dates, 1)], page=2)
    feed = bank.feed()
    async with feed.poller(memory_site.client) as poller:
        for _ in range(2):
            await poller.poll()
            assert (await feed.status(memory_site.client)).lag_seconds // 86_400 == 2


async def test_a_budget_is_shared_survives_restarts_and_keeps_a_share_for_polling(site):
    bank = Bank()
    limits = [feeds.Limit(10, timedelta(hours=1)), feeds.Limit(13, timedelta(days=1))]
    feed = bank.feed(limits=limits)
    await feed.once(site.client)
    budget = (await feed.archive(site.client)).budget

    waits = await asyncio.gather(*(budget.try_take() for _ in range(12)))
    assert waits.count(None) == 8
    assert all(wait is None or wait > timedelta(minutes=55) for wait in waits)
    await feed.once(site.client)

    async with feed.poller(site.client) as poller:
        polling = asyncio.create_task(poller.poll())
        await asyncio.wait([polling], timeout=0.1)
        assert len(bank.asked) == 2
        skip(site, 3602)
        await polling
    await budget.take()
    assert await budget.try_take() > timedelta(hours=22)
    assert [each.used for each in (await feed.status(site.client)).budgets] == [2, 12]
