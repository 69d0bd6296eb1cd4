"""The life of a workflow task, short of completing it (that is `completions.py`).

A run has at most one. It is scheduled, then started under a lease, then ends. A *transient* task
is one whose scheduled and started events are shown to its worker but not yet stored: a retry,
so that a run with broken code does not fill its history, or a task that only carries updates,
so that a rejected update leaves no trace.
"""

from functools import lru_cache

from temporalio.api.enums.v1 import WorkflowTaskFailedCause
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import History, HistoryEvent

from perdure.api import enums
from perdure.api.errors import NotFound
from perdure.core import limits, mishaps, properties, versioning
from perdure.core.marks import Mark
from perdure.core.ranks import rank_of
from perdure.core.records import Child, FirstTaskDelay, Run, WorkflowTask
from perdure.core.time import SECOND, Nanos, put
from perdure.core.tokens import Token
from perdure.core.workflow import Workflow

LONGEST_BACKOFF = 10 * SECOND
# From this many failures in a row until a task completes, a search can find the run.
PROBLEMS, FAILURES_TO_REPORT = "TemporalReportedProblems", 5


def wake(workflow: Workflow, *, only_for_updates: bool = False) -> None:
    """See that a worker will look at what just happened."""
    if workflow.task is None and not workflow.all(FirstTaskDelay):
        schedule(workflow, transient=only_for_updates)


def schedule(
    workflow: Workflow, *, attempt: int = 1, transient: bool = False, backoff: Nanos = 0
) -> WorkflowTask:
    run = workflow.run
    task = WorkflowTask(
        run.next_event_id,
        workflow.now,
        attempt,
        transient=transient,
        queue=run.sticky_queue or run.queue,
        sticky=bool(run.sticky_queue),
        rank=rank_of(run.priority),
    )
    workflow.add(task)
    if not transient:
        _describe_scheduled(workflow.append(enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED), run, task)
    if backoff:
        task.due_at = workflow.now + backoff
    else:
        task.due_at = workflow.now + run.sticky_timeout if task.sticky else 0
        workflow.make_ready(task)
    return task


def is_failing(workflow: Workflow) -> bool:
    """Whether callers that need the workflow's code should be told, rather than kept waiting."""
    return workflow.task is not None and workflow.task.attempt >= 3


def start(workflow: Workflow, task: WorkflowTask, identity: str, lease: int) -> None:
    run = workflow.run
    if task.transient and task.scheduled_id != run.next_event_id:
        # Events came after it was scheduled. They deserve a task that history shows.
        task.transient, task.attempt, task.scheduled_id = False, 1, run.next_event_id
        _describe_scheduled(workflow.append(enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED), run, task)
    if task.transient:
        unwritten = History()
        scheduled = workflow.draft(unwritten, enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED)
        scheduled.event_id = task.scheduled_id
        _describe_scheduled(scheduled, run, task)
        started = workflow.draft(unwritten, enums.EVENT_TYPE_WORKFLOW_TASK_STARTED)
        started.event_id = task.scheduled_id + 1
        _describe_started(started, workflow, task, identity)
        task.unwritten = unwritten.SerializeToString()
    else:
        started = workflow.append(enums.EVENT_TYPE_WORKFLOW_TASK_STARTED)
        _describe_started(started, workflow, task, identity)
    task.started_id = started.event_id
    task.started_at = workflow.now
    task.due_at = workflow.now + run.task_timeout + limits.LEASE_ALLOWANCE
    if task.ready_at:
        wait = workflow.now - task.ready_at
        workflow.changes.marks.append((Mark.WORKFLOW_TASK_DISPATCHED, run.queue, wait))
    task.ready_at = 0
    task.lease = lease
    workflow.touch(task)
    workflow.seal()


def held_by(workflow: Workflow, token: Token) -> WorkflowTask:
    """The task that the token leases. This is the fence against stale workers."""
    task = workflow.task
    if (
        task is None
        or not task.started_id
        or (task.id, task.lease, workflow.run.run_id) != (token.task, token.lease, token.run_id)
    ):
        raise NotFound("Workflow task not found.")
    return task


def write_unwritten(workflow: Workflow, task: WorkflowTask) -> None:
    if task.unwritten:
        for event in History.FromString(task.unwritten).events:
            workflow.append(event.event_type).CopyFrom(event)


