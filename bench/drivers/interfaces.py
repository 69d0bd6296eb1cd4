"""One call at a time through a front, for a small input and for a large one."""

import asyncio
import os
import time
from collections import defaultdict
from collections.abc import Awaitable, Iterator
from contextlib import AsyncExitStack
from http.client import HTTPConnection
from itertools import product
from typing import Any, NamedTuple

from temporalio import workflow
from temporalio.client import Client, WorkflowExecutionDescription

from bench.drivers import fronts
from bench.drivers.shapes import each
from bench.drivers.temporal_sdk import QUEUE, Chain, Fan, working
from bench.systems import Target
from bench.workloads import expect, numbers
from tests.harness import eventually

# By front, feature and size's name: the ms of each turn.
Times = dict[tuple[str, str, str], list[float]]


class Size(NamedTuple):
    payload_bytes: int
    listed_runs: int
    activities: int


SIZES = {"small": Size(1000, 20, 50), "large": Size(10_000, 200, 500)}
ON_DATABASE = "CLI with `--db`"
TEMPORALS = "`temporal`"
# For each round. A command costs as much as a hundred requests.
TURNS = {"HTTP": 15, "CLI": 2, ON_DATABASE: 1, TEMPORALS: 2}
# Before each turn, for the other server to finish what its own left behind.
REST_S = 0.05


@workflow.defn(name=fronts.KEEPER)
class Keeper:
    @workflow.init
    def __init__(self, text: str) -> None:
        self.text = text

    @workflow.run
    async def run(self, text: str) -> None:
        await workflow.wait_condition(lambda: False)

    @workflow.signal
    def keep(self, text: str) -> None:
        self.text += text

    @workflow.query
    def read(self) -> str:
        return self.text

    @workflow.update
    def swap(self, text: str) -> str:
        kept, self.text = self.text, text
        return kept


class Server(NamedTuple):
    target: Target
    # Perdure's database. None for Temporal.
    database: Target | None = None


async def measure(servers: dict[str, Server], kinds: list[str], rounds: int) -> dict[str, Times]:
    times: dict[str, Times] = {name: defaultdict(list) for name in servers}
    async with AsyncExitStack() as stack:
        takers = defaultdict(list)
        for name, server in servers.items():
            client = await stack.enter_async_context(working(server.target, [Keeper, Chain, Fan]))
            long_runs = await _prepare(client)
            for title, front in _fronts(server, kinds, stack):
                takers[title].append((name, front, client, long_runs))
        for title, each_server in takers.items():
            sizes = list(SIZES) * TURNS[title] * rounds
            for size, (name, front, client, long_runs) in product(sizes, each_server):
                await asyncio.sleep(REST_S)
                turn = Turn(front, client, SIZES[size], long_runs[size])
                await (turn.describe() if title == ON_DATABASE else turn.everything())
                for feature, ms in turn.times_ms.items():
                    times[name][title, feature, size].append(ms)
    return times


def _fronts(server: Server, kinds: list[str], stack: AsyncExitStack) -> Iterator[tuple[str, Any]]:
    target, database = server
    if "http" in kinds:
        connection = HTTPConnection(target.http_address or target.address, timeout=60)
        stack.callback(connection.close)
        yield "HTTP", (fronts.PerdureHttp if database else fronts.TemporalHttp)(connection)
    if "cli" in kinds and database:
        yield "CLI", fronts.PerdureCommand("--address", target.address)
        yield ON_DATABASE, fronts.PerdureCommand("--db", database.address)
    elif "cli" in kinds:
        yield "CLI", fronts.TemporalCommand(target.address)
    if "cli" in kinds:
        yield TEMPORALS, fronts.TemporalCommand(target.address)


async def _prepare(client: Client) -> dict[str, WorkflowExecutionDescription]:
    """Make the runs to list, and for each size a run whose history is to be read."""

    async def finish(name: str, steps: int) -> WorkflowExecutionDescription:
        id = f"run-{next(numbers)}"
        run = await client.start_workflow(name, args=[0, steps], id=id, task_queue=QUEUE)
        await run.result()
        return await run.describe()

    async def are_listed() -> bool:  # Temporal lists a run some time after it has started.
        return (await client.count_workflows(fronts.LISTED)).count == runs

    runs = max(size.listed_runs for size in SIZES.values())
    await each(lambda _: finish("chain", 0), range(runs))
    long_runs = {name: await finish("fan", size.activities) for name, size in SIZES.items()}
    await eventually(are_listed)
    return long_runs


class Turn:
    """Each feature that a front has, once, with its answer checked."""

    def __init__(
        self, front: Any, client: Client, size: Size, long_run: WorkflowExecutionDescription
    ) -> None:
        self._front, self._client, self._size, self._long_run = front, client, size, long_run
        self.times_ms: dict[str, float] = {}

    async def everything(self) -> None:
        if isinstance(self._front, fronts.Command):
            expect("workflow" in await self._time("help"), True, "looking through the help")
        await self._steer()
        await self.describe()
        runs = self._size.listed_runs
        expect(len(await self._time("list", runs)), runs, "counting a list")
        for feature in ("history", "export"):
            if hasattr(self._front, feature):
                events = await self._time(feature, self._long_run.id)
                expect(len(events), self._long_run.history_length, f"counting in the {feature}")

    async def describe(self) -> None:
        expect(await self._time("describe", self._long_run.id), self._long_run.run_id, "a describe")

    async def _steer(self) -> None:
        id = f"run-{next(numbers)}"
        first, second, third = (os.urandom(self._size.payload_bytes // 2).hex() for _ in range(3))
        run = self._client.get_workflow_handle(id, run_id=await self._time("start", id, first))
        # Each of these queries also lets the worker finish, so that the next call is timed alone.
        expect(await run.query("read"), first, "a query after a start")
        await self._time("signal", id, second)
        expect(await run.query("read"), first + second, "a query after a signal")
        expect(await self._time("query", id), first + second, "a query")
        if not isinstance(self._front, fronts.Command):
            expect(await self._time("update", id, third), first + second, "an update")
            await self._time("terminate", id)
            expect((await run.describe()).status.name, "TERMINATED", "a describe after its end")

    def _time(self, feature: str, *arguments: object) -> Awaitable[Any]:
        return timed(self.times_ms, feature, getattr(self._front, feature)(*arguments))


async def timed[T](times_ms: dict[str, float], name: str, call: Awaitable[T]) -> T:
    started_s = time.perf_counter()
    answer = await call
    times_ms[name] = (time.perf_counter() - started_s) * 1000
    return answer
