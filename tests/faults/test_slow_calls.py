"""Callers give up early, or the database makes them wait."""

import asyncio

from temporalio.service import RPCStatusCode

from tests.faults import scaled
from tests.faults.load import DISCONNECTED, TIMED_OUT, Load
from tests.faults.processes import http_status, serving, write_lock

LOCK_SECONDS = 3


async def test_calls_with_deadlines_of_milliseconds_take_effect_once(own_server):
    # The server also closes a connection on which hundreds of calls are cancelled within seconds.
    retryable = TIMED_OUT | DISCONNECTED
    load = Load(await own_server.connect(), retryable, first_deadlines_ms=range(1, 9))

    async with load.running():
        await load.until(lambda: load.writes >= scaled(200) and load.failed_writes >= scaled(30))


async def test_calls_outlast_another_process_holding_the_write_lock(tmp_path):
    path = tmp_path / "perdure.db"
    retryable = {RPCStatusCode.UNAVAILABLE, RPCStatusCode.RESOURCE_EXHAUSTED}

    async with serving(path) as server, Load(await server.connect(), retryable).running() as load:
        wire = load.wire.other_queue()
        async with write_lock(server.database):
            start = asyncio.create_task(wire.start())
            await asyncio.sleep(LOCK_SECONDS)

            assert await http_status(server, "/api/health") == 200, "the event loop is blocked"
            assert not start.done(), "answered before it could be durable"

        assert await (await start).status() == "RUNNING"
        await load.progress()
