"""`perdure feed review`."""

import os
from pathlib import Path
from typing import Literal

from cyclopts import App

from perdure.cli.options import Repeated
from perdure.cli.printing import print_json, print_table, printable
from perdure.cli.targets import HERE, Target
lazy from perdure.api.errors import InvalidArgument, NotFound
lazy from perdure.feeds.reports import Figure, Item, Status
lazy from perdure.feeds.routes import (
    decide_review_item,
    get_feed_document,
    get_review_item,
    list_review_items,
)

app = App(name="review", help="See and decide review items.")


@app.default
@app.command(name="list")
def list_(
    feed: str,
    /,
    *,
    status: Literal["pending", "approved", "rejected", "withdrawn"] = "pending",
    after: str | None = None,
    limit: int = 50,
    target: Target = HERE,
) -> None:
    """List a feed's review items, the oldest first.

    Parameters
    ----------
    after
        The last item of the page before.
    """
    page = target.ask(list_review_items, feed=feed, status=Status(status), after=after, limit=limit)
    if target.json:
        return print_json(page)
    rows = [
        {
            "item": item.id,
            "submitted": f"{item.submitted_at:%Y-%m-%d %H:%M}",
            "kind": item.kind,
            "subject": item.subject,
            "reason": item.reason,
        }
        for item in page.items
    ]
    print_table(rows, f"No item is {status}.")
    if page.next_after:
        print(f"There are more: add --after {page.next_after}")
    return None


@app.command
def show(feed: str, item: str, /, *, save: Path | None = None, target: Target = HERE) -> None:
    """Show an item.

    Parameters
    ----------
    save
        A new file to write its source document to.
    """
    found = target.ask(get_review_item, feed=feed, item=item)
    if save:
        if found.document is None:
            raise NotFound(f"the item {item} has no document")
        document = target.ask(get_feed_document, feed=feed, digest=found.document)
        try:
            # It may hold personal data, so it is for this user alone.
            with open(save, "xb", opener=lambda path, flags: os.open(path, flags, 0o600)) as file:
                file.write(document.content)
        except OSError as error:
            raise InvalidArgument(f"cannot write {save}: {error.strerror}") from None
    _show(found, target)


@app.command
def approve(
    feed: str,
    item: str,
    /,
    *,
    figure: Repeated = (),
    note: str = "",
    target: Target = HERE,
) -> None:
    """Approve an item, for good.

    Parameters
    ----------
    figure
        A correction, as NAME=VALUE. Repeat it for each.
    """
    figures: dict[str, Figure] = {}
    for each in figure:
        name, equals, value = each.partition("=")
        if not equals or name.strip() in figures:
            raise InvalidArgument(f"give each --figure once, as NAME=VALUE, not {each!r}")
        figures[name.strip()] = value.strip()
    decided = target.ask(
        decide_review_item, feed=feed, item=item, decision="approve", figures=figures, note=note
    )
    _show(decided, target)


@app.command
def reject(feed: str, item: str, /, *, note: str = "", target: Target = HERE) -> None:
    """Reject an item, for good."""
    decided = target.ask(decide_review_item, feed=feed, item=item, decision="reject", note=note)
    _show(decided, target)


def _show(item: Item, target: Target) -> None:
    if target.json:
        print_json(item)
        return
    decision = item.decision
    lines = {
        "item": item.id,
        "status": f"{item.status} by {decision.actor}" if decision else item.status,
        "note": decision and decision.note,
        "subject": item.subject,
        "reason": item.reason,
        "document": item.document,
        "page": item.page,
    }
    for label, value in lines.items():
        if value:
            print(f"{label:<10}{printable(value)}")
    approved = decision.figures if decision else {}
    rows = [
        {"figure": name, "extracted": item.figures.get(name), "approved": approved.get(name)}
        for name in dict.fromkeys([*item.figures, *item.required, *approved])
    ]
    print()
    print_table(rows, "It has no figures.")
