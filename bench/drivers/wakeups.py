"""How long a task takes to reach a poller that is waiting, on the same node or on another."""

import asyncio
import statistics
import time

from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

from bench.load import Window
from bench.systems import Target
from bench.workloads import expect, numbers

# Long enough for a poll to arrive, and for the last task's writes to end.
PAUSE_S = 0.01


async def measure(target: Target, window: Window) -> tuple[float, float]:
    """The medians in ms, from the start's call to the poll's reply: same node, and other node."""
    first, second = [await Client.connect(address) for address in target.node_addresses]
    same, other = [], []
    counts_from_s = time.perf_counter() + window.warm_up_s
    while not same or time.perf_counter() < counts_from_s + window.duration_s:
        pair = await _hand_over(first, first, "same"), await _hand_over(first, second, "other")
        if time.perf_counter() > counts_from_s:
            same.append(pair[0])
            other.append(pair[1])
    return statistics.median(same) * 1000, statistics.median(other) * 1000


async def _hand_over(starter: Client, worker: Client, queue: str) -> float:
    place = {"namespace": "default", "task_queue": {"name": queue}}
    workflow_id = str(next(numbers))

    async def poll() -> tuple[api.PollWorkflowTaskQueueResponse, float]:
        request = api.PollWorkflowTaskQueueRequest(**place, identity="bench")
        return await worker.workflow_service.poll_workflow_task_queue(request), time.perf_counter()

    polling = asyncio.create_task(poll())
    await asyncio.sleep(PAUSE_S)
    start = api.StartWorkflowExecutionRequest(
        **place, workflow_id=workflow_id, workflow_type={"name": "wake"}, request_id=workflow_id
    )
    started_s = time.perf_counter()
    await starter.workflow_service.start_workflow_execution(start)
    task, arrived_s = await polling
    expect(task.workflow_execution.workflow_id, workflow_id, "the polled task's workflow")
    await worker.workflow_service.respond_workflow_task_completed(
        api.RespondWorkflowTaskCompletedRequest(namespace="default", task_token=task.task_token)
    )
    return arrived_s - started_s