def flush(workflow: Workflow, buffered: list[HistoryEvent]) -> None:
    """Number the buffered events, and mend the references between them."""
    started_ids: dict[int, int] = {}
    for held in buffered:
        event = workflow.append(held.event_type)
        event.MergeFrom(held)
        attributes = getattr(event, event.WhichOneof("attributes") or "")
        match event.event_type:
            case enums.EVENT_TYPE_ACTIVITY_TASK_STARTED:
                started_ids[attributes.scheduled_event_id] = event.event_id
            case enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
                started_ids[attributes.initiated_event_id] = event.event_id
                if isinstance(child := workflow.items.get(attributes.initiated_event_id), Child):
                    child.started_id = event.event_id
                    workflow.touch(child)
            case _ if getattr(attributes, "started_event_id", None) == 0:
                cause = getattr(attributes, "scheduled_event_id", 0)
                attributes.started_event_id = started_ids.get(
                    cause or attributes.initiated_event_id, 0
                )


def fail(
    workflow: Workflow,
    task: WorkflowTask,
    cause: WorkflowTaskFailedCause.ValueType,
    failure: Failure | None,
    identity: str,
) -> None:
    """End a started task as failed, and schedule another."""
    if cause == enums.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND:
        workflow.run.closing = True  # Not the code's fault, so no reason to back off.
    else:
        known = cause in WorkflowTaskFailedCause.values()
        name = WorkflowTaskFailedCause.Name(cause).title().replace("_", "") if known else str(cause)
        workflow.changes.marks.append((Mark.WORKFLOW_TASK_FAILED, workflow.run.queue, 0))
        _count_failure(workflow, "WorkflowTaskFailed", name)
        kind = name.removeprefix("WorkflowTaskFailedCause")
        error, message = (mishaps.kind_of(failure), failure.message) if failure else ("", "")
        # A KeyError's message, for one, says nothing without its type.
        _note_mishap(
            workflow, identity, kind, message if error in message else f"{error}: {message}"
        )
    _retry(workflow, task, abort(workflow, task, cause, failure, identity), back_off=True)


def abort(
    workflow: Workflow,
    task: WorkflowTask,
    cause: WorkflowTaskFailedCause.ValueType = enums.WORKFLOW_TASK_FAILED_CAUSE_FORCE_CLOSE_COMMAND,
    failure: Failure | None = None,
    identity: str = "history-service",
) -> bool:
    """End a started task as failed. Return whether buffered events entered history."""
    if _leaves_a_trace(workflow, task):
        event = workflow.append(enums.EVENT_TYPE_WORKFLOW_TASK_FAILED)
        failed = event.workflow_task_failed_event_attributes
        failed.scheduled_event_id = task.scheduled_id
        failed.started_event_id = task.started_id
        failed.cause = cause
        failed.identity = identity
        if failure is not None:
            failed.failure.CopyFrom(failure)
    return _end(workflow, task)


def expire(workflow: Workflow, task: WorkflowTask) -> None:
    run = workflow.run
    if task.started_id:
        if _leaves_a_trace(workflow, task):
            _record_timeout(workflow, task)
        workflow.changes.marks.append((Mark.LEASE_EXPIRED, run.queue, 0))
        _count_failure(workflow, "WorkflowTaskTimedOut", "WorkflowTaskTimedOutCauseStartToClose")
        _note_mishap(workflow, "", mishaps.NO_ANSWER, "the workflow task timed out")
        _retry(workflow, task, _end(workflow, task), back_off=False)
    elif not task.sticky:  # Its backoff is over.
        task.due_at = 0
        workflow.make_ready(task)
    elif task.transient or workflow.now < task.scheduled_at + run.sticky_timeout:
        unstick(workflow)
    else:
        _record_timeout(workflow, task)
        workflow.remove(task)
        unstick(workflow)
        schedule(workflow)


def unstick(workflow: Workflow) -> None:
    """Forget the worker that has the run cached. A task waiting for it goes to any worker."""
    run, task = workflow.run, workflow.task
    if run.sticky_queue:
        run.sticky_queue, run.sticky_timeout = "", 0
        workflow.touch_run()
    if task and task.sticky and task.ready_at:
        task.queue, task.sticky, task.due_at = run.queue, False, 0
        workflow.make_ready(task)


