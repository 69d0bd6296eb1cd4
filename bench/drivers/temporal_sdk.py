"""Temporal's Python SDK, with the same settings whichever server answers."""

import asyncio
from collections.abc import AsyncIterator, Sequence
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from bench.load import Sample, Window, on_tasks
from bench.systems import Target
from bench.workloads import Workload, numbers

QUEUE = "bench"
POLLERS = PollerBehaviorSimpleMaximum(16)
TIMEOUT = timedelta(minutes=1)


@activity.defn
async def add_one(number: int) -> int:
    return number + 1


async def step(number: int) -> int:
    return await workflow.execute_activity(add_one, number, start_to_close_timeout=TIMEOUT)


@workflow.defn(name="chain")
class Chain:
    @workflow.run
    async def run(self, number: int, steps: int) -> int:
        for _ in range(steps):
            number = await step(number)
        return number


@workflow.defn(name="fan")
class Fan:
    @workflow.run
    async def run(self, number: int, steps: int) -> int:
        return sum(await asyncio.gather(*(step(number + i) for i in range(steps))))


@asynccontextmanager
async def working(target: Target, workflows: Sequence[type]) -> AsyncIterator[Client]:
    """A client, with a worker running beside it."""
    client = await Client.connect(target.address)
    async with Worker(
        client,
        task_queue=QUEUE,
        workflows=workflows,
        activities=[add_one],
        workflow_runner=UnsandboxedWorkflowRunner(),
        workflow_task_poller_behavior=POLLERS,
        activity_task_poller_behavior=POLLERS,
    ):
        yield client


async def measure(target: Target, workload: Workload, window: Window) -> Sample:
    async with working(target, [Chain, Fan]) as client:

        async def run_one() -> None:
            number = next(numbers)
            result = await client.execute_workflow(
                workload.shape, args=[number, workload.steps], id=str(number), task_queue=QUEUE
            )
            workload.check(number, result)

        return await on_tasks(run_one, workload.in_flight, window)
