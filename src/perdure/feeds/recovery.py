"""After a restore: free the leases, prove what cannot be worked out again, and discard the rest.

A projection has no checksum, and one that lacks a record would say "not found". So none is trusted.
"""

import asyncio

from perdure.engine import Engine
from perdure.feeds import documents, leases, replica
from perdure.feeds.events import Corrupt
from perdure.feeds.home import OF_FEED, Home
from perdure.feeds.status import homes_in
from perdure.operator.recovery import Part, register
from perdure.store import retention
from perdure.store.database import Database, change, fetch


async def verify(engine: Engine) -> str:
    node, homes, done = engine.node, await every_home(engine), []
    for home in homes:
        await node.database.write(leases.revoke(home))  # Its holder is of the old database.
    for namespace_id in {home.namespace_id for home in homes}:
        await _discard_projections(node.database, namespace_id)
    for home in homes:
        events, stored = await _verify_replica(home), await _verify_documents(home)
        done.append(f"{home.feed}: {events:,} events and {stored:,} documents are whole")
    if not done:
        return "there is no feed"
    return "; ".join([*done, "projections are built again by each feed's code"])


async def every_home(engine: Engine) -> list[Home]:
    namespaces = [each for each in await engine.node.namespaces.refresh() if not each.deleted_at]
    return [home for each in namespaces for home in await homes_in(engine.node, each.id)]


async def _discard_projections(database: Database, namespace_id: int) -> None:
    query = "DELETE FROM feed_generations WHERE namespace_id = $1"
    await database.write(change(query, namespace_id))
    for table in "feed_records", "feed_terms":
        while await database.write(retention.clear_page(namespace_id, table)):
            pass


async def _verify_replica(home: Home) -> int:
    state, _ = await home.node.database.read(home.load())
    position = 0
    while position < state.events:
        events = await replica.events_after(home, position, state.events, replica.CHUNK_EVENTS * 8)
        position += len(events)
    return position


async def _verify_documents(home: Home) -> int:
    query = (
        f"SELECT digest, content FROM feed_documents WHERE {OF_FEED} AND digest > $3"
        " ORDER BY digest LIMIT 1"
    )
    count, digest, damaged = 0, "", []
    while rows := await home.node.database.read(fetch(query, *home.key, digest)):
        [(digest, content)] = rows
        count += 1
        if await asyncio.to_thread(documents.digest_of, content) != digest:
            damaged.append(digest)
    if damaged:
        raise Corrupt(f"damaged documents of {home.feed!r}: {len(damaged)}, such as {damaged[0]}")
    return count


register(Part(name="feeds", verify=verify))
