"""Awkward shapes of work, each written once for any SDK that offers a `Kit`."""

import asyncio
import os
import pkgutil
import time
from collections import defaultdict
from collections.abc import AsyncIterator, Awaitable, Callable, Iterable, Iterator
from contextlib import AbstractAsyncContextManager, asynccontextmanager, contextmanager
from dataclasses import dataclass
from typing import Any, NamedTuple, Protocol

from temporalio.api.workflowservice import v1 as rpc

from bench.processes import cpu_s
from bench.report import figure
from bench.systems import Target
from bench.workloads import expect, numbers

QUEUE = "bench"
# No worker serves this one: its tasks are taken by bare polls.
BARE_QUEUE = "bare"
IN_FLIGHT = 32
PAYLOAD_RUNS = 40
TIMERS_PER_RUN = 5
TASKS_PER_POLLER = 4
TASKS_PER_RUN = 1000
DRAINED_SHARE = 1 / 50
REPLAYS = 3
CACHED_RUNS = 1000  # The default of both SDKs.
# How long a shape may take before the system counts as stuck.
PATIENCE_S = 1800

# By its first number: what a `scatter` run sets, through an activity, once its tasks are stored.
scattered: dict[int, asyncio.Event] = {}


class Run(Protocol):
    async def result(self) -> Any: ...
    async def signal(self, name: str, value: object, /) -> None: ...
    async def query(self, name: str, /) -> Any: ...


class Kit(Protocol):
    """A connected SDK, whose workers have the workflows that the shapes name."""

    def worker(
        self, queue: str, *, busy: bool = True, cached_runs: int = CACHED_RUNS
    ) -> AbstractAsyncContextManager[object]: ...
    async def start(self, workflow: str, *arguments: object, id: str, queue: str) -> Run: ...
    async def poll(
        self, request: rpc.PollActivityTaskQueueRequest
    ) -> rpc.PollActivityTaskQueueResponse: ...
    async def complete(self, request: rpc.RespondActivityTaskCompletedRequest) -> None: ...


@dataclass
class Cost:
    """What one phase of a shape used, for this many units of work."""

    units: float = 0
    wall_s: float = 0
    server_cpu_s: float = 0
    load_cpu_s: float = 0

    def __str__(self) -> str:
        times_s = (self.wall_s, self.server_cpu_s, self.load_cpu_s)
        wall, server, load = (figure(time_s / self.units * 1000) for time_s in times_s)
        return f"{wall} ms, and CPU {server} ms in the server and {load} ms in the load"


class Trial:
    """One shape at one size on one system."""

    def __init__(self, kit: Kit, target: Target) -> None:
        self.kit = kit
        self.costs: defaultdict[str, Cost] = defaultdict(Cost)
        self._pids = target.pids

    @contextmanager
    def timing(self, phase: str, units: float) -> Iterator[None]:
        server_s, load_s, wall_s = cpu_s(self._pids), time.process_time(), time.perf_counter()
        yield
        cost = self.costs[phase]
        cost.units += units
        cost.wall_s += time.perf_counter() - wall_s
        cost.load_cpu_s += time.process_time() - load_s
        cost.server_cpu_s += cpu_s(self._pids) - server_s

    async def start(self, workflow: str, *arguments: object, queue: str = QUEUE) -> Run:
        return await self.kit.start(workflow, *arguments, id=str(next(numbers)), queue=queue)

    async def chain(self, steps: int, queue: str = QUEUE) -> tuple[Run, int]:
        number = next(numbers)
        run = await self.start("counted_chain", number, steps, queue=queue)
        expect(await run.result(), number + steps, f"a chain of {steps} on {queue}")
        return run, number + steps

    async def scatter(self, first: int, tasks: int) -> Run:
        """Start a run that puts these tasks in the bare queue, and wait until they are there."""
        stored = scattered[first] = asyncio.Event()
        run = await self.start("scatter", first, tasks)
        await stored.wait()
        return run

    async def take_task(self, poller: int) -> int:
        """Do one task of the bare queue, and return its argument."""
        sender = {"namespace": "default", "identity": f"poller-{poller}"}
        poll = rpc.PollActivityTaskQueueRequest(task_queue={"name": BARE_QUEUE}, **sender)
        while not (task := await self.kit.poll(poll)).task_token:
            pass
        number = int(task.input.payloads[0].data)
        done = rpc.RespondActivityTaskCompletedRequest(task_token=task.task_token, **sender)
        done.result.payloads.add(metadata={"encoding": b"json/plain"}, data=b"%d" % (number + 1))
        await self.kit.complete(done)
        return number


