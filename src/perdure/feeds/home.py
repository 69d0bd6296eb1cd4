"""Where one feed is kept, and the records that say how far it has got."""

import sys
import traceback
from dataclasses import dataclass
from datetime import timedelta
from typing import Self

import msgspec
from msgspec import Struct

from perdure.api.errors import FailedPrecondition, NotFound
from perdure.core.breaker import Breaker
from perdure.core.fields import check_id
from perdure.core.time import Instant, Nanos
from perdure.engine import Engine
from perdure.engine.node import Node
from perdure.feeds.events import Cursor, EventId
from perdure.operator.desk import Desk
from perdure.store.database import Plan, fetch
lazy from perdure.sdk.client import Client

type Place = Client | Desk

# Every statement about a feed takes `Home.key` as its first two parameters.
OF_FEED = "namespace_id = $1 AND feed = $2"
DETAIL_LENGTH = 1000

encode = msgspec.msgpack.Encoder().encode


class Fault(Struct, frozen=True):
    at: Instant
    # The exception's type and place, which anyone may see.
    summary: str
    # Its message, which may quote an event.
    detail: str
    event_id: EventId | None = None

    @classmethod
    def of(cls, error: BaseException, now: Instant, event_id: EventId | None = None) -> Self:
        summary = type(error).__name__ + _place_of(error)
        detail = str(error)[:DETAIL_LENGTH].encode(errors="backslashreplace").decode()
        return cls(now, summary, detail, event_id)

    def __str__(self) -> str:
        return f"{self.summary}: {self.detail}" if self.detail else self.summary


class Sending(Struct, frozen=True):
    """Requests for the events up to this position may have gone out, since this moment."""

    position: int
    since: Instant


class Progress(Struct, frozen=True):
    """Of a projector or a reaction."""

    position: int = 0
    event_id: EventId | None = None
    # It has seen all that the source had at this moment.
    current_at: Instant = 0
    fault: Fault | None = None
    # Of a reaction that has stopped: requests for later events that went out beside the failed one.
    sent: frozenset[str] = frozenset()
    # Of a reaction, from before it sends until it has written down what became of each request.
    sending: Sending | None = None


class FeedState(Struct, frozen=True):
    created_at: Instant
    # From the poller's code, so that a process without that code can judge the feed.
    max_lag: Nanos
    limits: list[tuple[int, Nanos]]

    start: Cursor
    is_partial: bool
    checkpoint: Cursor
    events: int = 0
    has_text_ids: bool = False
    greatest_id: int | None = None
    # When the last request was sent to which the source said that it had no more.
    caught_up_at: Instant = 0
    # When the latest events were published, if the source says.
    published_at: Instant = 0

    breaker: Breaker = Breaker()
    fault: Fault | None = None


class Lease(Struct, frozen=True):
    term: int
    expires_at: Instant
    holder: str


@dataclass(frozen=True, slots=True)
class Home:
    node: Node
    namespace_id: int
    feed: str

    @classmethod
    async def at(cls, place: Place, feed: str) -> Self:
        check_id("the feed's name", feed)
        if isinstance(place, Desk):
            return cls(place.node, place.namespace.id, feed)
        engine = place.connection.service
        if not isinstance(engine, Engine):
            raise FailedPrecondition(
                "a feed needs the database itself: connect to a SQLite path or a postgresql:// URL"
            )
        namespace = await engine.node.namespaces.named(place.connection.namespace)
        return cls(engine.node, namespace.id, feed)

    @property
    def key(self) -> tuple[int, str]:
        return self.namespace_id, self.feed

    def now(self) -> Instant:
        return self.node.clock.now()

    def find(self, *, lock: bool = False) -> Plan[tuple[FeedState, Lease] | None]:
        query = f"SELECT state, term, expires_at, holder FROM feeds WHERE {OF_FEED}"
        for state, *lease in (yield from fetch(query + " FOR UPDATE" * lock, *self.key)):
            return msgspec.msgpack.decode(state, type=FeedState), Lease(*lease)
        return None

    def load(self, *, lock: bool = False) -> Plan[tuple[FeedState, Lease]]:
        if found := (yield from self.find(lock=lock)):
            return found
        raise NotFound(f"there is no feed {self.feed!r} here: no poller has run for it")


def _place_of(error: BaseException) -> str:
    """The last line of the feed's own code, rather than of a library that it called."""
    place, author = "", None
    for frame, line in traceback.walk_tb(error.__traceback__):
        module = frame.f_globals.get("__name__", "")
        package = module.partition(".")[0]
        if package in sys.stdlib_module_names or module.startswith("perdure.feeds."):
            continue
        if package == (author := author or package):
            place = f" in {frame.f_code.co_name}, line {line}"
    return place


def past(prefix: bytes) -> bytes:
    """A bound above every key with this prefix. UTF-8 never holds this byte."""
    return prefix + b"\xff"


def nanos(span: timedelta) -> Nanos:
    return span // timedelta(microseconds=1) * 1000
