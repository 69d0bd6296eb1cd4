import pytest

from perdure import feeds
from perdure.api.errors import NotFound
from perdure.feeds import routes
from tests.feeds.bank import Bank, payment


def about(topic, id, cents=1, **more):
    return feeds.Event(id, payment(id, cents=cents).data, about=topic, **more)


async def test_a_withheld_topic_is_not_passed_on_whenever_it_was_stored(site):
    bank = Bank([about("ann", 1)])
    feed = bank.feed()
    await feed.once(site.client)
    archive = await feed.archive(site.client)

    async def submit(topic, text):
        digest = await archive.documents.put(text.encode(), about=topic)
        return await archive.review.submit(text, digest, "Unsure.", about=topic)

    before, kept = await submit("ann", "before"), await submit("bob", "kept")
    bank.events.append(about("ann", 2, withholds=True))
    bank.script.append([about("ann", 1, cents=99)])  # A conflict, whose item quotes the event.
    status = await feed.once(site.client)
    after = await submit("ann", "after")

    assert (status.events, status.review.pending) == (2, 1)
    assert await archive.topics.withheld(["ann", "bob"]) == {"ann"}
    assert (await site.remote(routes.list_review_items, "bank")).items == [kept]
    assert await site.remote(routes.get_feed_document, "bank", kept.document)
    for item in (before, after):
        with pytest.raises(NotFound):
            await site.remote(routes.get_review_item, "bank", item.id)
        with pytest.raises(NotFound):
            await site.remote(routes.decide_review_item, "bank", item.id, "approve")
        with pytest.raises(NotFound):
            await site.remote(routes.get_feed_document, "bank", item.document)


async def test_withholding_needs_a_topic(memory_site):
    with pytest.raises(feeds.SourceError, match="about is text"):
        await Bank([about(None, 1, withholds=True)]).feed().once(memory_site.client)
