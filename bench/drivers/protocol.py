"""Runs driven by bare protocol calls on an engine in this process.

With no SDK and no transport, nearly all the CPU time is the engine's, so a cost of its that
grows has nothing to hide behind.
"""

import asyncio
import uuid
from collections.abc import Sequence
from dataclasses import dataclass

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payload, Payloads
from temporalio.api.enums.v1 import CommandType, EventType, TaskQueueKind
from temporalio.api.workflowservice import v1 as service

from bench.workloads import expect
from perdure.api.service import Service

NAMESPACE = "default"
POLL_S = 30
MONTH = {"seconds": 30 * 24 * 3600}


@dataclass
class Run:
    """A run whose workflow task is in our hands."""

    engine: Service
    id: str
    task: service.PollWorkflowTaskQueueResponse
    queue: str

    @classmethod
    async def start(cls, engine: Service, workflow_type: str, queue: str) -> Run:
        """Nothing else may be taking steps on `queue`."""
        workflow_id = str(uuid.uuid4())
        request = service.StartWorkflowExecutionRequest(
            namespace=NAMESPACE,
            workflow_id=workflow_id,
            workflow_type={"name": workflow_type},
            task_queue={"name": queue},
            request_id=workflow_id,
            workflow_task_timeout={"seconds": 120},
            request_eager_execution=True,
        )
        reply = await engine.call(request, service.StartWorkflowExecutionResponse)
        return cls(engine, workflow_id, reply.eager_workflow_task, queue)

    @property
    def events(self) -> int:
        return self.task.started_event_id

    async def step(self, also: Sequence[Command] = ()) -> None:
        """Schedule an activity, take it, complete it, and take the next workflow task."""
        # A sticky queue is used only while it is polled.
        next_task = asyncio.create_task(
            self.engine.call(
                service.PollWorkflowTaskQueueRequest(namespace=NAMESPACE, task_queue=self._sticky),
                service.PollWorkflowTaskQueueResponse,
                timeout_s=POLL_S,
            )
        )
        activity_id = str(self.events)
        await self._respond([*also, activity(activity_id, self.queue)])
        poll = service.PollActivityTaskQueueRequest(
            namespace=NAMESPACE, task_queue={"name": self.queue}
        )
        taken = await self.engine.call(
            poll, service.PollActivityTaskQueueResponse, timeout_s=POLL_S
        )
        expect(taken.activity_id, activity_id, "a poll for an activity")
        result = Payloads(payloads=[Payload(data=activity_id.encode())])
        done = service.RespondActivityTaskCompletedRequest(
            namespace=NAMESPACE, task_token=taken.task_token, result=result
        )
        await self.engine.call(done, service.RespondActivityTaskCompletedResponse)
        self.task = await next_task
        results = [
            event.activity_task_completed_event_attributes.result
            for event in self.task.history.events[-3:]
            if event.event_type == EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED
        ]
        expect(results, [result], "a poll for a workflow task")

    async def sleep(self) -> None:
        timer = Command(
            command_type=CommandType.COMMAND_TYPE_START_TIMER,
            start_timer_command_attributes={"timer_id": "1", "start_to_fire_timeout": MONTH},
        )
        await self._respond([timer])

    async def complete(self) -> None:
        completion = Command(
            command_type=CommandType.COMMAND_TYPE_COMPLETE_WORKFLOW_EXECUTION,
            complete_workflow_execution_command_attributes={},
        )
        await self._respond([completion])

    @property
    def _sticky(self) -> dict[str, object]:
        kind = TaskQueueKind.TASK_QUEUE_KIND_STICKY
        return {"name": f"{self.queue}-sticky", "kind": kind, "normal_name": self.queue}

    async def _respond(self, commands: Sequence[Command]) -> None:
        request = service.RespondWorkflowTaskCompletedRequest(
            namespace=NAMESPACE,
            task_token=self.task.task_token,
            commands=commands,
            sticky_attributes={
                "worker_task_queue": self._sticky,
                "schedule_to_start_timeout": {"seconds": POLL_S},
            },
        )
        await self.engine.call(request, service.RespondWorkflowTaskCompletedResponse)


def activity(activity_id: str, queue: str) -> Command:
    return Command(
        command_type=CommandType.COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK,
        schedule_activity_task_command_attributes={
            "activity_id": activity_id,
            "activity_type": {"name": "step"},
            "task_queue": {"name": queue},
            "start_to_close_timeout": {"seconds": 60},
            "schedule_to_close_timeout": MONTH,
        },
    )


def marker() -> Command:
    return Command(
        command_type=CommandType.COMMAND_TYPE_RECORD_MARKER,
        record_marker_command_attributes={"marker_name": "padding"},
    )
