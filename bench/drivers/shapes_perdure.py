"""The shapes' workflows in Perdure's embedded SDK, with its defaults."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import UTC, datetime

from temporalio.api.workflowservice import v1 as rpc

import perdure
from bench.drivers.perdure_sdk import add_one
from bench.drivers.shapes import BARE_QUEUE, CACHED_RUNS, Run, scattered
from bench.systems import Target
from perdure.sdk.connection import LONG_POLL_S


@perdure.activity
async def capitalise(text: str) -> str:
    return text.upper()


@perdure.activity
async def report_scattered(first: int) -> None:
    scattered[first].set()


@perdure.workflow
async def relay(text: str) -> str:
    return await capitalise(text)


@perdure.workflow
async def sleeper(due_s: float, timers: int) -> tuple[float, float]:
    asleep_s, due = perdure.now().timestamp(), datetime.fromtimestamp(due_s, UTC)
    await asyncio.gather(*(perdure.sleep(due) for _ in range(timers)))
    return asleep_s, perdure.now().timestamp()


@perdure.workflow
async def child(number: int) -> int:
    return number + 1


@perdure.workflow
async def parent(children: int) -> list[int]:
    return await asyncio.gather(*map(child, range(children)))


@perdure.workflow
async def scatter(first: int, tasks: int) -> int:
    elsewhere = add_one.options(queue=BARE_QUEUE)
    calls = map(elsewhere, range(first, first + tasks))
    *results, _ = await asyncio.gather(*calls, report_scattered(first))
    return sum(results)


@perdure.workflow
async def counted_chain(number: int, steps: int) -> int:
    perdure.on_query("number", lambda: number)
    for _ in range(steps):
        number = await add_one(number)
    return number


@perdure.workflow
async def listener(signals: int) -> list[int]:
    return [await perdure.wait_for_signal("number", int) for _ in range(signals)]


WORKFLOWS = [relay, sleeper, child, parent, scatter, counted_chain, listener]
ACTIVITIES = [add_one, capitalise, report_scattered]


class PerdureKit:
    def __init__(self, client: perdure.Client) -> None:
        self._client = client
        self._call = client.connection.call

    def worker(
        self, queue: str, *, busy: bool = True, cached_runs: int = CACHED_RUNS
    ) -> perdure.Worker:
        definitions = [*WORKFLOWS, *ACTIVITIES]
        return perdure.Worker(self._client, queue, definitions, max_cached_runs=cached_runs)

    async def start(self, workflow: str, *arguments: object, id: str, queue: str) -> Run:
        return await self._client.start(workflow, *arguments, id=id, queue=queue)

    async def poll(
        self, request: rpc.PollActivityTaskQueueRequest
    ) -> rpc.PollActivityTaskQueueResponse:
        return await self._call(request, rpc.PollActivityTaskQueueResponse, LONG_POLL_S)

    async def complete(self, request: rpc.RespondActivityTaskCompletedRequest) -> None:
        await self._call(request, rpc.RespondActivityTaskCompletedResponse)


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[PerdureKit]:
    async with perdure.connect(target.address) as client:
        yield PerdureKit(client)
