"""Takes workflow tasks: finds or rebuilds each one's run, lets it decide, and sends the commands.

An embedded engine hands over a task before the write that made it has committed, and may hand over
the same event IDs again with other content if that write is lost. So a run leaves the cache when
its task begins, and returns only when the engine has acknowledged its commands.

Repeated fields are sliced before a loop, since protobuf ends an iteration with a costly exception.
"""

import asyncio
import logging
import time
from collections import OrderedDict
from collections.abc import Mapping
from typing import Any

from temporalio.api.enums.v1 import (
    EventType,
    QueryResultType,
    TaskQueueKind,
    WorkflowTaskFailedCause,
)
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.query.v1 import WorkflowQueryResult
from temporalio.api.sdk.v1 import WorkflowTaskCompletedMetadata
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.contracts import DECLARATION, SDK_NAME
from perdure.api.errors import NotFound, PerdureError, ServiceError, Unavailable
from perdure.api.release import VERSION
from perdure.sdk import steps
from perdure.sdk.activity_tasks import ActivityTasks
from perdure.sdk.amendments import Amendment
from perdure.sdk.connection import Connection
from perdure.sdk.definitions import Workflow
from perdure.sdk.errors import DefinitionError, HistoryMismatch
from perdure.sdk.failures import encode_failure
from perdure.sdk.inbox import failed_query
from perdure.sdk.polling import Pollers, wait_while
from perdure.sdk.presence import Release
from perdure.sdk.run import Run, marker
from perdure.sdk.watchdog import NeverYields, Quarantine, Watchdog

Task = rpc.PollWorkflowTaskQueueResponse
Completion = rpc.RespondWorkflowTaskCompletedRequest

log = logging.getLogger("perdure.worker")

_COMPARE_ACTIVITY_IDS = 1  # A flag that the core of Temporal's SDKs looks for in histories.
_SIGNATURE = WorkflowTaskCompletedMetadata(
    sdk_name=SDK_NAME, sdk_version=VERSION, core_used_flags=[_COMPARE_ACTIVITY_IDS]
).SerializeToString()
STICKY_WAIT_S = 5
REPLAY_SLICE_S = 0.01
"""A long replay lets the application's other tasks run this often."""


