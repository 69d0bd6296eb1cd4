"""The load test: 8 starters and 8 pollers, on bare protocol calls. No call is tried twice."""

import asyncio
import math
import time
from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass, field

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import CommandType
from temporalio.api.workflowservice.v1 import (
    PollWorkflowTaskQueueRequest,
    PollWorkflowTaskQueueResponse,
    RespondWorkflowTaskCompletedRequest,
    RespondWorkflowTaskCompletedResponse,
    StartWorkflowExecutionRequest,
    StartWorkflowExecutionResponse,
)

from drills.soak import readings
from drills.soak.mixed import complaints
from drills.soak.record import Sample
from drills.soak.site import PERDURE, QUEUE, Site, serving
from perdure.operator.routes import read_stats
from perdure.sdk.remote import RemoteService

STARTERS = POLLERS = 8
# It gives up when nothing has completed for this long.
PATIENCE_S = 60
MOST_SAMPLES, LEAST_BETWEEN_SAMPLES = 20, 100


@dataclass
class Crowd:
    store: str
    workflows: int
    # By the callers' own count.
    started: int = 0
    completed: int = 0
    # By the node's, once it is over.
    stored_completed: int = 0
    stored_total: int = 0
    seconds: float = 0
    samples: list[Sample] = field(default_factory=list)
    faults: list[str] = field(default_factory=list)


async def press(store: str, workflows: int, program: Sequence[str] = PERDURE) -> Crowd:
    crowd = Crowd(store, workflows)
    async with serving(store, retention_s=0, program=program) as site:
        try:
            await _drive(site, crowd)
        except* Exception as errors:
            crowd.faults += [f"it broke off: {error!r}" for error in errors.exceptions]
        runs = (await site.operator(read_stats)).operator_metrics.runs
        crowd.stored_completed, crowd.stored_total = runs.completed, runs.total
        crowd.faults += complaints("node", site.server.log)
    return crowd


async def _drive(site: Site, crowd: Crowd) -> None:
    service = await RemoteService.open(site.server.address)
    where = {"namespace": "default", "task_queue": {"name": QUEUE}}
    numbers, handed_out = iter(range(crowd.workflows)), Counter[str]()
    progress, began_s = asyncio.Event(), time.monotonic()

    async def start() -> None:
        for name in map(str, numbers):
            request = StartWorkflowExecutionRequest(
                workflow_id=name,
                request_id=name,
                workflow_type={"name": "echo"},
                input=_text(name),
                **where,
            )
            await service.call(request, StartWorkflowExecutionResponse)
            crowd.started += 1

    async def poll(identity: str) -> None:
        request = PollWorkflowTaskQueueRequest(identity=identity, **where)
        while True:
            task = await service.call(request, PollWorkflowTaskQueueResponse, timeout_s=70)
            if not task.task_token:
                continue
            name = task.workflow_execution.workflow_id
            given = task.history.events[0].workflow_execution_started_event_attributes.input
            handed_out[name] += 1
            if given != _text(name) or handed_out[name] > 1:
                crowd.faults.append(f"{name} came {handed_out[name]} times, with {given}")
            await service.call(_completion(task, given), RespondWorkflowTaskCompletedResponse)
            crowd.completed += 1
            progress.set()

    async def sample() -> None:
        found = await readings.read_all(site)
        at = {"at_s": time.monotonic() - began_s, "completed": crowd.completed}
        crowd.samples.append(at | found)

    await sample()
    async with asyncio.TaskGroup() as group:
        pollers = [group.create_task(poll(f"poller-{n}")) for n in range(POLLERS)]
        for _ in range(STARTERS):
            group.create_task(start())
        parts = min(MOST_SAMPLES, math.ceil(crowd.workflows / LEAST_BETWEEN_SAMPLES))
        for part in range(1, parts + 1):
            while crowd.completed < crowd.workflows * part // parts:
                progress.clear()
                await asyncio.wait_for(progress.wait(), PATIENCE_S)
            crowd.seconds = time.monotonic() - began_s
            await sample()
        for poller in pollers:
            poller.cancel()


def _text(name: str) -> Payloads:
    return Payloads(payloads=[{"metadata": {"encoding": b"json/plain"}, "data": name.encode()}])


def _completion(
    task: PollWorkflowTaskQueueResponse, result: Payloads
) -> RespondWorkflowTaskCompletedRequest:
    command = Command(
        command_type=CommandType.COMMAND_TYPE_COMPLETE_WORKFLOW_EXECUTION,
        complete_workflow_execution_command_attributes={"result": result},
    )
    return RespondWorkflowTaskCompletedRequest(
        namespace="default", task_token=task.task_token, commands=[command]
    )
