"""Perdure's embedded SDK, with its defaults."""

import asyncio

import perdure
from bench.load import Sample, Window, on_tasks
from bench.systems import Target
from bench.workloads import Workload, numbers

QUEUE = "bench"


@perdure.activity
async def add_one(number: int) -> int:
    return number + 1


@perdure.workflow
async def chain(number: int, steps: int) -> int:
    for _ in range(steps):
        number = await add_one(number)
    return number


@perdure.workflow
async def fan(number: int, steps: int) -> int:
    return sum(await asyncio.gather(*(add_one(number + i) for i in range(steps))))


async def measure(target: Target, workload: Workload, window: Window) -> Sample:
    workflow = {"chain": chain, "fan": fan}[workload.shape]
    async with (
        perdure.connect(target.address) as client,
        perdure.Worker(client, QUEUE, [chain, fan, add_one]),
    ):

        async def run_one() -> None:
            number = next(numbers)
            run = await client.start(workflow, number, workload.steps, id=str(number), queue=QUEUE)
            workload.check(number, await run.result())

        return await on_tasks(run_one, workload.in_flight, window)
