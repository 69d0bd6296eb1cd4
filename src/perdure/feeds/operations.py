"""What operators read of feeds, and do to them."""

from typing import Annotated, Literal

from msgspec import Meta
from msgspec.structs import replace

from perdure.api.errors import NotFound
from perdure.core.credentials import Role
from perdure.feeds import generations, leases, review
from perdure.feeds.documents import Documents
from perdure.feeds.generations import Generation, Stage
from perdure.feeds.home import Home
from perdure.feeds.reports import Document, FeedList, FeedStatus, Figure, Item, ReviewPage, Status
from perdure.feeds.status import homes_in, status_of
from perdure.operator.desk import Desk
from perdure.store.database import Plan


async def list_feeds(desk: Desk) -> FeedList:
    """List the feeds, each with its status."""
    homes = await homes_in(desk.node, desk.namespace.id)
    return FeedList([await status_of(home, details=_sees_content(desk)) for home in homes])


async def feed_status(desk: Desk, feed: str) -> FeedStatus:
    """Show a feed's checkpoint, lag, breaker, projections and review backlog."""
    return await status_of(await Home.at(desk, feed), details=_sees_content(desk))


async def replay_feed(desk: Desk, feed: str, projector: str | None = None) -> FeedStatus:
    """Ask the feed's poller to build a projection again, or all of them, from the replica."""
    home = await Home.at(desk, feed)

    def ask() -> Plan[None]:
        for each in (yield from _generations_of(home, projector)):
            yield from generations.ask_for_replay(home, each.projector)

    await desk.node.database.write(ask())
    return await status_of(home, details=True)


async def drop_projection(desk: Desk, feed: str, projector: str) -> FeedStatus:
    """Have the poller delete a projection. If its code has the projector, it starts afresh."""
    home = await Home.at(desk, feed)

    def drop() -> Plan[None]:
        for each in (yield from _generations_of(home, projector)):
            yield from generations.save(home, replace(each, stage=Stage.PURGING))
        yield from leases.revoke(home)  # A step under way would write the generation back.

    await desk.node.database.write(drop())
    return await status_of(home, details=True)


async def list_review_items(
    desk: Desk,
    feed: str,
    status: Status = Status.PENDING,
    after: str | None = None,
    limit: Annotated[int, Meta(ge=1, le=200)] = 50,
) -> ReviewPage:
    """List a feed's review items, the oldest first."""
    home = await Home.at(desk, feed)
    items = await desk.node.database.read(review.page(home, status, after, limit + 1))
    if not items:
        await desk.node.database.read(home.load())  # A mistyped name is no empty queue.
    return ReviewPage(items[:limit], items[limit - 1].id if len(items) > limit else None)


async def get_review_item(desk: Desk, feed: str, item: str) -> Item:
    """Show a review item. Its `document` and `image` are digests in the feed's document store."""
    return await desk.node.database.read(review.load(await Home.at(desk, feed), item))


async def decide_review_item(
    desk: Desk,
    feed: str,
    item: str,
    decision: Literal["approve", "reject"],
    figures: dict[str, Figure] | None = None,
    note: Annotated[str, Meta(max_length=2000)] = "",
) -> Item:
    """Decide a review item, for good. An approval may correct figures; numbers may be text."""
    status = Status.APPROVED if decision == "approve" else Status.REJECTED
    home = await Home.at(desk, feed)
    plan = review.decide(home, item, status, figures or {}, note, desk.actor)
    return await desk.node.database.write(plan)


async def get_feed_document(desk: Desk, feed: str, digest: str) -> Document:
    """Fetch a stored document, checked against its digest. In JSON its content is base64."""
    return await Documents(await Home.at(desk, feed)).get(digest)


def _generations_of(home: Home, projector: str | None) -> Plan[list[Generation]]:
    yield from home.load(lock=True)
    stored = [each for each in (yield from generations.load(home)) if each.stage != Stage.PURGING]
    chosen = [each for each in stored if projector in (None, each.projector)]
    if projector is not None and not chosen:
        known = ", ".join(sorted({each.projector for each in stored})) or "none"
        raise NotFound(f"the feed {home.feed!r} has no projector {projector!r}, only: {known}")
    return chosen


def _sees_content(desk: Desk) -> bool:
    return desk.caller.credential is None or desk.caller.credential.role >= Role.OPERATOR
