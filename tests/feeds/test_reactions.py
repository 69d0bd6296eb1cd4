import pytest
from temporalio.api.common.v1 import WorkflowExecution

from perdure import feeds
from perdure.api.errors import Unavailable
from perdure.feeds import reactions
from perdure.feeds.routes import list_review_items
from perdure.operator.routes import update_namespace
from tests.feeds.bank import Bank, payment
from tests.feeds.conftest import skip
from tests.harness import eventually


def reacting(bank, function, version=1, **options):
    feed = bank.feed(version=version)
    feed.reaction(name="notify", **options)(function)
    return feed


def audit_and_tell(paid):
    yield feeds.start("audit", paid["cents"], queue="q")
    yield feeds.signal_with_start(
        "clerk", queue="q", id="clerk", signal="paid", value=paid["cents"]
    )
    yield feeds.signal("clerk", "paid", -paid["cents"])


def crash(*_):
    raise Unavailable("it died with the requests sent, and its place not saved")


async def signals(client, id):
    history = await client.connection.read_history(WorkflowExecution(workflow_id=id))
    signalled = [event.workflow_execution_signaled_event_attributes for event in history]
    return [int(each.input.payloads[0].data) for each in signalled if each.signal_name]


async def test_each_event_acts_once_and_in_order_despite_a_crash_and_replays(site, monkeypatch):
    client, bank = site.client, Bank([payment(id, cents=id) for id in range(1, 6)])

    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="it died"):
        patch.setattr(reactions, "_commit", crash)
        await reacting(bank, audit_and_tell).once(client)
    assert await signals(client, "clerk") == [1, -1, 2, -2, 3, -3]
    await client.handle("bank/notify/1").terminate()  # Its ID is free again.

    await reacting(bank, audit_and_tell).once(client)
    feed = reacting(bank, audit_and_tell, version=2)
    await feed.once(client)
    status = await feed.replay(client)

    assert await signals(client, "clerk") == [1, -1, 2, -2, 3, -3, 4, -4, 5, -5]
    assert await client.count("WorkflowType = 'audit'") == 5
    assert (status.problems, status.reactions[0].events_behind) == ([], 0)


@pytest.mark.parametrize(("backfill", "started"), [(False, 1), (True, 8)])
async def test_a_new_reaction_leaves_history_alone_unless_asked(
    memory_site, bank, backfill, started
):
    await bank.feed().once(memory_site.client)
    bank.events.append(payment(40))
    feed = reacting(bank, lambda _: feeds.start("audit", queue="q"), backfill=backfill)
    await feed.once(memory_site.client)
    assert await memory_site.client.count() == started


async def test_what_the_engine_refuses_goes_to_review_and_the_rest_goes_on(memory_site):
    def react(paid):
        yield feeds.signal("nobody", "paid")
        yield feeds.start("audit", queue="q", id="taken")
        yield feeds.start("audit", queue="q", id="shared", if_finished="attach")

    status = await reacting(Bank([payment(1), payment(2)]), react).once(memory_site.client)

    assert [problem.kind for problem in status.problems] == ["undelivered"]
    page = await memory_site.local(list_review_items, "bank")
    assert sorted(item.subject for item in page.items) == [
        "event 1, from notify to the workflow nobody",
        "event 2, from notify to the workflow nobody",
        "event 2, from notify to the workflow taken",
    ]


@pytest.mark.parametrize("mistake", [{"queue": ""}, {"queue": "q", "id": "a\0b"}])
async def test_a_reaction_that_fails_stops_there_and_goes_on_when_fixed(memory_site, mistake):
    client, bank = memory_site.client, Bank([payment(id, cents=id) for id in (1, 2, 3)])

    def faulty(paid):
        return feeds.start("audit", **(mistake if paid["cents"] == 2 else {"queue": "q"}))

    with pytest.raises(feeds.Stopped, match="'notify' has stopped at event 2"):
        await reacting(bank, faulty).once(client)
    assert [p.kind for p in (await bank.feed().status(client)).problems] == ["reaction"]

    status = await reacting(bank, lambda _: feeds.start("audit", queue="q")).once(client)
    assert (await client.count(), status.problems) == (3, [])


async def test_a_repeated_signal_does_not_reach_a_new_workflow_with_the_same_id(site, monkeypatch):
    client = site.client
    feed = reacting(Bank([payment(1)]), lambda _: feeds.signal("clerk", "paid", 1))
    first = await client.start("clerk", queue="q", id="clerk")
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="it died"):
        patch.setattr(reactions, "_commit", crash)
        await feed.once(client)
    assert await signals(client, "clerk") == [1]
    await first.terminate()
    await client.start("clerk", queue="q", id="clerk")

    assert (await feed.once(client)).problems == []
    assert await signals(client, "clerk") == []


async def test_what_went_out_beside_a_failure_is_not_sent_again_once_its_run_is_gone(memory_site):
    client, bank = memory_site.client, Bank([payment(1, "a\0b"), payment(2)])
    with pytest.raises(feeds.Stopped):
        faulty = reacting(bank, lambda paid: feeds.start("audit", queue="q", id=paid["account"]))
        await faulty.once(client)

    async def is_gone():
        return await client.count() == 0

    await client.handle("ann").delete()
    await eventually(is_gone)
    await reacting(bank, lambda _: feeds.start("audit", queue="q")).once(client)

    assert [run.id async for run in client.list()] == ["bank/notify/1"]


async def test_what_was_in_doubt_for_longer_than_retention_is_not_sent_again(site, monkeypatch):
    client, bank = site.client, Bank([payment(1)])
    feed = reacting(bank, lambda _: feeds.start("audit", queue="q"))
    await site.local(update_namespace, "default", retention_days=1)
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="it died"):
        patch.setattr(reactions, "_commit", crash)
        await feed.once(client)
    await client.handle("bank/notify/1").terminate()
    skip(site, 86_401)
    await site.engine.node.retention.purge_once(site.engine.node.clock.now())
    assert await client.count() == 0

    bank.events.append(payment(2))
    status = await feed.once(client)

    assert [run.id async for run in client.list()] == ["bank/notify/2"]
    assert [problem.kind for problem in status.problems] == ["undelivered"]
    [item] = (await site.local(list_review_items, "bank")).items
    assert item.subject.startswith("event 1,") and "may or may not" in item.reason


async def test_a_refused_signal_is_not_sent_again_behind_later_requests(site, monkeypatch):
    def early_signal(paid):
        yield feeds.signal("clerk", "paid", 1)
        yield feeds.start("clerk", queue="q", id="clerk")
        yield feeds.signal("clerk", "paid", 2)

    async def send_and_crash(*arguments):
        await send_all(*arguments)
        crash()

    feed, send_all = reacting(Bank([payment(1)]), early_signal), reactions._send_all
    with monkeypatch.context() as patch, pytest.raises(Unavailable, match="it died"):
        patch.setattr(reactions, "_send_all", send_and_crash)
        await feed.once(site.client)
    status = await feed.once(site.client)

    assert (await signals(site.client, "clerk"), status.review.undelivered) == ([2], 1)
