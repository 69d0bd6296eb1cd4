"""What a step costs, and what sleeping runs cost, as a database grows."""

import asyncio
import os
import statistics
import time
from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from typing import NamedTuple

from temporalio.client import Client
from temporalio.service import RPCError, RPCStatusCode

import perdure.engine
from bench.drivers import protocol, temporal_sdk
from bench.drivers.protocol import Run
from bench.processes import cpu_s, memory_mb
from bench.systems import Target
from bench.workloads import expect
from perdure.api.service import Service

LANES = 8
STEPS = 50
EVENTS_PER_STEP = 6
MARKERS_PER_STEP = 40
PENDING_PER_STEP = 500  # The next workflow task must fit one page of history.
FILL_LANES = 200
PAGE = 20


@asynccontextmanager
async def _opened(database: Target) -> AsyncIterator[Service]:
    engine = await perdure.engine.Engine.open(database.address)
    try:
        yield engine
    finally:
        await engine.close()


async def step_cpu_ms(database: Target, events: int, pending: int) -> float:
    """In runs that have `pending` other activities, and `events` half-way through."""
    async with _opened(database) as engine:

        async def prepare(lane: int) -> Run:
            run = await Run.start(engine, "long", f"lane-{lane}")
            others = [protocol.activity(f"pending-{n}", "unserved") for n in range(pending)]
            # Even a run with no others takes one step here, to pay for what is loaded on first use.
            for first in range(0, pending + 1, PENDING_PER_STEP):
                await run.step(others[first : first + PENDING_PER_STEP])
            while run.events < events - STEPS * EVENTS_PER_STEP // 2:
                await run.step([protocol.marker()] * MARKERS_PER_STEP)
            return run

        runs = await asyncio.gather(*map(prepare, range(LANES)))
        return await _cpu_ms(database, lambda lane: runs[lane].step())


async def short_run_cpu_ms(database: Target) -> float:
    """A whole run of one step, since it is the start that touches the indexes of all runs."""
    async with _opened(database) as engine:

        async def run_one(lane: int) -> None:
            run = await Run.start(engine, "short", f"lane-{lane}")
            await run.step()
            await run.complete()

        await asyncio.gather(*map(run_one, range(LANES)))
        return await _cpu_ms(database, run_one)


async def _cpu_ms(database: Target, operation: Callable[[int], Awaitable[None]]) -> float:
    async def lane(number: int) -> None:
        for _ in range(STEPS):
            await operation(number)

    before_s = time.process_time() + cpu_s(database.pids)
    await asyncio.gather(*map(lane, range(LANES)))
    return (time.process_time() + cpu_s(database.pids) - before_s) / (LANES * STEPS) * 1000


async def fill(database: Target, count: int) -> float:
    """Put `count` runs to sleep for a month, and return the MB that this process gained."""
    async with _opened(database) as engine:

        async def lane(share: range) -> None:
            for _ in share:
                run = await Run.start(engine, "sleeper", temporal_sdk.QUEUE)
                await run.sleep()

        # The first run pays for whatever is loaded on first use.
        await lane(range(1))
        before_mb = memory_mb(os.getpid())
        await asyncio.gather(*(lane(range(1 + n, count, FILL_LANES)) for n in range(FILL_LANES)))
        return memory_mb(os.getpid()) - before_mb


class Idle(NamedTuple):
    cpu_percent: float
    memory_mb: float


async def idle(server: Target, seconds: float) -> Idle:
    """Watch a server that has a worker polling it and nothing to do."""
    assert server.server_pid
    async with temporal_sdk.working(server, [temporal_sdk.Chain]):
        await asyncio.sleep(1)  # The worker opens its polls.
        before_s = cpu_s(server.pids)
        await asyncio.sleep(seconds)
        return Idle((cpu_s(server.pids) - before_s) / seconds * 100, memory_mb(server.server_pid))


class Lookups(NamedTuple):
    page_ms: float
    describe_ms: float


async def lookups(server: Target) -> Lookups | None:
    """The median times of a filtered first page and of a describe, or None without a list."""
    client = await Client.connect(server.address)
    where = "WorkflowType = 'sleeper' AND ExecutionStatus = 'Running'"
    pages_s, describes_s = [], []
    for turn in range(STEPS):
        started_s = time.perf_counter()
        try:
            page = [run async for run in client.list_workflows(where, limit=PAGE, page_size=PAGE)]
        except RPCError as error:
            if error.status == RPCStatusCode.UNIMPLEMENTED:
                return None
            raise
        pages_s.append(time.perf_counter() - started_s)
        expect([run.workflow_type for run in page], ["sleeper"] * PAGE, "a list")
        started_s = time.perf_counter()
        described = await client.get_workflow_handle(page[turn % PAGE].id).describe()
        describes_s.append(time.perf_counter() - started_s)
        expect(described.run_id, page[turn % PAGE].run_id, "a describe")
    return Lookups(statistics.median(pages_s) * 1000, statistics.median(describes_s) * 1000)
