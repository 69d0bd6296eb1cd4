"""Feeds, and the items that they want a person to look at."""

from typing import Literal, cast

from starlette.responses import Response

from perdure.api.errors import InvalidArgument
from perdure.feeds import routes
from perdure.feeds.reports import Figure, Item, Status
from perdure.server.console.routing import View, Visit, action, done, page

# A source's document is never shown as a page of this origin: any other kind is only downloaded.
PICTURES = ("image/png", "image/jpeg", "image/webp")
_EXTENSIONS = {"application/pdf": "pdf", "application/json": "json", "text/plain": "txt"}


@page("feeds")
async def feeds(visit: Visit) -> View:
    return View("feeds.html", found=await visit.ask(routes.list_feeds))


@page("review", routes.list_review_items.needs)
async def review(visit: Visit) -> View:
    status = cast(Status, visit["status"] or Status.PENDING)  # The operation checks it.
    after = visit["page"] or None
    found = await visit.ask(routes.list_review_items, visit["feed"], status, after)
    return View("review.html", found=found, status=status)


@page("item", routes.get_review_item.needs)
async def item(visit: Visit) -> View:
    found = await visit.ask(routes.get_review_item, visit["feed"], visit["item"])
    return View("item.html", item=found, figures=_figures(found))


@page("document", routes.get_feed_document.needs)
async def document(visit: Visit) -> Response:
    found = await visit.ask(routes.get_feed_document, visit["feed"], visit["digest"])
    if found.media_type in PICTURES:
        return Response(found.content, media_type=found.media_type)
    name = f"{found.digest[:12]}.{_EXTENSIONS.get(found.media_type, 'bin')}"
    headers = {"Content-Disposition": f'attachment; filename="{name}"'}
    return Response(found.content, headers=headers, media_type="application/octet-stream")


@action(routes.replay_feed)
async def replay(visit: Visit) -> View:
    await visit.ask(routes.replay_feed, visit["feed"], visit["projector"] or None)
    return done("Asked the feed's poller for a replay.")


@action(routes.decide_review_item)
async def decide(visit: Visit) -> View:
    feed, decision = visit["feed"], cast(Literal["approve", "reject"], visit["decision"])
    # Whoever may not decide is refused the decision, and the audit trail says that.
    may_correct = decision == "approve" and visit.may(routes.decide_review_item.name)
    corrections = await _corrections(visit) if may_correct else {}
    found = await visit.ask(
        routes.decide_review_item, feed, visit["item"], decision, corrections, visit["note"]
    )
    return done(
        f"{'Accepted' if decision == 'approve' else 'Rejected'} {found.subject}.",
        link=visit.link("review", feed=feed),
        label="Back to the queue",
    )


async def _corrections(visit: Visit) -> dict[str, Figure]:
    found = await visit.ask(routes.get_review_item, visit["feed"], visit["item"])
    return {
        name: _truth(name, typed) if type(found.figures.get(name)) is bool else typed
        for place, (name, shown) in enumerate(_figures(found).items())
        if (typed := visit.given.get(f"figure{place}", shown)) != shown
    }


def _figures(item: Item) -> dict[str, str]:
    """Each as it stands in its field, with those that were not found but are needed."""
    summed = [name for rule in item.sums for name in (rule.total, *rule.parts)]
    values = item.decision.figures if item.decision and item.decision.figures else item.figures
    names = dict.fromkeys([*item.figures, *item.required, *summed])
    return {name: _typed(values.get(name)) for name in names}


def _truth(name: str, typed: str) -> bool:
    if (word := typed.strip().lower()) not in ("true", "false"):
        raise InvalidArgument(f"{name} is true or false")
    return word == "true"


def _typed(value: Figure) -> str:
    if type(value) is int:
        return f"{value:,}".replace(",", " ")
    return "" if value is None else " ".join(str(value).splitlines())