class WorkflowTasks:
    def __init__(
        self,
        connection: Connection,
        workflows: Mapping[str, Workflow[..., Any]],
        activities: ActivityTasks,
        pollers: Pollers,
        watchdog: Watchdog,
        *,
        queue: str,
        sticky_queue: str,
        max_cached: int,
        release: Release,
    ) -> None:
        self._connection = connection
        self._workflows = workflows
        self._activities = activities
        self._pollers = pollers
        self._watchdog = watchdog
        self._quarantine = Quarantine()
        self._queue = queue
        self._max_cached = max_cached
        self._cache: OrderedDict[str, Run] = OrderedDict()
        self._meters = pollers.meters
        self._meters.cached_runs = self._cache
        self.in_hand: dict[str, list[Task]] = {}
        """The runs that have a task in progress, each with the tasks that wait behind it."""
        self._plain = Completion(namespace=connection.namespace, identity=connection.identity)
        self._plain.capabilities.discard_speculative_workflow_task_with_events = True
        release.stamp(self._plain)
        self._sticky = Completion(return_new_workflow_task=True)
        self._sticky.MergeFrom(self._plain)
        sticky = self._sticky.sticky_attributes
        sticky.worker_task_queue.name, sticky.worker_task_queue.normal_name = sticky_queue, queue
        sticky.worker_task_queue.kind = TaskQueueKind.TASK_QUEUE_KIND_STICKY
        sticky.schedule_to_start_timeout.seconds = STICKY_WAIT_S

    async def poll(self, request: rpc.PollWorkflowTaskQueueRequest) -> None:
        while (task := await self._pollers.next_task(request, Task)) is not None:
            run_id = task.workflow_execution.run_id
            if run_id in self.in_hand:
                self.in_hand[run_id].append(task)
                continue
            waiting = self.in_hand[run_id] = [task]
            try:
                while waiting:
                    await self._handle(run_id, waiting.pop(0))
            finally:
                del self.in_hand[run_id]

    async def finish(self, patience_s: float) -> None:
        await wait_while(lambda: self.in_hand, patience_s)

    def evict_all(self) -> None:
        while self._cache:
            self._cache.popitem()[1].evict()

    async def _handle(self, run_id: str, task: Task) -> None:
        run = self._cache.pop(run_id, None)
        if run is not None and not _continues(run, task):
            run.evict()
            run = None
        if run is not None:
            self._meters.cache_hits += 1
        elif task.previous_started_event_id:
            self._meters.cache_misses += 1
        if task.started_event_id:  # Or else it is a query.
            self._meters.note_wait("workflow", task.scheduled_time, task.started_time)
        keep = False
        try:
            given = task.history.events[:]
            if task.next_page_token:
                given += await self._connection.read_history(
                    task.workflow_execution, task.next_page_token
                )
            if run is not None and _has_another_past(run, given):
                run.evict()
                run = None
            events = await self._unread_events(run, task, given)
            run = run or self._new_run(task, events[0])
            await _replay(run, events)
            if task.HasField("query"):
                await self._send_answer(task, run.answer(task.query))
                keep = run.ending is None and not (events and _belongs_to_a_task(events[-1]))
                return
            taken = run.decide(events[-1], task.messages[:])
            if run.closed_over_signals:
                missed = run.unread_signals.total()
                run.evict()
                run = None
                events = await self._unread_events(None, task, given)
                run, taken = await self._retake(task, events, missed)
            keep = await self._send_turn(run, task, taken)
        except (Exception, SystemExit) as error:
            await self._report_failure(task, error)
        finally:
            if run is not None:
                self._put_back(run_id, run, keep)

    async def _retake(
        self, task: Task, events: list[HistoryEvent], missed: int
    ) -> tuple[Run, list[steps.Step]]:
        """Take a turn again, with the least change to its order that saves any `missed` signals.

        They overtake the outcomes of steps only if that keeps the run going and cancels none of
        those steps. Or else the run would act on what its own history contradicts.
        """

        async def take(*amendments: Amendment) -> tuple[Run, list[steps.Step]]:
            run = self._new_run(task, events[0])
            try:
                await _replay(run, events)
                return run, run.decide(events[-1], task.messages[:], *amendments)
            except BaseException:
                run.evict()
                raise

        run, taken = await take(Amendment.WAITS_FOR_SIGNALS)
        if run.unread_signals.total() < missed:
            return run, taken
        has_handlers = run.inbox.owes_signals and not run.cancel_requested
        run.evict()
        if has_handlers:
            run, taken = await take(Amendment.SIGNALS_FIRST)
            if run.ending is None and not run.steps.was_cancelled_too_late:
                return run, taken
            run.evict()
        return await take()

    def _put_back(self, run_id: str, run: Run, keep: bool) -> None:
        if not keep:
            run.evict()
            return
        self._cache[run_id] = run
        if len(self._cache) > self._max_cached:
            self._meters.cache_evictions += 1
            self._cache.popitem(last=False)[1].evict()

    async def _unread_events(
        self, run: Run | None, task: Task, events: list[HistoryEvent]
    ) -> list[HistoryEvent]:
        """Every event after those that `run` has read, up to the task's own."""
        last_read = run.last_read if run else 0
        if not events and run is not None:
            return events  # A query about a run that is up to date.
        first = events[0].event_id if events else None
        if first is None or first > last_read + 1:
            # The task's own events may not be stored yet, so only those before them are read.
            stored = await self._connection.read_history(task.workflow_execution)
            if first is not None and len(stored) < first - 1:
                raise Unavailable("the stored history is behind its workflow task")
            events, first = stored[: first and first - 1] + events, 1
        if task.started_event_id and not task.HasField("query"):
            del events[task.started_event_id - first + 1 :]
        return events[last_read - first + 1 :]

    def _new_run(self, task: Task, first: HistoryEvent) -> Run:
        name = task.workflow_type.name
        if name not in self._workflows:
            raise DefinitionError(f"the worker of {self._queue!r} was not given workflow {name!r}")
        execution = task.workflow_execution
        self._quarantine.check(execution.run_id)
        return Run(
            self._workflows[name], execution.workflow_id, execution.run_id, first, self._watchdog
        )

    def _completion(self, run: Run, task: Task, taken: list[steps.Step]) -> Completion:
        sticky = self._max_cached and run.ending is None and not self._pollers.stopping
        request = Completion()
        request.CopyFrom(self._sticky if sticky else self._plain)
        request.task_token = task.task_token
        if run.turns == 1:
            _sign(request, taken)
        if run.amendments:
            request.sdk_metadata.lang_used_flags.extend(run.amendments)
        if run.declarations.has_news:
            run.declarations.send(request.query_results[DECLARATION])
        if run.markers:
            request.commands.extend(run.markers)
            run.markers.clear()
        for step in taken:
            request.commands.append(step.command)
            if step.message is not None:
                request.messages.append(step.message)
        if run.rejections:
            request.messages.extend(run.rejections)
            run.rejections.clear()
        # A query must see the signals that came before it, so the next run has to answer it.
        if task.queries and not run.inbox.owes_signals:
            for query_id, query in task.queries.items():
                request.query_results[query_id].CopyFrom(run.answer(query))
        return request

    async def _send_turn(self, run: Run, task: Task, taken: list[steps.Step]) -> bool:
        """Send what the run has decided, and say whether it may be cached."""
        slots = 0 if run.ending or self._pollers.stopping else self._ask_for_activities(taken)
        try:
            request = self._completion(run, task, taken)
            reply = await self._connection.call(request, rpc.RespondWorkflowTaskCompletedResponse)
            for activity in reply.activity_tasks[:]:
                slots -= 1
                self._meters.eager["activity"] += 1
                self._activities.begin(activity)
        finally:
            for _ in range(slots):
                self._activities.slots.release()
        for step in taken:
            if step.kind is steps.CANCEL_ACTIVITY:
                self._activities.heartbeats.beat_now(run.run_id)
                break
        if reply.HasField("workflow_task") and reply.workflow_task.task_token:
            self._meters.eager["workflow"] += 1
            self.in_hand[run.run_id].append(reply.workflow_task)
        if reply.reset_history_event_id:
            return run.discard_turn(task.previous_started_event_id)
        if run.ending and run.ending.kind is steps.COMPLETE and (unread := run.unread_signals):
            log.warning("%s has returned without reading these signals: %r", run, dict(unread))
        return run.ending is None

    def _ask_for_activities(self, taken: list[steps.Step]) -> int:
        """Take a slot for each activity that this worker can run itself, and count them."""
        slots = 0
        for step in taken:
            if (
                step.kind is steps.ACTIVITY
                and step.local_name in self._activities.activities
                and self._activities.slots.try_take()
            ):
                step.attributes.request_eager_execution = True
                slots += 1
        return slots

    async def _send_answer(self, task: Task, result: WorkflowQueryResult) -> None:
        request = rpc.RespondQueryTaskCompletedRequest(
            namespace=self._connection.namespace,
            task_token=task.task_token,
            completed_type=result.result_type,
        )
        if result.result_type == QueryResultType.QUERY_RESULT_TYPE_ANSWERED:
            request.query_result.CopyFrom(result.answer)
        else:
            request.error_message = result.error_message
            request.failure.CopyFrom(result.failure)
        await self._connection.call(request, rpc.RespondQueryTaskCompletedResponse)

    async def _report_failure(self, task: Task, error: BaseException) -> None:
        """Fail the task and not the run, which is offered again until some worker can do it."""
        workflow_id = task.workflow_execution.workflow_id
        if isinstance(error, ServiceError):
            # Both are routine: the task had been replaced, or a signal came as the run closed.
            routine = isinstance(error, NotFound) or str(error) == "UnhandledCommand"
            log.log(
                logging.DEBUG if routine else logging.WARNING, "workflow %r: %s", workflow_id, error
            )
            if routine or isinstance(error, Unavailable):
                return
        if isinstance(error, NeverYields):
            self._quarantine.admit(task.workflow_execution.run_id, error)
        try:
            await self._send_failure(task, error)
        except NotFound:
            if isinstance(error, HistoryMismatch):
                return  # The task's events never committed, so they need not fit the stored ones.
        except ServiceError:
            pass  # Unreported, the task times out, to the same effect.
        if not isinstance(error, ServiceError):
            unexpected = None if isinstance(error, PerdureError) else error
            log.error(
                "workflow %r is waiting for a fix: %s", workflow_id, error, exc_info=unexpected
            )

    async def _send_failure(self, task: Task, error: BaseException) -> None:
        if task.HasField("query"):
            await self._send_answer(task, failed_query(error))
            return
        causes = WorkflowTaskFailedCause
        request = rpc.RespondWorkflowTaskFailedRequest(
            namespace=self._connection.namespace,
            identity=self._connection.identity,
            task_token=task.task_token,
            failure=encode_failure(error),
            cause=causes.WORKFLOW_TASK_FAILED_CAUSE_NON_DETERMINISTIC_ERROR
            if isinstance(error, HistoryMismatch)
            else causes.WORKFLOW_TASK_FAILED_CAUSE_WORKFLOW_WORKER_UNHANDLED_FAILURE,
        )
        await self._connection.call(request, rpc.RespondWorkflowTaskFailedResponse)


