"""The stored side of projections. A generation is one pass of a projector over the replica."""

from collections.abc import Collection, Iterable
from enum import StrEnum

import msgspec
from msgspec import Struct

from perdure.core.time import Instant
from perdure.feeds.home import OF_FEED, Home, Progress, encode
from perdure.feeds.tables import Rows, terms_of
from perdure.store.database import Plan, change, fetch

# The tables' names in order, each with its look-ups' names in order.
type Shape = dict[str, list[str]]

OF_GENERATION = "namespace_id = $1 AND generation = $2"
PURGE_ROWS = 20_000
_RECORD = "namespace_id bigint, generation bigint, key bytea"
_TERM = "namespace_id bigint, generation bigint, term bytea, key bytea"


class Stage(StrEnum):
    LIVE = "live"
    # Being built, to take the live one's place.
    SHADOW = "shadow"
    # Replaced, and kept a little longer for readers who have it open.
    RETIRED = "retired"
    PURGING = "purging"


class Generation(Struct, frozen=True):
    id: int
    projector: str
    version: int
    shape: Shape
    stage: Stage
    created_at: Instant
    progress: Progress = Progress()
    retired_at: Instant = 0


def load(home: Home) -> Plan[list[Generation]]:
    query = f"SELECT state FROM feed_generations WHERE {OF_FEED} ORDER BY projector, id"
    rows = yield from fetch(query, *home.key)
    return [msgspec.msgpack.decode(state, type=Generation) for (state,) in rows]


def pick(among: Iterable[Generation], projector: str, stage: Stage) -> Generation | None:
    return next((g for g in among if g.projector == projector and g.stage is stage), None)


def save(home: Home, *generations: Generation) -> Plan[None]:
    for each in generations:
        yield from change(
            "INSERT INTO feed_generations VALUES ($1, $2, $3, $4, 0, $5)"
            " ON CONFLICT (namespace_id, feed, id) DO UPDATE SET state = excluded.state",
            *(*home.key, each.id, each.projector, encode(each)),
        )


def ask_for_replay(home: Home, projector: str) -> Plan[None]:
    query = f"UPDATE feed_generations SET replay_asked_at = $4 WHERE {OF_FEED} AND projector = $3"
    yield from change(query, *home.key, projector, home.now())


def replays_asked(home: Home) -> Plan[set[str]]:
    query = f"SELECT projector FROM feed_generations WHERE {OF_FEED} AND replay_asked_at > 0"
    return {projector for (projector,) in (yield from fetch(query, *home.key))}


def take_up_replay(home: Home, projector: str) -> Plan[None]:
    query = f"UPDATE feed_generations SET replay_asked_at = 0 WHERE {OF_FEED} AND projector = $3"
    yield from change(query, *home.key, projector)


def records(home: Home, id: int, keys: Collection[bytes]) -> Plan[dict[bytes, bytes | None]]:
    # As a join, a planner that takes the table for empty would scan the generation.
    rows = yield from fetch(
        "SELECT key, (SELECT record FROM feed_records"
        f" WHERE {OF_GENERATION} AND feed_records.key = given.key) FROM given",
        *(home.namespace_id, id),
        columns="key bytea",
        given=[(key,) for key in sorted(keys)],
    )
    return {key: record for key, record in rows}  # noqa: C416 (a row is no pair to mypy)


def keys_with(home: Home, id: int, term: bytes, after: bytes, limit: int) -> Plan[list[bytes]]:
    rows = yield from fetch(
        f"SELECT key FROM feed_terms WHERE {OF_GENERATION} AND term = $3 AND key > $4"
        " ORDER BY key LIMIT $5",
        *(home.namespace_id, id, term, after, limit),
    )
    return [key for (key,) in rows]


def records_between(
    home: Home, id: int, least: bytes, bound: bytes, limit: int
) -> Plan[dict[bytes, bytes | None]]:
    rows = yield from fetch(
        f"SELECT key, record FROM feed_records WHERE {OF_GENERATION} AND key >= $3 AND key < $4"
        " ORDER BY key LIMIT $5",
        *(home.namespace_id, id, least, bound, limit),
    )
    return {key: record for key, record in rows}  # noqa: C416


def learn(home: Home, id: int, rows: Rows) -> Plan[bool]:
    """Fetch what the last run guessed at or overwrote, and return whether it guessed right."""
    keys = rows.guessed | rows.written.keys() | rows.deferred.keys()
    for term in rows.guessed_terms:
        rows.stored_keys[term] = yield from keys_with(home, id, term, b"", 1 << 62)
        keys.update(rows.stored_keys[term])
    rows.stored |= yield from records(home, id, keys - rows.stored.keys())
    return not (
        any(map(rows.stored.get, rows.guessed))
        or any(map(rows.stored_keys.get, rows.guessed_terms))
    )


def write(home: Home, id: int, rows: Rows) -> Plan[None]:
    """Only what changed is written."""
    namespace = home.namespace_id
    put: list[tuple[bytes, bytes]] = []
    deleted: list[tuple[int, int, bytes]] = []
    added_terms: list[tuple[bytes, bytes]] = []
    dropped_terms: list[tuple[int, int, bytes, bytes]] = []
    for key in sorted(rows.written):
        new, old = rows.written[key], rows.stored[key]
        if new == old:
            continue
        if new is None:
            deleted.append((namespace, id, key))
        else:
            put.append((key, new))
        if key[0] in rows.indexed and (terms := terms_of(new)) != (old_terms := terms_of(old)):
            added_terms += [(term, key) for term in terms if term not in old_terms]
            dropped_terms += [(namespace, id, term, key) for term in old_terms if term not in terms]
    yield from change(
        "INSERT INTO feed_records SELECT $1, $2, key, record FROM given WHERE true"
        " ON CONFLICT (namespace_id, generation, key) DO UPDATE SET record = excluded.record",
        *(namespace, id),
        columns="key bytea, record bytea",
        given=put,
    )
    yield from change(
        "INSERT INTO feed_terms SELECT $1, $2, term, key FROM given",
        *(namespace, id),
        columns="term bytea, key bytea",
        given=sorted(added_terms),
    )
    yield from change(
        "DELETE FROM feed_records WHERE (namespace_id, generation, key) IN (SELECT * FROM given)",
        columns=_RECORD,
        given=deleted,
    )
    yield from change(
        "DELETE FROM feed_terms WHERE (namespace_id, generation, term, key)"
        " IN (SELECT * FROM given)",
        columns=_TERM,
        given=dropped_terms,
    )


def purge_some(home: Home, id: int) -> Plan[None]:
    """Delete a bounded part of a generation, and with the last part, the generation itself."""
    for table, column in ("feed_records", "key"), ("feed_terms", "term"):
        edge = yield from fetch(
            f"SELECT {column} FROM {table} WHERE {OF_GENERATION}"
            f" ORDER BY {column} LIMIT 1 OFFSET {PURGE_ROWS}",
            *(home.namespace_id, id),
        )
        yield from change(
            f"DELETE FROM {table} WHERE {OF_GENERATION} AND {column} <= $3",
            *(home.namespace_id, id, edge[0][0] if edge else b"\xff"),
        )
        if edge:
            return
    yield from change(f"DELETE FROM feed_generations WHERE {OF_FEED} AND id = $3", *home.key, id)
