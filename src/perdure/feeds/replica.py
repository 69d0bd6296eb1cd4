"""The append-only copy of a source's events.

Events are stored a thousand to the row, so storing or reading one costs no statement of its own.
While IDs rise, telling new events from old costs no look-up either.
"""

import re
from collections.abc import Collection, Iterator, Sequence
from dataclasses import dataclass
from datetime import MAXYEAR, MINYEAR, UTC, datetime
from typing import NamedTuple, cast

import msgspec
from isal import isal_zlib as zlib  # The standard library's format, written six times as fast.
from msgspec.structs import replace

from perdure.api.errors import NotFound
from perdure.core.time import SECOND, Instant
from perdure.feeds.events import Batch, Corrupt, Event, EventId, SourceError
from perdure.feeds.home import OF_FEED, FeedState, Home, encode
from perdure.feeds.topics import Topics
from perdure.store.database import Plan, change, fetch

CHUNK_EVENTS = 1000
CHUNK_BYTES = 4 << 20
STRETCH_BYTES = 12 << 20
EVENT_BYTES = 16 << 20
ID_BYTES = 500

_EARLIEST, _LATEST = (each.replace(tzinfo=UTC) for each in (datetime.min, datetime.max))
_SURROGATE = re.compile("[\ud800-\udfff]")
_decode = msgspec.msgpack.Decoder(list[Event]).decode


class Chunk(NamedTuple):
    last_position: int
    packed: bytes

    def unpack(self) -> list[Event]:
        try:
            return _decode(zlib.decompress(self.packed))
        except (zlib.error, msgspec.DecodeError) as error:  # type: ignore[misc]
            where = f"the replica is damaged at or before position {self.last_position}"
            raise Corrupt(f"{where} ({error}); restore a backup") from None


class Sorted(NamedTuple):
    new: list[Event]
    # Each has an ID that the replica holds with other content.
    conflicting: list[Event]


@dataclass(frozen=True, slots=True)
class Events:
    """For workflows, which are better given an event's ID than what it says."""

    _home: Home

    async def get(self, id: EventId) -> Event | None:
        """None if its topic is withheld. Raises `NotFound` if the replica has no such event."""
        home = self._home
        state, _ = await home.node.database.read(home.load())
        could_be = isinstance(id, str) == state.has_text_ids
        if not (could_be and (event := (await _stored(home, state, {id})).get(id))):
            raise NotFound(f"the feed {home.feed!r} has no event {id!r}")
        is_withheld = event.about is not None and await Topics(home).withheld([event.about])
        return None if is_withheld else event


def check(reply: object, state: FeedState) -> Batch:
    """A reply that is not plainly a batch is a failure. Above all, None is not an empty one."""
    batch = Batch(reply) if isinstance(reply, list | tuple) else reply
    if not (isinstance(batch, Batch) and isinstance(batch.events, list | tuple)):
        raise SourceError(f"a source returns a list of events or a Batch, not {_kind(reply)}")
    if not (batch.caught_up is None or type(batch.caught_up) is bool):
        raise SourceError(f"caught_up is True, False or None, not {_kind(batch.caught_up)}")
    if not (batch.cursor is None or _is_id(batch.cursor, longest=EVENT_BYTES)):
        raise SourceError(f"a cursor is a 64-bit number or text, not {_kind(batch.cursor)}")
    id_type = (str if state.has_text_ids else int) if state.events else None
    has_odd_times = False
    for event in batch.events:
        if type(event) is not Event:
            raise SourceError(f"a batch holds Event objects, not {_kind(event)}")
        if not _is_id(event.id, longest=ID_BYTES):
            raise SourceError(
                f"an event's ID is a 64-bit number, or up to {ID_BYTES} bytes of text"
            )
        if type(event.id) is not (id_type := id_type or type(event.id)):
            raise SourceError("a feed's IDs are all numbers or all text")
        if type(event.data) is not bytes or len(event.data) > EVENT_BYTES:
            raise SourceError(f"event {event.id}: data is bytes, up to {EVENT_BYTES >> 20} MiB")
        if (at := event.at) is not None:
            if not (isinstance(at, datetime) and at.tzinfo and _is_in_range(at)):
                raise SourceError(
                    f"event {event.id}: at is a datetime with a time zone, in UTC's years 1 to 9999"
                )
            has_odd_times = has_odd_times or type(at) is not datetime
        has_topic = _is_text(event.about) or (event.about is None and not event.withholds)
        if not has_topic or type(event.withholds) is not bool:
            raise SourceError(
                f"event {event.id}: about is text, and withholds a bool that needs it"
            )
    return (
        replace(batch, events=list(map(_plainly_timed, batch.events))) if has_odd_times else batch
    )


def _plainly_timed(event: Event) -> Event:
    """Libraries such as pandas have their own kind of `datetime`, which cannot be stored."""
    at = event.at
    return replace(event, at=at and datetime.combine(at.date(), at.timetz()))


def chunks_that_may_hold(home: Home, state: FeedState, ids: Collection[EventId]) -> Plan[list[int]]:
    if state.has_text_ids:
        rows = yield from fetch(
            "SELECT (SELECT last_position FROM feed_text_ids"
            f" WHERE {OF_FEED} AND id = given.id) FROM given",
            *home.key,
            columns="id bytea",
            given=[(str(id).encode(),) for id in ids],
        )
        return sorted({position for (position,) in rows if position})
    if (greatest := state.greatest_id) is None:
        return []
    if not (old := [id for id in ids if cast(int, id) <= greatest]):
        return []
    rows = yield from fetch(
        f"SELECT last_position FROM feed_chunks WHERE {OF_FEED}"
        " AND greatest_id >= $3 AND least_id <= $4",
        *(*home.key, min(old), max(old)),
    )
    return [position for (position,) in rows]


