"""Documents, and the queue for what could not be read from them with certainty."""

import hashlib

import pytest

from perdure import feeds
from perdure.api.errors import FailedPrecondition, InvalidArgument, NotFound
from perdure.feeds.routes import (
    decide_review_item,
    get_feed_document,
    get_review_item,
    list_review_items,
)
from perdure.store.database import change
from tests.feeds.bank import Bank

SCAN = b"%PDF-1.4 \0\xff"
BALANCE = feeds.Sum("assets", ["equity", "debts"])


async def archive_of(site):
    feed = Bank().feed()
    await feed.once(site.client)
    return await feed.archive(site.client)


async def submit(archive, subject="statement", **figures):
    return await archive.review.submit(
        subject,
        await archive.documents.put(SCAN, "application/pdf"),
        "it does not balance",
        page=2,
        image=await archive.documents.put(b"PNG", "image/png"),
        figures={"assets": 1200, "equity": 200, "debts": 7000} | figures,
        sums=[BALANCE],
    )


async def test_a_document_is_verified_when_read_and_mended_when_stored_again(site):
    documents = (await archive_of(site)).documents
    digest = await documents.put(SCAN, "application/pdf")
    assert digest == hashlib.sha256(SCAN).hexdigest()

    await site.engine.node.database.write(change("UPDATE feed_documents SET content = $1", b"rot"))
    with pytest.raises(feeds.Corrupt):
        await documents.get(digest)

    await documents.put(SCAN)
    assert await documents.get(digest) == feeds.Document(digest, "application/pdf", SCAN)
    with pytest.raises(NotFound):
        await documents.get("0" * 64)


async def test_an_uncertain_extraction_carries_its_document_and_its_decision_lasts(site):
    archive = await archive_of(site)
    id = (await submit(archive)).id
    item = await site.remote(get_review_item, "bank", id)
    assert (await site.remote(get_feed_document, "bank", item.document)).content == SCAN
    assert (await site.remote(get_feed_document, "bank", item.image)).media_type == "image/png"

    for _ in "once", "and retried":
        await site.remote(decide_review_item, "bank", id, "approve", {"debts": "1\xa0000"}, "a 1")
    with pytest.raises(FailedPrecondition, match="approved by"):
        await site.remote(decide_review_item, "bank", id, "reject")
    await Bank().feed(version=2).replay(site.client)
    await archive.review.withdraw(item.subject, item.document)

    again = await submit(archive, debts=1)
    assert (again.status, again.figures["debts"]) == ("approved", 7000)
    assert again.decision.figures == {"assets": 1200, "equity": 200, "debts": 1000}
    assert (await site.remote(list_review_items, "bank")).items == []


async def test_figures_that_do_not_balance_are_never_approved(site):
    id = (await submit(await archive_of(site))).id
    for figures, why in [
        ({}, r"assets is 1200, but equity \+ debts is 7200"),
        ({"debts": "1,000"}, "not plainly a number"),
        ({"debts": "1.000"}, "not plainly a number"),
        ({"debts": ""}, "needs a value for: debts"),
        ({"debts": True}, "must be a number"),
        ({"debt": 1000}, "no figure 'debt'"),
        ({"assets": 1 << 70, "equity": 0, "debts": 1 << 70}, "cannot be stored"),
    ]:
        with pytest.raises(InvalidArgument, match=why):
            await site.remote(decide_review_item, "bank", id, "approve", figures)

    item = await site.remote(decide_review_item, "bank", id, "reject")
    assert (item.status, item.decision.figures) == ("rejected", {})


async def test_the_queue_is_paged_while_it_is_worked_through(site):
    archive = await archive_of(site)
    ids = [(await submit(archive, f"statement {n}")).id for n in range(5)]
    seen, after = [], None
    for _ in range(3):
        page = await site.remote(list_review_items, "bank", after=after, limit=2)
        seen += [item.id for item in page.items]
        await site.remote(decide_review_item, "bank", seen[-1], "reject")
        after = page.next_after
    assert (seen, after) == (ids, None)
    with pytest.raises(NotFound, match="no feed 'bnak'"):
        await site.remote(list_review_items, "bnak")
    with pytest.raises(InvalidArgument, match="store it first"):
        await archive.review.submit("statement", "0" * 64, "why")
