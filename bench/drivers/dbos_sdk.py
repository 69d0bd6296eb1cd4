"""DBOS, called directly from threads or through a queue."""

import asyncio
from collections.abc import Callable

from dbos import DBOS

from bench.load import Sample, Window, on_threads
from bench.systems import Target
from bench.workloads import Workload, numbers

# More threads than this only contend for the database and the interpreter.
DIRECT_THREADS = 8
# A queue and its results are polled, by default once a second.
POLL_S = 0.02


@DBOS.step()
def add_one(number: int) -> int:
    return number + 1


@DBOS.step()
async def add_one_async(number: int) -> int:
    return number + 1


@DBOS.workflow()
def chain(number: int, steps: int) -> int:
    for _ in range(steps):
        number = add_one(number)
    return number


@DBOS.workflow()
async def fan(number: int, steps: int) -> int:
    return sum(await asyncio.gather(*(add_one_async(number + i) for i in range(steps))))


async def measure(target: Target, workload: Workload, window: Window) -> Sample:
    _launch(target)
    loop = asyncio.get_running_loop()

    def call(number: int) -> int:
        if workload.shape == "chain":
            return chain(number, workload.steps)
        return asyncio.run_coroutine_threadsafe(fan(number, workload.steps), loop).result()

    return await _measure(call, min(workload.in_flight, DIRECT_THREADS), workload, window)


async def measure_queued(target: Target, workload: Workload, window: Window) -> Sample:
    _launch(target)
    queue = await DBOS.register_queue_async("bench", polling_interval_sec=POLL_S)
    workflow = {"chain": chain, "fan": fan}[workload.shape]

    def call(number: int) -> int:
        handle = queue.enqueue(workflow, number, workload.steps)
        return handle.get_result(polling_interval_sec=POLL_S)

    return await _measure(call, workload.in_flight, workload, window)


def _launch(target: Target) -> None:
    url = target.address if "://" in target.address else f"sqlite:///{target.address}"
    DBOS(config={"name": "bench", "system_database_url": url, "log_level": "ERROR"})
    DBOS.launch()


async def _measure(
    call: Callable[[int], int], lanes: int, workload: Workload, window: Window
) -> Sample:
    def run_one() -> None:
        number = next(numbers)
        workload.check(number, call(number))

    return await asyncio.to_thread(on_threads, run_one, lanes, window)
