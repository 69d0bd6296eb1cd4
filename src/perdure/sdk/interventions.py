"""What a `Handle` does to mend its workflow: reset it, and steer its pending activities."""

from datetime import timedelta
from typing import Any, Literal, TypedDict, Unpack
from uuid import uuid4

from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import ResetReapplyExcludeType as Exclude
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import NotFound
from perdure.api.reset_points import ResetPoints
from perdure.sdk.connection import Connection
from perdure.sdk.definitions import Activity
from perdure.sdk.errors import DefinitionError
from perdure.sdk.options import Retry, choice, count, duration, refuse_unknown, text

type ResetPoint = Literal["first", "last"] | int
type ActivityName = Activity[..., Any] | str

MESSAGES = (Exclude.RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL, Exclude.RESET_REAPPLY_EXCLUDE_TYPE_UPDATE)
_TIMEOUTS = {
    "timeout": "start_to_close_timeout",
    "total_timeout": "schedule_to_close_timeout",
    "heartbeat_timeout": "heartbeat_timeout",
}


class ActivityChanges(TypedDict, total=False):
    timeout: timedelta
    total_timeout: timedelta | None
    heartbeat_timeout: timedelta | None
    retry: Retry
    queue: str


async def find_run(
    connection: Connection, execution: WorkflowExecution, first_run_id: str
) -> WorkflowExecution:
    """The one run that a handle means now, so that a later holder of its ID is spared."""
    request = rpc.DescribeWorkflowExecutionRequest(
        namespace=connection.namespace, execution=execution
    )
    reply = await connection.call(request, rpc.DescribeWorkflowExecutionResponse)
    info = reply.workflow_execution_info
    if first_run_id not in ("", info.first_run_id):
        raise NotFound(f"the ID {execution.workflow_id!r} has passed to another workflow")
    return info.execution


async def reset(
    connection: Connection, execution: WorkflowExecution, to: ResetPoint, reason: str, reapply: bool
) -> str:
    if isinstance(to, str):
        points = ResetPoints()
        points.take(await connection.read_history(execution))
        point = choice("to", to, {"first": points.first, "last": points.last})
    else:
        point = count("to", to, least=2)
    request = rpc.ResetWorkflowExecutionRequest(
        namespace=connection.namespace,
        workflow_execution=execution,
        workflow_task_finish_event_id=point,
        reason=reason,
        request_id=str(uuid4()),
        identity=connection.identity,
        reset_reapply_exclude_types=() if reapply else MESSAGES,
    )
    return (await connection.call(request, rpc.ResetWorkflowExecutionResponse)).run_id


class PendingActivities:
    """A workflow's pending calls of one activity. With none, each method raises `NotFound`."""

    def __init__(
        self, connection: Connection, execution: WorkflowExecution, activity: ActivityName
    ) -> None:
        self._connection = connection
        self._which: dict[str, Any] = {
            "namespace": connection.namespace,
            "identity": connection.identity,
            "execution": execution,
            "type": text("activity", activity.name if isinstance(activity, Activity) else activity),
        }

    async def pause(self, reason: str = "") -> None:
        """Begin no more attempts. A running one is interrupted at its next heartbeat."""
        request = rpc.PauseActivityRequest(reason=reason, **self._which)
        await self._connection.call(request, rpc.PauseActivityResponse)

    async def unpause(self) -> None:
        request = rpc.UnpauseActivityRequest(**self._which)
        await self._connection.call(request, rpc.UnpauseActivityResponse)

    async def reset(self, *, keep_progress: bool = True) -> None:
        """Begin again now from attempt 1, even if paused or waiting to retry."""
        request = rpc.ResetActivityRequest(reset_heartbeat=not keep_progress, **self._which)
        await self._connection.call(request, rpc.ResetActivityResponse)

    async def change(self, **changes: Unpack[ActivityChanges]) -> None:
        """Replace the given options. Later calls of the activity keep those of the code."""
        refuse_unknown(changes, ActivityChanges.__annotations__)
        request = rpc.UpdateActivityOptionsRequest(**self._which)
        options, paths = request.activity_options, request.update_mask.paths
        for name, value in changes.items():
            if name == "queue":
                options.task_queue.name = text(name, value)
                paths.append("task_queue.name")
            elif name == "retry":
                if not isinstance(value, Retry):
                    raise DefinitionError(f"retry must be a perdure.Retry(...), not {value!r}")
                value.write(options.retry_policy)
                paths.append("retry_policy")
            else:
                if value is not None:
                    getattr(options, _TIMEOUTS[name]).FromTimedelta(duration(name, value))
                paths.append(_TIMEOUTS[name])
        await self._connection.call(request, rpc.UpdateActivityOptionsResponse)
