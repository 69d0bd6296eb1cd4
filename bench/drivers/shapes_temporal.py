"""The shapes' workflows in Temporal's Python SDK, whichever server answers."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.api.workflowservice import v1 as rpc
from temporalio.client import Client
from temporalio.worker import PollerBehaviorSimpleMaximum, UnsandboxedWorkflowRunner, Worker

from bench.drivers.shapes import BARE_QUEUE, CACHED_RUNS, Run, scattered
from bench.drivers.temporal_sdk import POLLERS, TIMEOUT, add_one, step
from bench.systems import Target

# The fewest that the SDK allows a worker that caches runs.
FEW_POLLERS = PollerBehaviorSimpleMaximum(2)
LONG_POLL = timedelta(seconds=70)


@activity.defn
async def capitalise(text: str) -> str:
    return text.upper()


@activity.defn
async def report_scattered(first: int) -> None:
    scattered[first].set()


@workflow.defn(name="relay")
class Relay:
    @workflow.run
    async def run(self, text: str) -> str:
        return await workflow.execute_activity(capitalise, text, start_to_close_timeout=TIMEOUT)


@workflow.defn(name="sleeper")
class Sleeper:
    @workflow.run
    async def run(self, due_s: float, timers: int) -> tuple[float, float]:
        asleep_s = workflow.time()
        await asyncio.gather(*(workflow.sleep(max(0.001, due_s - asleep_s)) for _ in range(timers)))
        return asleep_s, workflow.time()


@workflow.defn(name="child")
class Child:
    @workflow.run
    async def run(self, number: int) -> int:
        return number + 1


@workflow.defn(name="parent")
class Parent:
    @workflow.run
    async def run(self, children: int) -> list[int]:
        calls = (workflow.execute_child_workflow(Child.run, n) for n in range(children))
        return await asyncio.gather(*calls)


@workflow.defn(name="scatter")
class Scatter:
    @workflow.run
    async def run(self, first: int, tasks: int) -> int:
        calls = [
            workflow.start_activity(
                add_one, number, task_queue=BARE_QUEUE, start_to_close_timeout=TIMEOUT
            )
            for number in range(first, first + tasks)
        ]
        await workflow.execute_activity(report_scattered, first, start_to_close_timeout=TIMEOUT)
        return sum(await asyncio.gather(*calls))


@workflow.defn(name="counted_chain")
class CountedChain:
    @workflow.run
    async def run(self, number: int, steps: int) -> int:
        workflow.set_query_handler("number", lambda: number)
        for _ in range(steps):
            number = await step(number)
        return number


@workflow.defn(name="listener")
class Listener:
    def __init__(self) -> None:
        self._heard: list[int] = []

    @workflow.signal
    def number(self, number: int) -> None:
        self._heard.append(number)

    @workflow.run
    async def run(self, signals: int) -> list[int]:
        await workflow.wait_condition(lambda: len(self._heard) >= signals)
        return self._heard


class TemporalKit:
    def __init__(self, client: Client) -> None:
        self._client = client

    def worker(self, queue: str, *, busy: bool = True, cached_runs: int = CACHED_RUNS) -> Worker:
        return Worker(
            self._client,
            task_queue=queue,
            workflows=[Relay, Sleeper, Child, Parent, Scatter, CountedChain, Listener],
            activities=[add_one, capitalise, report_scattered],
            max_cached_workflows=cached_runs,
            workflow_runner=UnsandboxedWorkflowRunner(),
            workflow_task_poller_behavior=POLLERS if busy else FEW_POLLERS,
            activity_task_poller_behavior=POLLERS if busy else FEW_POLLERS,
        )

    async def start(self, workflow: str, *arguments: object, id: str, queue: str) -> Run:
        return await self._client.start_workflow(workflow, args=arguments, id=id, task_queue=queue)

    async def poll(
        self, request: rpc.PollActivityTaskQueueRequest
    ) -> rpc.PollActivityTaskQueueResponse:
        service = self._client.workflow_service
        return await service.poll_activity_task_queue(request, retry=True, timeout=LONG_POLL)

    async def complete(self, request: rpc.RespondActivityTaskCompletedRequest) -> None:
        await self._client.workflow_service.respond_activity_task_completed(request, retry=True)


@asynccontextmanager
async def connect(target: Target) -> AsyncIterator[TemporalKit]:
    yield TemporalKit(await Client.connect(target.address))