def forget_failures(workflow: Workflow) -> None:
    if workflow.run.task_failures >= FAILURES_TO_REPORT:
        properties.set_keywords(workflow, PROBLEMS, [])
    workflow.run.task_failures, workflow.run.task_mishaps = 0, ()


def _count_failure(workflow: Workflow, category: str, cause: str) -> None:
    workflow.run.task_failures += 1
    if workflow.run.task_failures >= FAILURES_TO_REPORT:
        properties.set_keywords(workflow, PROBLEMS, [f"category={category}", f"cause={cause}"])


def _note_mishap(workflow: Workflow, worker: str, kind: str, message: str) -> None:
    run = workflow.run
    note = run.task_failures, workflow.now, worker, kind, message
    run.task_mishaps = mishaps.add(run.task_mishaps, *note)


def _leaves_a_trace(workflow: Workflow, task: WorkflowTask) -> bool:
    """Only a first attempt's failure is recorded."""
    if task.transient and task.attempt > 1:
        return False
    write_unwritten(workflow, task)
    return True


def _end(workflow: Workflow, task: WorkflowTask) -> bool:
    buffered = workflow.take_buffer()
    workflow.remove(task)
    workflow.touch_run()
    flush(workflow, buffered)
    return bool(buffered)


def _retry(workflow: Workflow, ended: WorkflowTask, new_events: bool, *, back_off: bool) -> None:
    run = workflow.run
    # A sticky worker may only have lost its cache, so its failure does not count as an attempt.
    attempt = 1 if new_events or run.sticky_queue else ended.attempt + 1
    unstick(workflow)
    backoff = 0
    if back_off and run.task_failures > 2:
        backoff = min(SECOND << min(run.task_failures - 3, 8), LONGEST_BACKOFF)
    schedule(workflow, attempt=attempt, transient=attempt > 1, backoff=backoff)


def _record_timeout(workflow: Workflow, task: WorkflowTask) -> None:
    event = workflow.append(enums.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT)
    timed_out = event.workflow_task_timed_out_event_attributes
    timed_out.scheduled_event_id = task.scheduled_id
    timed_out.started_event_id = task.started_id
    timed_out.timeout_type = (
        enums.TIMEOUT_TYPE_START_TO_CLOSE
        if task.started_id
        else enums.TIMEOUT_TYPE_SCHEDULE_TO_START
    )


def _describe_scheduled(event: HistoryEvent, run: Run, task: WorkflowTask) -> None:
    normal_queue = run.queue if task.sticky else ""
    event.MergeFromString(_scheduled(task.queue, normal_queue, run.task_timeout, task.attempt))


@lru_cache(maxsize=512)
def _scheduled(queue: str, normal_queue: str, timeout: Nanos, attempt: int) -> bytes:
    event = HistoryEvent()
    scheduled = event.workflow_task_scheduled_event_attributes
    scheduled.attempt = attempt
    put(scheduled.start_to_close_timeout, timeout)
    scheduled.task_queue.name, scheduled.task_queue.normal_name = queue, normal_queue
    scheduled.task_queue.kind = (
        enums.TASK_QUEUE_KIND_STICKY if normal_queue else enums.TASK_QUEUE_KIND_NORMAL
    )
    return event.SerializeToString()


def _describe_started(
    event: HistoryEvent, workflow: Workflow, task: WorkflowTask, identity: str
) -> None:
    run = workflow.run
    started = event.workflow_task_started_event_attributes
    started.scheduled_event_id = task.scheduled_id
    started.identity = identity
    started.history_size_bytes = run.history_bytes
    if run.pin and versioning.target_has_changed(workflow):
        started.target_worker_deployment_version_changed = True
    if run.history_bytes >= limits.SUGGEST_CONTINUE_AS_NEW_BYTES:
        started.suggest_continue_as_new = True
        started.suggest_continue_as_new_reasons.append(
            enums.SUGGEST_CONTINUE_AS_NEW_REASON_HISTORY_SIZE_TOO_LARGE
        )
    if event.event_id >= workflow.environment.suggest_continue_as_new_events:
        started.suggest_continue_as_new = True
        started.suggest_continue_as_new_reasons.append(
            enums.SUGGEST_CONTINUE_AS_NEW_REASON_TOO_MANY_HISTORY_EVENTS
        )
