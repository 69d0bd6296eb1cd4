"""The Worker: runs the workflows and activities of one queue, and stops without harming them."""

import asyncio
import logging
from collections.abc import Iterable
from datetime import timedelta
from itertools import repeat
from types import ModuleType
from typing import Any, Self, TypedDict, Unpack
from uuid import uuid4

from temporalio.api.enums.v1 import TaskQueueKind, TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.worker.v1 import WorkerHeartbeat
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.collector import collect_less_often
from perdure.api.errors import ServiceError
from perdure.sdk import meters, presence
from perdure.sdk.activity_tasks import REPORT_S, ActivityTasks
from perdure.sdk.client import Client
from perdure.sdk.definitions import Activity, Workflow
from perdure.sdk.errors import DefinitionError
from perdure.sdk.lazy_imports import held_by
from perdure.sdk.loop import never_collected
from perdure.sdk.options import count, duration, refuse_unknown, text
from perdure.sdk.polling import Pollers
from perdure.sdk.purity import refuse_clocks_and_chance, refuse_io_in_workflows
from perdure.sdk.watchdog import Watchdog
from perdure.sdk.workflow_tasks import WorkflowTasks

Definition = Workflow[..., Any] | Activity[..., Any] | ModuleType

log = logging.getLogger("perdure.worker")

# The most polls of each kind. An open one lets a task be handed over in the commit that creates
# it. A workflow poller also sees its task through to the reply.
EMBEDDED_POLLS, REMOTE_POLLS = 64, 16
END_POLLS_S = 1.0
STALL_TIMEOUT = timedelta(seconds=2)


class WorkerOptions(TypedDict, total=False):
    max_activities: int
    """How many activities run at once. 100 by default."""
    max_cached_runs: int
    """How many runs stay in memory; the others replay at each step. 1,000 by default."""
    build_id: str
    """Recorded in history with each step, to tell which release took it."""
    deployment: str
    """With `build_id`, makes it a versioned worker, which gets only the tasks of its build."""
    versioning: presence.Versioning
    """Whether the runs that it works on stay on its build. "pinned" by default."""
    grace: timedelta
    """How long running activities may take to finish at shutdown. 10 seconds by default."""
    stall_timeout: timedelta | None
    """How long workflow code may run without awaiting. 2 seconds by default."""


def catalogue(
    definitions: Iterable[Definition],
) -> tuple[dict[str, Workflow[..., Any]], dict[str, Activity[..., Any]]]:
    """Workflows and activities by name, checked. A module stands for all that it holds."""
    workflows: dict[str, Workflow[..., Any]] = {}
    activities: dict[str, Activity[..., Any]] = {}
    substitutes: dict[str, Activity[..., Any]] = {}
    for given in definitions:
        if isinstance(given, ModuleType):
            found = [v for v in held_by(given) if type(v) in (Workflow, Activity)]
        else:
            found = [given]
        for each in found:
            if not isinstance(each, Workflow | Activity):
                raise DefinitionError(f"{each!r} needs @perdure.workflow or @perdure.activity")
            table: dict[str, Any] = workflows if isinstance(each, Workflow) else activities
            if isinstance(each, Activity) and each.substitute:
                table = substitutes
            if table.setdefault(each.name, each).function is not each.function:
                raise DefinitionError(f"{each} is defined twice: give one of them another name=")
            _ = each.signature  # Bad annotations should show now, not at the first call.
    for workflow in workflows.values():
        refuse_clocks_and_chance(workflow.function)
    refuse_io_in_workflows()
    return workflows, activities | substitutes


