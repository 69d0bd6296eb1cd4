"""Signals, queries, updates and lists through Temporal's Python SDK."""

import asyncio
from collections import deque
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import NamedTuple

from temporalio import workflow
from temporalio.client import Client, WorkflowHandle
from temporalio.service import RPCError, RPCStatusCode

from bench.drivers.temporal_sdk import QUEUE, working
from bench.load import Sample, Window, on_tasks
from bench.systems import Target
from bench.workloads import expect
from tests.harness import eventually

IN_FLIGHT = 16
RUNS = 32
PAGE = 20
FILTER = "WorkflowType = 'counter' AND ExecutionStatus = 'Running'"


@workflow.defn(name="counter")
class Counter:
    def __init__(self) -> None:
        self.count = 0

    @workflow.run
    async def run(self) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def add(self) -> None:
        self.count += 1

    @workflow.update
    def add_and_read(self) -> int:
        self.count += 1
        return self.count

    @workflow.query
    def read(self) -> int:
        return self.count


@dataclass
class Run:
    """A running counter, and what it must hold by now."""

    client: Client
    handle: WorkflowHandle
    count: int = 0


async def signal(run: Run) -> None:
    await run.handle.signal(Counter.add)
    run.count += 1


async def query(run: Run) -> None:
    expect(await run.handle.query(Counter.read), run.count, "a query")


async def update(run: Run) -> None:
    expect(await run.handle.execute_update(Counter.add_and_read), run.count + 1, "an update")
    run.count += 1


async def list_page(run: Run) -> None:
    expect(await _listed(run.client), PAGE, "the count of distinct runs in a list")


CALLS = {"signal": signal, "query": query, "update": update, "list": list_page}


class Samples(NamedTuple):
    alone: Sample
    together: Sample


async def measure(target: Target, calls: list[str], window: Window) -> dict[str, Samples | None]:
    """None stands for a call that the server does not have."""
    async with working(target, [Counter]) as client:
        starts = [
            client.start_workflow("counter", id=str(n), task_queue=QUEUE) for n in range(RUNS)
        ]
        runs = deque(Run(client, handle) for handle in await asyncio.gather(*starts))
        await _settle(runs)
        samples: dict[str, Samples | None] = {}
        for name in calls:
            try:
                if name == "list":
                    await _await_index(client)
                alone = await _measure(CALLS[name], runs, 1, window)
                samples[name] = Samples(alone, await _measure(CALLS[name], runs, IN_FLIGHT, window))
            except RPCError as error:
                if error.status != RPCStatusCode.UNIMPLEMENTED:
                    raise
                samples[name] = None
        return samples


async def _measure(
    call: Callable[[Run], Awaitable[None]], idle: deque[Run], lanes: int, window: Window
) -> Sample:
    async def call_one() -> None:
        # A run has one call at a time, so the answer that it owes is known exactly.
        run = idle.popleft()
        try:
            await call(run)
        finally:
            idle.append(run)

    sample = await on_tasks(call_one, lanes, window, drain=True)
    await _settle(idle)
    return sample


async def _settle(runs: deque[Run]) -> None:
    """Check that every signal arrived once, which also waits until the worker has caught up."""
    await asyncio.gather(*map(query, runs))


async def _await_index(client: Client) -> None:
    """Temporal lists a run some time after it has started."""

    async def has_a_page() -> bool:
        return await _listed(client) >= PAGE

    await eventually(has_a_page)


async def _listed(client: Client) -> int:
    return len({run.id async for run in client.list_workflows(FILTER, limit=PAGE, page_size=PAGE)})
