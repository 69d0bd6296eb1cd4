import pytest

import perdure
from perdure import feeds
from perdure.engine.retention import NOTICE
from perdure.feeds.routes import decide_review_item
from perdure.operator.backups import back_up
from perdure.operator.restores import restore
from perdure.operator.routes import create_namespace, delete_namespace
from perdure.sdk.connection import Connection
from perdure.store import retention
from perdure.store.database import change, fetch
from tests.conftest import _new_database
from tests.feeds.bank import payment
from tests.feeds.conftest import balances
from tests.feeds.test_review import SCAN, submit


async def test_a_restore_keeps_what_cannot_be_worked_out_and_gives_the_same_projections(
    site, open_site, database, backend, request, tmp_path, bank
):
    feed = bank.feed()
    feed.reaction(name="notify")(lambda _: feeds.start("audit", queue="q"))
    await feed.once(site.client)
    archive = await feed.archive(site.client)
    await archive.notes.put("figures/1", {"assets": 5})
    item = await submit(archive, debts=1000)
    item = await site.local(decide_review_item, "bank", item.id, "approve")
    await site.engine.node.database.write(change("DELETE FROM feed_records"))
    async with feed.poller(site.client):
        await back_up(database, tmp_path / "backup")

    result = await restore(tmp_path / "backup", copy := _new_database(backend, request))

    steps = {step.name: step.message for step in result.record.steps if step.ok}
    assert steps["feeds"].startswith("bank: 7 events and 2 documents are whole")
    client = (await open_site(copy)).client
    archive = await feed.archive(client)
    assert await archive.review.get(item.subject, item.document) == item
    assert (await archive.documents.get(item.document)).content == SCAN
    assert await archive.notes.starting_with("figures/", dict) == {"figures/1": {"assets": 5}}
    assert (await feed.status(client)).poller is None
    with pytest.raises(feeds.Unknown, match="not been built"):
        await feed.projectors["balances"].view(client)

    bank.asked.clear()
    await feed.replay(client)
    assert (await balances(feed, client), bank.asked) == ({"ann": 7}, [])
    bank.events.append(payment(40))
    await feed.once(client)
    assert (bank.asked[0], await client.count()) == (31, 8)


@pytest.mark.parametrize("damage", ["feed_chunks SET events", "feed_documents SET content"])
async def test_a_restore_fails_on_what_was_damaged_before_the_backup(
    open_site, tmp_path, bank, damage
):
    site, feed = await open_site(db := str(tmp_path / "live.db")), bank.feed()
    await feed.once(site.client)
    await submit(await feed.archive(site.client))
    await site.engine.node.database.write(change(f"UPDATE {damage} = $1", b"rot"))
    await back_up(db, tmp_path / "backup")

    result = await restore(tmp_path / "backup", str(tmp_path / "copy.db"))

    assert [step.name for step in result.record.steps if not step.ok] == ["feeds"]


async def test_a_deleted_namespace_s_replica_goes_a_page_at_a_time(site, bank, monkeypatch):
    node, feed = site.engine.node, bank.feed()
    await site.local(create_namespace, "doomed")
    for client in site.client, perdure.Client(Connection(site.engine, "doomed", embedded=True)):
        await feed.once(client)
        await submit(await feed.archive(client))
    doomed = (await node.namespaces.named("doomed")).id
    for table, (key, _) in list(retention.BULKY_TABLES.items()):
        monkeypatch.setitem(retention.BULKY_TABLES, table, (key, 1))

    async def rows(table):
        query = f"SELECT count(*) FROM {table} WHERE namespace_id = $1"
        return (await node.database.read(fetch(query, doomed)))[0][0]

    await site.local(delete_namespace, "doomed")
    chunks = []
    while await node.retention.purge_once(node.clock.now() + NOTICE):
        chunks.append(await rows("feed_chunks"))

    assert chunks == [2, 1, 0]
    assert {await rows(table) for table in retention.NAMESPACE_TABLES} == {0}
    await feed.replay(site.client)
    assert await balances(feed, site.client) == {"ann": 7}
