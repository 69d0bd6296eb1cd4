"""What operators read of feeds, and do to them.

Events and documents may hold personal data. A reader learns only how a feed stands; whatever could
quote its content needs the role `operator`, in the feed's own namespace.
"""

from typing import Annotated, Literal

from msgspec import Meta

from perdure.api.errors import NotFound
from perdure.core.credentials import Role
from perdure.feeds import generations, review
from perdure.feeds.documents import Document, Documents
from perdure.feeds.home import Home
from perdure.feeds.review import Figure, Item, Status
from perdure.feeds.status import FeedStatus, homes_in, status_of
from perdure.operator.operations import Desk, operation
from perdure.operator.reports import Report
from perdure.store.database import Plan


class FeedList(Report, frozen=True):
    feeds: list[FeedStatus]


class ReviewPage(Report, frozen=True):
    items: list[Item]
    next_after: str | None
    """Pass it as `after` for the next page."""


@operation("GET /api/feeds")
async def list_feeds(desk: Desk) -> FeedList:
    """List the feeds, each with its status."""
    homes = await homes_in(desk.node, desk.namespace.id)
    return FeedList([await status_of(home, details=_sees_content(desk)) for home in homes])


@operation("GET /api/feeds/{feed}")
async def feed_status(desk: Desk, feed: str) -> FeedStatus:
    """Show a feed's checkpoint, lag, breaker, projections and review backlog."""
    return await status_of(await Home.at(desk, feed), details=_sees_content(desk))


@operation("POST /api/feeds/{feed}/replay", needs=Role.OPERATOR, audits="feed")
async def replay_feed(desk: Desk, feed: str, projector: str | None = None) -> FeedStatus:
    """Ask the feed's poller to build a projection again, or all of them, from the replica."""
    home = await Home.at(desk, feed)

    def ask() -> Plan[None]:
        yield from home.load(lock=True)
        names = sorted({each.projector for each in (yield from generations.load(home))})
        if projector is not None and projector not in names:
            known = ", ".join(names) or "none"
            raise NotFound(f"the feed {feed!r} has no projector {projector!r}, only: {known}")
        for name in names if projector is None else [projector]:
            yield from generations.ask_for_replay(home, name)

    await desk.node.database.write(ask())
    return await status_of(home, details=True)


@operation("GET /api/feeds/{feed}/review", needs=Role.OPERATOR)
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


@operation("GET /api/feeds/{feed}/review/{item}", needs=Role.OPERATOR)
async def get_review_item(desk: Desk, feed: str, item: str) -> Item:
    """Show a review item. Its `document` and `image` are digests in the feed's document store."""
    return await desk.node.database.read(review.load(await Home.at(desk, feed), item))


@operation("POST /api/feeds/{feed}/review/{item}", needs=Role.OPERATOR, audits="item")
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


@operation("GET /api/feeds/{feed}/documents/{digest}", needs=Role.OPERATOR)
async def get_feed_document(desk: Desk, feed: str, digest: str) -> Document:
    """Fetch a stored document, checked against its digest. In JSON its content is base64."""
    return await Documents(await Home.at(desk, feed)).get(digest)


def _sees_content(desk: Desk) -> bool:
    return desk.caller.credential is None or desk.caller.credential.role >= Role.OPERATOR
