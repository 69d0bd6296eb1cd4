import asyncio
from contextlib import asynccontextmanager

import pytest

from perdure.core.time import SECOND
from tests.feeds.bank import ACCOUNTS, SEVEN, Bank
from tests.operator.conftest import memory_site, open_site, site  # noqa: F401


@pytest.fixture
def bank():
    return Bank(SEVEN)


async def balances(feed, client):
    view = await feed.projectors["balances"].view(client, despite_doubts=True)
    return {name: account.cents async for name, account in view.items(ACCOUNTS)}


def skip(place, seconds):
    place.engine.node.clock.advance(int(seconds * SECOND))


@asynccontextmanager
async def running(feed, client):
    task = asyncio.create_task(feed.run(client))
    try:
        yield
    finally:
        task.cancel()
        await asyncio.wait([task])
        assert task.cancelled(), task.exception()