class Worker:
    """Works while its `async with` block runs, or from `start` until `stop`."""

    def __init__(
        self,
        client: Client,
        queue: str,
        definitions: Iterable[Definition],
        **options: Unpack[WorkerOptions],
    ) -> None:
        refuse_unknown(options, WorkerOptions.__annotations__)
        if not isinstance(client, Client):
            raise DefinitionError(
                "a Worker needs a connected client: `async with perdure.connect(...) as client`"
            )
        self.queue = text("queue", queue)
        self.workflows, self.activities = catalogue(definitions)
        if not (self.workflows or self.activities):
            raise DefinitionError(f"the worker of {queue!r} was given no workflow or activity")
        self._max_activities = count("max_activities", options.get("max_activities", 100), least=1)
        self._max_cached = count("max_cached_runs", options.get("max_cached_runs", 1000), least=0)
        self._grace = duration("grace", options.get("grace", timedelta(seconds=10)), zero=True)
        stall = options.get("stall_timeout", STALL_TIMEOUT)
        stall_s = None if stall is None else duration("stall_timeout", stall).total_seconds()
        self._release = presence.Release(
            options.get("build_id", ""), options.get("deployment"), options.get("versioning")
        ).check()

        self._connection = connection = client.connection
        self._polls = EMBEDDED_POLLS if connection.embedded else REMOTE_POLLS
        self._key = str(uuid4())
        self._sticky_queue = f"sticky-{self._key}"
        self._stopped: asyncio.Task[None] | None = None
        self._reporter: asyncio.Task[None] | None = None
        self._watchdog = Watchdog(stall_s if self.workflows else None)
        self._pollers = Pollers(connection, meters.Meters(connection, self.queue))
        self._activity_tasks = ActivityTasks(
            connection, self.activities, self._pollers, self._max_activities
        )
        self._workflow_tasks = WorkflowTasks(
            connection,
            self.workflows,
            self._activity_tasks,
            self._pollers,
            self._watchdog,
            queue=queue,
            sticky_queue=self._sticky_queue,
            max_cached=self._max_cached,
            release=self._release,
        )

    async def __aenter__(self) -> Self:
        await self.start()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.stop()

    async def start(self) -> None:
        if self._pollers.tasks or self._stopped:
            raise DefinitionError("a Worker starts only once: make a new one")
        collect_less_often()
        never_collected.add(self)
        meters.RUNNING.add(self._pollers.meters)
        self._watchdog.start()
        polls = self._polls
        sender: dict[str, Any] = {
            "namespace": self._connection.namespace,
            "identity": self._connection.identity,
            "worker_instance_key": self._key,
            "deployment_options": self._release.options,
        }
        if self._release.build_id and self._release.options is None:
            sender["worker_version_capabilities"] = {"build_id": self._release.build_id}
        normal = TaskQueue(name=self.queue, kind=TaskQueueKind.TASK_QUEUE_KIND_NORMAL)
        sticky = TaskQueue(
            name=self._sticky_queue,
            kind=TaskQueueKind.TASK_QUEUE_KIND_STICKY,
            normal_name=self.queue,
        )
        if self.workflows:
            for queue in (normal, sticky) if self._max_cached else (normal,):
                request = rpc.PollWorkflowTaskQueueRequest(task_queue=queue, **sender)
                self._pollers.start(map(self._workflow_tasks.poll, repeat(request, polls)))
        if self.activities:
            # An open poll holds a slot. Most slots are left for activities that skip the queue.
            most = max(1, min(polls, self._max_activities) // 4)
            poll = rpc.PollActivityTaskQueueRequest(task_queue=normal, **sender)
            self._pollers.start(map(self._activity_tasks.poll, repeat(poll, most)))
        self._reporter = asyncio.create_task(
            presence.report(self._connection, self._key, self.queue, self._release, self._slots),
            eager_start=False,
        )
        await asyncio.sleep(0)

    async def stop(self) -> None:
        """Stop polling, give running activities the grace period, and hand back the rest."""
        self._stopped = self._stopped or asyncio.create_task(self._stop(), eager_start=False)
        try:
            await asyncio.shield(self._stopped)
        except asyncio.CancelledError:
            self.hurry()
            await asyncio.shield(self._stopped)
            raise

    def hurry(self) -> None:
        """End the grace period now."""
        self._activity_tasks.hurried = True

    def _slots(self) -> WorkerHeartbeat:
        report = WorkerHeartbeat()
        if self.workflows:  # Each poller sees one task through at a time.
            pollers = self._polls * (2 if self._max_cached else 1)
            report.workflow_task_slots_info.current_available_slots = pollers
        if self.activities:
            used = min(len(self._activity_tasks.running), self._max_activities)
            report.activity_task_slots_info.current_used_slots = used
            report.activity_task_slots_info.current_available_slots = self._max_activities - used
        return report

    async def _stop(self) -> None:
        loop = asyncio.get_running_loop()
        grace_ends = loop.time() + self._grace.total_seconds()
        self._pollers.stopping = True
        if self._reporter:
            self._reporter.cancel()
        try:
            await self._announce_shutdown()
            await self._pollers.end_polls(END_POLLS_S)
            # A completion on its way may still bring back activities for this worker to run.
            await self._workflow_tasks.finish(REPORT_S)
            await self._activity_tasks.stop(max(0, grace_ends - loop.time()))
        finally:
            for poller in self._pollers.tasks:
                poller.cancel()
            await asyncio.gather(*self._pollers.tasks, return_exceptions=True)
            self._workflow_tasks.evict_all()
            self._watchdog.stop()
            meters.RUNNING.discard(self._pollers.meters)
            never_collected.discard(self)

    async def _announce_shutdown(self) -> None:
        request = rpc.ShutdownWorkerRequest(
            namespace=self._connection.namespace,
            identity=self._connection.identity,
            worker_instance_key=self._key,
            sticky_task_queue=self._sticky_queue,
            task_queue=self.queue,
            task_queue_types=[
                TaskQueueType.TASK_QUEUE_TYPE_WORKFLOW,
                TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
            ],
        )
        try:
            await self._connection.service.call(
                request, rpc.ShutdownWorkerResponse, timeout_s=REPORT_S
            )
        except ServiceError as error:
            log.debug("the engine did not hear that this worker is stopping: %s", error)
