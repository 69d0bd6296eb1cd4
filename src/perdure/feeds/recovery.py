"""After a restore: free the leases, and prove what could not be worked out again."""

import asyncio

from perdure.engine import Engine
from perdure.feeds import documents, leases, replica
from perdure.feeds.events import Corrupt
from perdure.feeds.home import OF_FEED, Home
from perdure.feeds.status import homes_in
from perdure.operator.recovery import Part, register
from perdure.store.database import fetch


async def verify(engine: Engine) -> str:
    node, done = engine.node, []
    for namespace in await node.namespaces.refresh():
        for home in await homes_in(node, namespace.id):
            await node.database.write(leases.revoke(home))  # Its holder is of the old database.
            events, stored = await _verify_replica(home), await _verify_documents(home)
            done.append(f"{home.feed}: {events:,} events and {stored:,} documents are whole")
    return "; ".join(done) or "there is no feed"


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
