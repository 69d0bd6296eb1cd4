"""What a person has to look at, and what they decided.

An item is named by its subject and its document, not by anything that a replay changes. It is
written once, so that nobody approves other figures than they saw, and it is decided once.
"""

import math
import re
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import date
from decimal import Decimal
from typing import NamedTuple

import msgspec
from msgspec.structs import replace

from perdure.api.errors import FailedPrecondition, InvalidArgument, NotFound
from perdure.core.fields import check_id
from perdure.core.time import Instant
from perdure.feeds import documents, topics
from perdure.feeds.events import Event
from perdure.feeds.home import OF_FEED, Home, encode
from perdure.feeds.reports import Decision, Document, Figure, Item, Kind, Status, Sum
from perdure.operator.reports import moment
from perdure.store.database import Plan, change, fetch

ITEM_BYTES = 256 << 10
_SHOWN = topics.shown("id")


class Backlog(NamedTuple):
    by_kind: dict[Kind, int]
    oldest_at: Instant


@dataclass(frozen=True, slots=True)
class ReviewQueue:
    _home: Home

    async def submit(
        self,
        subject: str,
        document: str | None,
        reason: str,
        *,
        page: int | None = None,
        image: str | None = None,
        figures: Mapping[str, Figure] | None = None,
        sums: Iterable[Sum] = (),
        required: Iterable[str] = (),
        numbers: Iterable[str] = (),
        dates: Iterable[str] = (),
        about: str | None = None,
    ) -> Item:
        """Return the item, which is the earlier one, perhaps decided, if this was sent before."""
        item = replace(
            draft(self._home, Kind.EXTRACTION, subject, document, reason),
            page=page,
            image=image,
            figures=dict(figures or {}),
            sums=list(sums),
            required=list(required),
            numbers=list(numbers),
            dates=list(dates),
        )
        return await self._home.node.database.write(insert(self._home, item, about))

    async def get(self, subject: str, document: str | None) -> Item | None:
        return await self._home.node.database.read(find(self._home, id_of(subject, document)))

    async def withdraw(self, subject: str, document: str | None) -> None:
        """A decision that has been made stands."""

        def plan() -> Plan[None]:
            item = yield from find(self._home, id_of(subject, document), lock=True)
            if item and item.status is Status.PENDING:
                yield from _update(self._home, replace(item, status=Status.WITHDRAWN))

        await self._home.node.database.write(plan())


def id_of(subject: str, document: str | None) -> str:
    return documents.digest_of(encode((subject, document)))[:20]


def draft(home: Home, kind: Kind, subject: str, document: str | None, reason: str) -> Item:
    id, now = id_of(subject, document), moment(home.now())
    return Item(id, home.feed, kind, Status.PENDING, now, subject, reason, document)


def insert_event(home: Home, kind: Kind, subject: str, event: Event, reason: str) -> Plan[None]:
    data = event.data
    document = Document(documents.digest_of(data), documents.UNKNOWN_TYPE, data)
    yield from documents.insert(home, document, event.about)
    yield from insert(home, draft(home, kind, subject, document.digest, reason), event.about)


def insert(home: Home, item: Item, about: str | None = None) -> Plan[Item]:
    for digest in filter(None, (item.document, item.image)):
        yield from documents.require(home, digest)
    yield from change(
        "INSERT INTO feed_reviews VALUES ($1, $2, $3, $4, $5, $6, $7) ON CONFLICT DO NOTHING",
        *(*home.key, item.id, item.status.value, item.kind.value, home.now(), _encoded(item)),
    )
    yield from topics.tag(home, item.id, about)
    return (yield from find(home, item.id)) or replace(item, status=Status.WITHDRAWN)


def find(home: Home, id: str, *, lock: bool = False) -> Plan[Item | None]:
    query = f"SELECT item FROM feed_reviews WHERE {OF_FEED} AND id = $3 AND {_SHOWN}"
    query += " FOR UPDATE" * lock
    rows = yield from fetch(query, *home.key, check_id("the item's ID", id))
    return msgspec.msgpack.decode(rows[0][0], type=Item) if rows else None


def load(home: Home, id: str, *, lock: bool = False) -> Plan[Item]:
    if item := (yield from find(home, id, lock=lock)):
        return item
    raise NotFound(f"the feed {home.feed!r} has no review item {id!r}")


def page(home: Home, status: Status, after: str | None, limit: int) -> Plan[list[Item]]:
    """The oldest first."""
    since = 0
    if after:
        query = f"SELECT submitted_at FROM feed_reviews WHERE {OF_FEED} AND id = $3"
        if not (rows := (yield from fetch(query, *home.key, check_id("after", after)))):
            raise InvalidArgument(f"after names no review item of the feed {home.feed!r}")
        [(since,)] = rows
    rows = yield from fetch(
        f"SELECT item FROM feed_reviews WHERE {OF_FEED} AND status = $3 AND {_SHOWN}"
        " AND (submitted_at, id) > ($4, $5) ORDER BY submitted_at, id LIMIT $6",
        *(*home.key, status.value, since, after or "", limit),
    )
    return [msgspec.msgpack.decode(item, type=Item) for (item,) in rows]


