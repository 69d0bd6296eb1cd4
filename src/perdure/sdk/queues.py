"""`client.queues`: what waits in a queue, who works on it, and how fast they may."""

from collections.abc import Mapping
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import PollerInfo
from temporalio.api.worker.v1 import WorkerHeartbeat
from temporalio.api.workflowservice import v1 as rpc

from perdure.sdk.connection import Connection
from perdure.sdk.options import number, text

_WORKFLOW = TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW
_ACTIVITY = TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY


@dataclass(frozen=True)
class Poller:
    identity: str
    build_id: str | None
    seen_at: datetime


@dataclass(frozen=True)
class QueueTasks:
    """The workflow tasks of a queue, or its activities."""

    waiting: int
    longest_wait: timedelta
    added_per_second: float
    taken_per_second: float
    pollers: tuple[Poller, ...]
    """The workers that have asked for them in the last five minutes."""


@dataclass(frozen=True)
class QueueDescription:
    name: str
    workflows: QueueTasks
    activities: QueueTasks
    rate_limit: float | None
    """In activities per second."""


@dataclass(frozen=True)
class WorkerSummary:
    id: str
    identity: str
    host: str
    queue: str
    deployment: str | None
    build_id: str | None
    sdk: str
    started_at: datetime
    seen_at: datetime


class Queues:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def describe(self, name: str) -> QueueDescription:
        workflows = await self._describe(name, _WORKFLOW)
        activities = await self._describe(name, _ACTIVITY)
        limited = activities.HasField("effective_rate_limit")
        rate = activities.effective_rate_limit.requests_per_second if limited else None
        return QueueDescription(name, _tasks(workflows), _tasks(activities), rate)

    async def limit_rate(self, name: str, per_second: float | None) -> None:
        """Start no more activities than this, over all workers. 0 pauses them; None lifts it."""
        request = self._update(name, _ACTIVITY)
        _write_rate(request.update_queue_rate_limit, per_second)
        await self._connection.call(request, rpc.UpdateTaskQueueConfigResponse)

    async def limit_key_rate(self, name: str, per_second: float | None) -> None:
        """The same for each fairness key, multiplied by its weight."""
        request = self._update(name, _ACTIVITY)
        _write_rate(request.update_fairness_key_rate_limit_default, per_second)
        await self._connection.call(request, rpc.UpdateTaskQueueConfigResponse)

    async def set_weights(self, name: str, weights: Mapping[str, float | None]) -> None:
        """Give fairness keys these weights, whatever their tasks say. None undoes that."""
        for kind in (_WORKFLOW, _ACTIVITY):
            request = self._update(name, kind)
            for key, weight in weights.items():
                if weight is None:
                    request.unset_fairness_weight_overrides.append(key)
                else:
                    request.set_fairness_weight_overrides[key] = number("a weight", weight)
            await self._connection.call(request, rpc.UpdateTaskQueueConfigResponse)

    async def workers(self, filter: str = "") -> list[WorkerSummary]:
        """The running workers of all queues, or those that match, as in `TaskQueue = 'orders'`."""
        request = rpc.ListWorkersRequest(namespace=self._connection.namespace, query=filter)
        found: list[WorkerSummary] = []
        while True:
            page = await self._connection.call(request, rpc.ListWorkersResponse)
            found += (_worker(info.worker_heartbeat) for info in page.workers_info)
            if not page.next_page_token:
                return found
            request.next_page_token = page.next_page_token

    async def _describe(
        self, name: str, kind: TaskQueueType.ValueType
    ) -> rpc.DescribeTaskQueueResponse:
        request = rpc.DescribeTaskQueueRequest(
            namespace=self._connection.namespace, task_queue_type=kind, report_stats=True
        )
        request.task_queue.name = text("name", name)
        return await self._connection.call(request, rpc.DescribeTaskQueueResponse)

    def _update(self, name: str, kind: TaskQueueType.ValueType) -> rpc.UpdateTaskQueueConfigRequest:
        return rpc.UpdateTaskQueueConfigRequest(
            namespace=self._connection.namespace,
            identity=self._connection.identity,
            task_queue=text("name", name),
            task_queue_type=kind,
        )


def _write_rate(
    update: rpc.UpdateTaskQueueConfigRequest.RateLimitUpdate, per_second: float | None
) -> None:
    update.SetInParent()
    if per_second is not None:
        update.rate_limit.requests_per_second = number("per_second", per_second)


def _tasks(reply: rpc.DescribeTaskQueueResponse) -> QueueTasks:
    stats = reply.stats
    return QueueTasks(
        waiting=stats.approximate_backlog_count,
        longest_wait=stats.approximate_backlog_age.ToTimedelta(),
        added_per_second=stats.tasks_add_rate,
        taken_per_second=stats.tasks_dispatch_rate,
        pollers=tuple(map(_poller, reply.pollers)),
    )


def _poller(info: PollerInfo) -> Poller:
    build_id = info.deployment_options.build_id or info.worker_version_capabilities.build_id
    return Poller(info.identity, build_id or None, info.last_access_time.ToDatetime(UTC))


def _worker(heartbeat: WorkerHeartbeat) -> WorkerSummary:
    return WorkerSummary(
        id=heartbeat.worker_instance_key,
        identity=heartbeat.worker_identity,
        host=heartbeat.host_info.host_name,
        queue=heartbeat.task_queue,
        deployment=heartbeat.deployment_version.deployment_name or None,
        build_id=heartbeat.deployment_version.build_id or None,
        sdk=f"{heartbeat.sdk_name} {heartbeat.sdk_version}",
        started_at=heartbeat.start_time.ToDatetime(UTC),
        seen_at=heartbeat.heartbeat_time.ToDatetime(UTC),
    )
