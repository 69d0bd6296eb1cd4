"""The server dies without warning, again and again, in the middle of its work."""

import asyncio

from tests.faults import scaled
from tests.faults.load import DISCONNECTED, Load


async def test_all_that_was_acknowledged_survives_exactly_once_and_replays(own_server):
    async with Load(await own_server.connect(), DISCONNECTED).running() as load:
        for _ in range(scaled(3)):
            await asyncio.sleep(load.random.uniform(0, 0.2))
            await asyncio.to_thread(own_server.restart)
            await load.progress()

    assert load.failed_writes, "no kill interrupted a start or a signal"