async def _replay(run: Run, events: list[HistoryEvent]) -> None:
    slice_ends = time.monotonic() + REPLAY_SLICE_S
    for _ in run.replay(events):
        if time.monotonic() > slice_ends:
            await asyncio.sleep(0)
            slice_ends = time.monotonic() + REPLAY_SLICE_S


def _sign(first: Completion, taken: list[steps.Step]) -> None:
    """Record which SDK writes this run, in a way that makes the others refuse to replay it.

    They ignore the name. What stops them is an activity ID that they would not have chosen, or
    else, at the price of one more event, a marker that they would not have written.
    """
    first.sdk_metadata.MergeFromString(_SIGNATURE)
    if not any(step.kind is steps.ACTIVITY for step in taken):
        first.commands.append(marker(SDK_NAME))


def _continues(run: Run, task: Task) -> bool:
    """Whether the last turn that the engine knows of is the last that this copy took."""
    return task.previous_started_event_id == run.last_turn


def _has_another_past(run: Run, events: list[HistoryEvent]) -> bool:
    """A database that lost commits may have had another worker take a turn with the same ID."""
    if not events or (place := run.last_turn - events[0].event_id) < 0:
        return False  # The task is sticky, so the engine knows that turn for this worker's.
    return place >= len(events) or events[place].event_time.ToNanoseconds() != run.now_ns


def _belongs_to_a_task(event: HistoryEvent) -> bool:
    """A query can see a workflow task that is under way, whose events may yet be replaced."""
    return event.event_type in (
        EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
        EventType.EVENT_TYPE_WORKFLOW_TASK_STARTED,
    )