def backlog(home: Home) -> Plan[Backlog]:
    rows = yield from fetch(
        "SELECT kind, count(*), min(submitted_at) FROM feed_reviews"
        f" WHERE {OF_FEED} AND status = 'pending' AND {_SHOWN} GROUP BY kind",
        *home.key,
    )
    oldest_at = min((at for _, _, at in rows), default=0)
    return Backlog({Kind(kind): count for kind, count, _ in rows}, oldest_at)


def decide(
    home: Home, id: str, status: Status, corrections: Mapping[str, Figure], note: str, actor: str
) -> Plan[Item]:
    item = yield from load(home, id, lock=True)
    figures: dict[str, Figure] = {}
    if status is Status.APPROVED:
        figures = _corrected(item, corrections)
    elif corrections:
        raise InvalidArgument("only an approval can correct figures")
    if item.status is not Status.PENDING:
        if item.status is status and item.decision and item.decision.figures == figures:
            return item  # A retry.
        by = f" by {item.decision.actor}" if item.decision else ""
        raise FailedPrecondition(f"the item {id} has been {item.status}{by} already")
    item = replace(item, status=status, decision=Decision(moment(home.now()), actor, note, figures))
    yield from _update(home, item)
    return item


def _corrected(item: Item, corrections: Mapping[str, Figure]) -> dict[str, Figure]:
    summed = [name for rule in item.sums for name in (rule.total, *rule.parts)]
    known = dict.fromkeys([*item.figures, *item.required, *item.numbers, *item.dates, *summed])
    figures = dict(item.figures)
    for name, value in corrections.items():
        if name not in known:
            raise InvalidArgument(
                f"there is no figure {name!r}, only: {', '.join(known) or 'none'}"
            )
        is_number = name in (*summed, *item.numbers) or type(item.figures.get(name)) in (int, float)
        figures[name] = _number(name, value) if is_number and isinstance(value, str) else value
    if missing := [n for n in (*item.required, *summed) if figures.get(n) in (None, "")]:
        raise InvalidArgument(f"an approval needs a value for: {', '.join(dict.fromkeys(missing))}")
    _sum(figures, [name for name in item.numbers if figures.get(name) is not None])
    figures |= {n: _day(n, str(figures[n])) for n in item.dates if figures.get(n) not in (None, "")}
    for rule in item.sums:
        total, parts = _sum(figures, [rule.total]), _sum(figures, rule.parts)
        if total != parts:
            raise InvalidArgument(
                f"{rule.total} is {total}, but {' + '.join(rule.parts)} is {parts}:"
                " correct the figures, or reject the item"
            )
    return figures


def _number(name: str, typed: str) -> int | float | None:
    """As a person types it. A separator before three digits could mean either, so is refused."""
    text = "".join(typed.split()).replace("\N{MINUS SIGN}", "-")
    whole, point, fraction = text.replace(",", ".").partition(".")
    if not text:
        return None
    if whole.removeprefix("-").isdecimal() and len(whole) < 19:
        if not point:
            return int(whole)
        if fraction.isdecimal() and (len(fraction) != 3 or int(whole) == 0):
            return float(f"{whole}.{fraction}")
    raise InvalidArgument(
        f"{name}: {typed!r} is not plainly a number; separate thousands by spaces or not at all"
    )


def _day(name: str, typed: str) -> str:
    """With dots the day is first. With slashes the month might be, so those are refused."""
    text = "".join(typed.split())
    with suppress(ValueError):
        if dotted := re.fullmatch(r"(\d\d?)\.(\d\d?)\.(\d{4})", text):
            return date(int(dotted[3]), int(dotted[2]), int(dotted[1])).isoformat()
        return date.fromisoformat(text).isoformat()
    raise InvalidArgument(f"{name}: {typed!r} is not a day such as 2023-12-31 or 31. 12. 2023")


def _sum(figures: Mapping[str, Figure], names: Sequence[str]) -> Decimal:
    if wrong := [name for name in names if type(figures[name]) not in (int, float)]:
        raise InvalidArgument(f"{wrong[0]} must be a number")
    return sum((Decimal(str(figures[name])) for name in names), Decimal())


def _update(home: Home, item: Item) -> Plan[None]:
    query = f"UPDATE feed_reviews SET status = $4, item = $5 WHERE {OF_FEED} AND id = $3"
    yield from change(query, *home.key, item.id, item.status.value, _encoded(item))


def _encoded(item: Item) -> bytes:
    """Checked by reading it back, as one unreadable item would fail the whole list."""
    try:
        again = msgspec.msgpack.decode(encoded := encode(item), type=Item)
    except (msgspec.MsgspecError, TypeError, ValueError, OverflowError) as error:
        raise InvalidArgument(f"the review item cannot be stored: {error}") from None
    values = [*again.figures.values(), *(again.decision.figures.values() if again.decision else ())]
    if any(isinstance(value, float) and not math.isfinite(value) for value in values):
        raise InvalidArgument("a figure must be a finite number")
    if len(encoded) > ITEM_BYTES:
        raise InvalidArgument(f"a review item is at most {ITEM_BYTES >> 10} KiB")
    return encoded
