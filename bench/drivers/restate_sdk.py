"""Restate: its service and its client in this process, its server in another."""

import asyncio

import aiohttp
import h2corn
import restate

from bench.load import Sample, Window, on_tasks
from bench.systems import Target
from bench.workloads import Workload, numbers
from tests.harness import free_port

chain = restate.Workflow("chain")
fan = restate.Workflow("fan")


async def add_one(number: int) -> int:
    return number + 1


@chain.main(name="run")
async def run_chain(context: restate.WorkflowContext, arguments: list) -> int:
    number, steps = arguments
    for _ in range(steps):
        number = await context.run_typed("add_one", add_one, number=number)
    return number


@fan.main(name="run")
async def run_fan(context: restate.WorkflowContext, arguments: list) -> int:
    number, steps = arguments
    started = [context.run_typed("add_one", add_one, number=number + i) for i in range(steps)]
    return sum([await step for step in await restate.gather(*started)])


async def measure(target: Target, workload: Workload, window: Window) -> Sample:
    address = f"127.0.0.1:{free_port()}"
    config = h2corn.Config(bind=(address,), access_log=False, lifespan="off")
    service = h2corn.Server(restate.app([chain, fan]), config)
    serving = asyncio.create_task(service.serve())
    await service.wait_started()
    async with aiohttp.ClientSession(raise_for_status=True) as http:

        async def post(url: str, body: object) -> object:
            async with http.post(f"http://{url}", json=body) as response:
                return await response.json()

        async def run_one() -> None:
            number = next(numbers)
            url = f"{target.address}/{workload.shape}/{number}/run"
            workload.check(number, await post(url, [number, workload.steps]))

        await post(f"{target.admin_address}/deployments", {"uri": f"http://{address}"})
        sample = await on_tasks(run_one, workload.in_flight, window, drain=True)
    service.shutdown()
    await serving
    return sample
