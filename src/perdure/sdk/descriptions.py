"""What `Handle.describe` returns."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, cast

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType, WorkflowExecutionStatus
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import (
    DescribeWorkflowExecutionRequest,
    DescribeWorkflowExecutionResponse,
)

from perdure.sdk.attributes import AttributeValue, read_attributes
from perdure.sdk.connection import Connection
from perdure.sdk.errors import Failure
from perdure.sdk.failures import decode_failure

Status = Literal[
    "running", "completed", "failed", "cancelled", "terminated", "continued_as_new", "timed_out"
]


@dataclass(frozen=True)
class PendingActivity:
    name: str
    attempt: int
    last_error: Failure | None
    paused: bool


@dataclass(frozen=True)
class Description:
    id: str
    run_id: str
    name: str
    queue: str
    status: Status
    started_at: datetime
    closed_at: datetime | None
    history_length: int
    attributes: Mapping[str, AttributeValue]
    activities: tuple[PendingActivity, ...]
    problem: str | None
    """Why workers cannot take the next step, when the run is waiting for a fix."""


async def describe(connection: Connection, execution: WorkflowExecution) -> Description:
    request = DescribeWorkflowExecutionRequest(namespace=connection.namespace, execution=execution)
    reply = await connection.call(request, DescribeWorkflowExecutionResponse)
    info = reply.workflow_execution_info
    stuck = reply.pending_workflow_task.attempt > 1
    return Description(
        id=info.execution.workflow_id,
        run_id=info.execution.run_id,
        name=info.type.name,
        queue=reply.execution_config.task_queue.name,
        status=status_of(info.status),
        started_at=info.start_time.ToDatetime(UTC),
        closed_at=info.close_time.ToDatetime(UTC) if info.HasField("close_time") else None,
        history_length=info.history_length,
        attributes=read_attributes(info.search_attributes),
        activities=tuple(map(_pending, reply.pending_activities)),
        problem=await _problem(connection, info.execution) if stuck else None,
    )


def status_of(number: WorkflowExecutionStatus.ValueType) -> Status:
    name = WorkflowExecutionStatus.Name(number).removeprefix("WORKFLOW_EXECUTION_STATUS_")
    return cast(Status, name.lower().replace("canceled", "cancelled"))


def _pending(activity: PendingActivityInfo) -> PendingActivity:
    failed = activity.HasField("last_failure")
    last_error = decode_failure(activity.last_failure) if failed else None
    return PendingActivity(
        activity.activity_type.name, activity.attempt, last_error, activity.paused
    )


async def _problem(connection: Connection, execution: WorkflowExecution) -> str | None:
    for event in reversed(await connection.read_history(execution)):
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
            break
        if event.event_type == EventType.EVENT_TYPE_WORKFLOW_TASK_FAILED:
            return event.workflow_task_failed_event_attributes.failure.message or None
    return None