async def payloads(trial: Trial, size: int) -> None:
    async def run_one(_: int) -> None:
        text = os.urandom(size // 2).hex()
        run = await trial.start("relay", text)
        expect(await run.result() == text.upper(), True, "comparing a relayed payload")

    async with trial.kit.worker(QUEUE):
        with trial.timing("a MB relayed", PAYLOAD_RUNS * size / 1e6):
            await each(run_one, range(PAYLOAD_RUNS), lanes=4)


async def timers(trial: Trial, size: int) -> None:
    count = max(1, size // TIMERS_PER_RUN)

    async def put_to_sleep(runs: int, due_s: float) -> list[Run]:
        return await each(lambda _: trial.start("sleeper", due_s, TIMERS_PER_RUN), range(runs))

    # At any size, half of the runs have left the worker's memory and must be replayed.
    async with trial.kit.worker(QUEUE, cached_runs=max(2, count // 2)):
        # Every run must be asleep before the moment, so a rehearsal finds how far off to put it.
        began_s = time.time()
        await each(lambda run: run.result(), await put_to_sleep(count // 10 + 1, began_s))
        lead_s = 10 * (time.time() - began_s)
        while True:
            due_s = round(time.time() + lead_s, 3)
            runs = await put_to_sleep(count, due_s)
            await asyncio.sleep(due_s - time.time())
            with trial.timing("a timer", count * TIMERS_PER_RUN):
                slept = await each(lambda run: run.result(), runs)
            # A timer's length is rounded to milliseconds.
            expect(min(woke_s for _, woke_s in slept) > due_s - 0.001, True, "waking on time")
            if max(asleep_s for asleep_s, _ in slept) < due_s:
                return
            trial.costs.clear()
            lead_s *= 2


async def children(trial: Trial, size: int) -> None:
    async with trial.kit.worker(QUEUE):
        with trial.timing("a child", size):
            parent = await trial.start("parent", size)
            expect(await parent.result(), list(range(1, size + 1)), "the parent")


async def queues(trial: Trial, size: int) -> None:
    names = [f"queue-{number}" for number in range(size)]
    workers = []

    async def hire(name: str) -> None:
        worker = trial.kit.worker(name, busy=False)
        await worker.__aenter__()
        workers.append(worker)
        await trial.chain(1, name)

    with trial.timing("a worker's start and first run", size):
        await each(hire, names)
    # A new worker's rows are written after half a second. Few workers would have stopped by then,
    # and so have had less to do than many.
    await asyncio.sleep(1)
    with trial.timing("a later run", size):
        await each(lambda name: trial.chain(1, name), names)
    with trial.timing("a worker's stop", size):
        await each(lambda worker: worker.__aexit__(None, None, None), workers, lanes=100)


async def pollers(trial: Trial, size: int) -> None:
    async def poll_forever(poller: int) -> None:
        while True:
            await trial.take_task(poller)

    async def run_one(first: int) -> None:
        run = await trial.scatter(first, TASKS_PER_POLLER)
        expect(await run.result(), sum(range(first + 1, first + 1 + TASKS_PER_POLLER)), "scatter")

    async with trial.kit.worker(QUEUE), _meanwhile(map(poll_forever, range(size))):
        await run_one(0)  # Its polls follow all the others down the same connection.
        with trial.timing("a task", size * TASKS_PER_POLLER):
            await each(run_one, range(size), lanes=8)


async def backlog(trial: Trial, size: int) -> None:
    # With all the runs in its memory, Temporal's SDK takes a garbage collection for a deadlock.
    async with trial.kit.worker(QUEUE, cached_runs=2):
        with trial.timing("a task added", size):
            for first in range(0, size, TASKS_PER_RUN):
                await trial.scatter(first, min(TASKS_PER_RUN, size - first))
    count = max(1, int(size * DRAINED_SHARE))
    with trial.timing("a task taken", count):
        taken = await each(lambda turn: trial.take_task(turn % IN_FLIGHT), range(count))
    expect(len({n for n in taken if 0 <= n < size}), count, "counting the distinct tasks")


async def replay(trial: Trial, size: int) -> None:
    async with trial.kit.worker(QUEUE):
        with trial.timing("a step written", size):
            run, result = await trial.chain(size)
    for _ in range(REPLAYS):
        async with trial.kit.worker(QUEUE):
            with trial.timing("a step replayed", size):
                expect(await run.query("number"), result, "a query after a replay")


async def signals(trial: Trial, size: int) -> None:
    async with trial.kit.worker(QUEUE):
        with trial.timing("a signal", size):
            run = await trial.start("listener", size)
            await each(lambda number: run.signal("number", number), range(size))
            expect(sorted(await run.result()), list(range(size)), "the listener")


class Shape(NamedTuple):
    drive: Callable[[Trial, int], Awaitable[None]]
    size: int
    counted_in: str
    # Temporal does it at full size in seconds, rather than minutes.
    is_quick: bool = False


SHAPES = {
    "payloads": Shape(payloads, 1_000_000, "bytes", is_quick=True),
    "timers": Shape(timers, 10_000, "timers"),
    "children": Shape(children, 2000, "children"),
    "queues": Shape(queues, 1000, "queues"),
    "pollers": Shape(pollers, 500, "pollers"),
    "backlog": Shape(backlog, 100_000, "tasks"),
    "replay": Shape(replay, 3000, "steps"),
    "signals": Shape(signals, 5000, "signals", is_quick=True),
}


async def measure(target: Target, connect: str, shape: str, size: int) -> dict[str, Cost]:
    """The cost of each phase. `connect` names a function that gives a `Kit`."""
    async with pkgutil.resolve_name(connect)(target) as kit, asyncio.timeout(PATIENCE_S):
        trial = Trial(kit, target)
        async with kit.worker(QUEUE):  # What is done once must not count against the small size.
            await trial.chain(3)
        await SHAPES[shape].drive(trial, size)
        return dict(trial.costs)


async def each[T](
    operation: Callable[[Any], Awaitable[T]], items: Iterable[Any], lanes: int = IN_FLIGHT
) -> list[T]:
    """The results for all the items, in the order that they came, with `lanes` in flight."""
    remaining, results = iter(items), []

    async def lane() -> None:
        for item in remaining:
            results.append(await operation(item))

    await asyncio.gather(*(lane() for _ in range(lanes)))
    return results


@asynccontextmanager
async def _meanwhile(loops: Iterable[Any]) -> AsyncIterator[None]:
    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(loop) for loop in loops]
        yield
        for task in tasks:
            task.cancel()
