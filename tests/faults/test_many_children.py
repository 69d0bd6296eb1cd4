"""Children end all at once, on several workers, while their parent is busy with the last ones."""

import asyncio
import random
from collections import Counter
from contextlib import AsyncExitStack
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client

from tests.faults import SEED, scaled
from tests.faults.crowd import in_parallel
from tests.faults.processes import worker
from tests.workflows.wire import Wire

CHILDREN = 50
WORKERS = 4


@workflow.defn
class Parent:
    @workflow.run
    async def run(self, plan: dict[str, int]) -> list[int]:
        return await asyncio.gather(
            *(workflow.execute_child_workflow(Child.run, plan[id], id=id) for id in sorted(plan))
        )


@workflow.defn
class Child:
    @workflow.run
    async def run(self, steps: int) -> int:
        calls = [
            workflow.execute_activity("touch", step, start_to_close_timeout=timedelta(minutes=10))
            for step in range(steps)
        ]
        return len(await asyncio.gather(*calls))


async def test_each_activity_runs_once_and_each_ending_is_recorded_once(address, client, queue):
    dice, executions = random.Random(SEED), Counter()
    plans = {
        parent: {f"{parent}-{child}": dice.randint(1, 5) for child in range(CHILDREN)}
        for parent in [f"{queue}-{number}" for number in range(scaled(3))]
    }

    @activity.defn
    async def touch(step: int):
        executions[activity.info().workflow_id, step] += 1

    async def run_family(parent):
        plan = plans[parent]
        results = await client.execute_workflow(Parent.run, plan, id=parent, task_queue=queue)
        assert results == [plan[child] for child in sorted(plan)]
        endings = await Wire(client, queue).run(parent).all("ChildWorkflowExecutionCompleted")
        assert sorted(each.workflow_execution.workflow_id for each in endings) == sorted(plan)

    async with AsyncExitStack() as stack:
        for _ in range(WORKERS):
            own_client = await Client.connect(address)
            await stack.enter_async_context(worker(own_client, queue, [Parent, Child], [touch]))
        await in_parallel(run_family, plans)

    assert executions == Counter(
        (child, step) for plan in plans.values() for child in plan for step in range(plan[child])
    )
