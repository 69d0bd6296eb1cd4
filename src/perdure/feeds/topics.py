"""What a source has asked not to be passed on, such as a person's erased data.

Events, documents and review items may say what they are `about`. Once an event has withheld that
topic, reading them is like reading what is not there. The check is made at each read, so it also
covers whatever is stored later. Nothing is deleted, and nothing undoes it.
"""

import hashlib
from collections.abc import Collection
from dataclasses import dataclass

from perdure.feeds.home import OF_FEED, Home
from perdure.store.database import Plan, change, fetch


@dataclass(frozen=True, slots=True)
class Topics:
    """For answers made from projections and notes, which only their author can filter."""

    _home: Home

    async def withheld(self, among: Collection[str]) -> set[str]:
        keys = {_key(topic): topic for topic in among}
        plan = fetch(
            f"SELECT (SELECT topic FROM feed_withheld WHERE {OF_FEED} AND topic = given.wanted)"
            " FROM given",
            *self._home.key,
            columns="wanted bytea",
            given=[(key,) for key in keys],
        )
        return {keys[key] for (key,) in await self._home.node.database.read(plan) if key}


def withhold(home: Home, topics: Collection[str]) -> Plan[None]:
    yield from change(
        "INSERT INTO feed_withheld SELECT $1, $2, topic FROM given WHERE true"
        " ON CONFLICT DO NOTHING",
        *home.key,
        columns="topic bytea",
        given=[(_key(topic),) for topic in topics],
    )


def tag(home: Home, thing: str, about: str | None) -> Plan[None]:
    """`thing` is a digest or a review item's ID. One with several topics is withheld with any."""
    if about is not None:
        query = "INSERT INTO feed_topics VALUES ($1, $2, $3, $4) ON CONFLICT DO NOTHING"
        yield from change(query, *home.key, thing, _key(about))


def shown(column: str) -> str:
    """A condition on the thing that this column names."""
    return (
        "NOT EXISTS (SELECT 1 FROM feed_topics JOIN feed_withheld USING (namespace_id, feed, topic)"
        f" WHERE {OF_FEED} AND thing = {column})"
    )


def _key(topic: str) -> bytes:
    return hashlib.sha256(topic.encode(errors="surrogatepass")).digest()