async def _stored(home: Home, state: FeedState, ids: set[EventId]) -> dict[EventId, Event]:
    read = home.node.database.read
    found: dict[EventId, Event] = {}
    for position in await read(chunks_that_may_hold(home, state, ids)):
        [chunk] = await read(chunks_after(home, position - 1, 1))
        found |= {event.id: event for event in chunk.unpack() if event.id in ids}
    return found


async def sort_out(home: Home, state: FeedState, events: Sequence[Event]) -> Sorted:
    """Drop the repeats, within the batch too. An event that fills an old gap is new."""
    known = await _stored(home, state, {event.id for event in events})
    found = Sorted([], [])
    for event in events:
        if event.id not in known:
            known[event.id] = event
            found.new.append(event)
        elif known[event.id].data != event.data:
            found.conflicting.append(event)
    return found


def advanced(state: FeedState, batch: Batch, new: list[Event], asked_at: Instant) -> FeedState:
    """The state to commit with these events."""
    if new:
        state = replace(state, events=state.events + len(new))
        # The earliest, so that one event with a wrong date cannot hide a backlog.
        if published := min((event.at for event in new if event.at), default=None):
            instant = int(published.timestamp() * SECOND)
            state = replace(state, published_at=instant) if 0 < instant <= asked_at else state
        if isinstance(new[-1].id, str):
            state = replace(state, has_text_ids=True, checkpoint=new[-1].id)
        else:
            ids = [cast(int, event.id) for event in new]
            greatest = max(ids if state.greatest_id is None else [state.greatest_id, *ids])
            if not isinstance(state.checkpoint, int) or state.checkpoint < greatest:
                state = replace(state, checkpoint=greatest)
            state = replace(state, greatest_id=greatest)
    if batch.cursor is not None:
        state = replace(state, checkpoint=batch.cursor)
    return state


class Packed(NamedTuple):
    chunks: list[tuple[int, int | None, int | None, bytes]]
    text_ids: list[tuple[bytes, int]]


def pack(position: int, events: list[Event]) -> Packed:
    packed = Packed([], [])
    for run in _runs(events):
        position += len(run)
        least = greatest = None
        if isinstance(run[0].id, str):
            packed.text_ids.extend((str(event.id).encode(), position) for event in run)
        else:
            ids = [cast(int, event.id) for event in run]
            least, greatest = min(ids), max(ids)
        packed.chunks.append((position, least, greatest, zlib.compress(encode(run), 1)))
    return packed


def append(home: Home, packed: Packed) -> Plan[None]:
    for row in packed.chunks:
        yield from change(
            "INSERT INTO feed_chunks VALUES ($1, $2, $3, $4, $5, $6)", *home.key, *row
        )
    yield from change(
        "INSERT INTO feed_text_ids SELECT $1, $2, id, last_position FROM given",
        *home.key,
        columns="id bytea, last_position bigint",
        given=packed.text_ids,
    )


def chunks_after(home: Home, position: int, limit: int) -> Plan[list[Chunk]]:
    rows = yield from fetch(
        f"SELECT last_position, events FROM feed_chunks WHERE {OF_FEED} AND last_position > $3"
        " ORDER BY last_position LIMIT $4",
        *(*home.key, position, limit),
    )
    return [Chunk(*row) for row in rows]


async def events_after(home: Home, position: int, end: int, most: int) -> list[Event]:
    """The next events up to position `end`: about `most`, or fewer if they are large."""
    events: list[Event] = []
    size = 0
    while position < end and len(events) < most and size < STRETCH_BYTES:
        chunks = await home.node.database.read(chunks_after(home, position, 8))
        if not chunks:
            raise Corrupt(f"the replica ends at position {position}, not {end}; restore a backup")
        for chunk in chunks:
            run = chunk.unpack()
            if (skipped := position - (chunk.last_position - len(run))) < 0:
                raise Corrupt(f"the replica has a hole after position {position}; restore a backup")
            run = run[skipped : skipped + end - position]
            events += run
            position += len(run)
            size += sum([len(event.data) for event in run])
            if position >= end or len(events) >= most or size >= STRETCH_BYTES:
                break
    return events


def _runs(events: list[Event]) -> Iterator[list[Event]]:
    start = size = 0
    for end, event in enumerate(events, 1):
        size += len(event.data)
        if end - start == CHUNK_EVENTS or size >= CHUNK_BYTES or end == len(events):
            yield events[start:end]
            start, size = end, 0


def _is_id(value: object, longest: int) -> bool:
    if type(value) is int:
        return -(1 << 63) <= value < 1 << 63
    return type(value) is str and 0 < len(value.encode()) <= longest


def _is_in_range(at: datetime) -> bool:
    return MINYEAR < at.year < MAXYEAR or _EARLIEST <= at <= _LATEST


def _is_text(value: object) -> bool:
    return type(value) is str and (value.isascii() or not _SURROGATE.search(value))


def _kind(value: object) -> str:
    return "None" if value is None else type(value).__name__
