"""Handing a task to a worker, and taking it back."""

from functools import lru_cache
from typing import assert_never

from msgspec import Struct
from temporalio.api.workflowservice.v1 import (
    PollActivityTaskQueueResponse,
    PollWorkflowTaskQueueResponse,
)

from perdure.api import enums
from perdure.core import (
    activities,
    history,
    queries,
    ranks,
    retries,
    tokens,
    updates,
    workflow_tasks,
)
from perdure.core.gates import Claim, Gate, Permit
from perdure.core.history import Span
from perdure.core.records import (
    Activity,
    AnyTask,
    Query,
    Queue,
    QueueKind,
    Run,
    Task,
    WorkflowTask,
    queue_of,
)
from perdure.core.routing import NO_LIMITS, UNVERSIONED
from perdure.core.time import Nanos, put, tightest
from perdure.core.versioning import pin_of
from perdure.core.workflow import Workflow

TaskReply = PollWorkflowTaskQueueResponse | PollActivityTaskQueueResponse

# A probe that has told nothing after this many cooldowns may have been cancelled or terminated.
PROBE_COOLDOWNS = 10


class Holder(Struct, frozen=True, gc=False):
    """Who takes tasks in one call. The caller picks `lease`, so that it can take them back."""

    identity: str
    lease: int
    version: str = UNVERSIONED
    build_id: str = ""


class Grant(Struct, frozen=True, gc=False):
    task: TaskReply
    # Events that the task needs and that memory no longer holds. The engine reads them.
    missing: Span | None


def lease(
    workflow: Workflow, task_id: int, queue: Queue, holder: Holder, permit: Permit | None = None
) -> Grant | None:
    """Lease a task that was seen in `queue`, if it is still there."""
    task = workflow.items.get(task_id)
    if not isinstance(task, Task) or not task.ready_at:
        return None
    if queue_of(workflow.namespace.id, task) != queue:
        return None
    if not is_meant_for(workflow, task, holder):
        hurry(workflow, task_id, 0)  # If it is sticky, the run has moved to another version.
        return None
    match task:
        case WorkflowTask():
            if not _passes(workflow, task, holder, permit):
                return None
            return lease_workflow_task(workflow, task, holder, PollWorkflowTaskQueueResponse())
        case Activity():
            if 0 < task.due_at <= workflow.now:  # It timed out in the queue; that must win.
                activities.expire(workflow, task)
                return None
            if not _passes(workflow, task, holder, permit):
                return None
            return lease_activity(workflow, task, holder, PollActivityTaskQueueResponse())
        case Query():
            return _lease_query(workflow, task)
        case _:
            assert_never(task)


def needs_no_permit(workflow: Workflow, task: WorkflowTask | Activity, holder: Holder) -> bool:
    routing = workflow.environment.routing()
    if not routing.gates or (passage := routing.passage(_home_of(workflow, task))) is None:
        return True
    return passage.is_free(holder.build_id, _breaker_name(passage.own, task))


def _passes(
    workflow: Workflow, task: WorkflowTask | Activity, holder: Holder, permit: Permit | None
) -> bool:
    """Whether the gates let the task go. If its breaker is open, this holds it back."""
    if needs_no_permit(workflow, task, holder):
        return True
    if permit is None or permit.passage.queue != _home_of(workflow, task):
        hurry(workflow, task.id, 0)  # A sticky poll may not have said which queue it stands for.
        return False
    if permit.is_refused:
        return False
    gate, now = permit.passage.own, workflow.now
    claim = Claim(permit, now, _breaker_name(gate, task))
    if isinstance(task, Activity) and claim.activity_type in gate.breakers:
        breaker = permit.meter.breaker(gate, claim.activity_type)
        claim.patience = min(task.start_to_close, PROBE_COOLDOWNS * breaker.cooldown)
        claim.is_held = not breaker.allows(now)
        if claim.is_held:
            activities.hold(workflow, task, min(breaker.probe_at, now + breaker.cooldown))
    workflow.changes.entries.append(claim)
    return not claim.is_held


def _home_of(workflow: Workflow, task: WorkflowTask | Activity) -> Queue:
    if type(task) is Activity:
        return Queue(workflow.namespace.id, QueueKind.ACTIVITY, task.queue)
    return Queue(workflow.namespace.id, QueueKind.WORKFLOW, workflow.run.queue)


def _breaker_name(gate: Gate, task: WorkflowTask | Activity) -> str:
    return activities.type_of(task) if gate.breakers and type(task) is Activity else ""


def is_meant_for(workflow: Workflow, task: Task, holder: Holder) -> bool:
    """Whether the worker is of the version that is to take the task."""
    routing, pin = workflow.environment.routing(), pin_of(workflow, task)
    if not (pin or routing.has_versions):
        return holder.version == UNVERSIONED
    if type(task) is Activity:
        queue = Queue(workflow.namespace.id, QueueKind.ACTIVITY, task.queue)
    else:
        name = task.normal_queue if type(task) is Query else workflow.run.queue
        queue = Queue(workflow.namespace.id, QueueKind.WORKFLOW, name)
    return routing.target(queue, pin, workflow.id) == holder.version


def may_take_eagerly(workflow: Workflow, activity: Activity, holder: Holder) -> bool:
    """Whether the activity may go to the worker that scheduled it, without being queued."""
    limits = workflow.environment.routing().limits
    return (
        is_ready(workflow, activity)
        and ranks.may_skip_queue(activity.rank)
        and not (limits and limits.get(queue_of(workflow.namespace.id, activity), NO_LIMITS).slows)
        and is_meant_for(workflow, activity, holder)
        and needs_no_permit(workflow, activity, holder)
    )


def lease_workflow_task(
    workflow: Workflow, task: WorkflowTask, holder: Holder, reply: PollWorkflowTaskQueueResponse
) -> Grant:
    run = workflow.run
    workflow_tasks.start(workflow, task, holder.identity, holder.lease)
    _describe_run(workflow, run, task.id, task.lease, reply)
    reply.started_event_id = task.started_id
    reply.attempt = task.attempt
    put(reply.scheduled_time, task.scheduled_at)
    put(reply.started_time, task.started_at)
    if len(workflow.items) > 1:
        for query in queries.waiting(workflow):
            reply.queries[query.name].MergeFromString(query.body)
        updates.send(workflow, task, reply)
    first_id = run.seen_event_id + 1 if task.sticky else 1
    return _with_history(workflow, reply, history.span_of(run, first_id, task.unwritten))


def lease_activity(
    workflow: Workflow, activity: Activity, holder: Holder, reply: PollActivityTaskQueueResponse
) -> Grant:
    activities.start(workflow, activity, holder.identity, holder.lease)
    activity.worker_version = holder.version
    activities.describe_task(workflow, activity, reply)
    if activity.input_in_history:
        return Grant(reply, Span(workflow.run.run_id, activity.id, activity.id))
    return Grant(reply, None)


def held_under(workflow: Workflow, lease: int) -> list[Task]:
    items = workflow.items.values()
    return [task for task in items if isinstance(task, Task) and task.lease == lease]


def release(workflow: Workflow, lease: int) -> None:
    """Take back whatever was leased in a reply that was never sent."""
    for task in held_under(workflow, lease):
        if type(task) is Activity:
            activities.release(workflow, task)
        elif type(task) is WorkflowTask:
            failure = retries.server_failure("the worker left before the task reached it")
            workflow_tasks.abort(workflow, task, failure=failure)
            workflow_tasks.unstick(workflow)
            workflow_tasks.schedule(workflow)


def hurry(workflow: Workflow, task_id: int, patience: Nanos) -> None:
    """A sticky task's worker seems gone: give it only `patience` longer to take the task."""
    task = workflow.items.get(task_id)
    if not isinstance(task, Task) or not (task.sticky and task.ready_at):
        return
    if patience:
        task.due_at = tightest(task.due_at, workflow.now + patience)
        workflow.touch(task)
    elif isinstance(task, Query):
        queries.unstick(workflow, task)
    else:
        workflow_tasks.unstick(workflow)


def is_ready(workflow: Workflow, task: AnyTask) -> bool:
    return task.ready_at > 0 and workflow.items.get(task.id) is task


def _lease_query(workflow: Workflow, query: Query) -> Grant:
    """A query is sent at most once. If its worker dies, the caller's deadline tells it so."""
    run = workflow.find_run(query.run_id)
    workflow.remove(query)
    reply = PollWorkflowTaskQueueResponse(attempt=1)
    reply.query.MergeFromString(query.body)
    _describe_run(workflow, run, query.name, 0, reply)
    if query.sticky:
        reply.history.SetInParent()
        return Grant(reply, None)
    return _with_history(workflow, reply, history.span_of(run, 1))


def _describe_run(
    workflow: Workflow, run: Run, task: int | str, lease: int, reply: PollWorkflowTaskQueueResponse
) -> None:
    reply.task_token = tokens.encode(
        tokens.Token(workflow.namespace.id, workflow.id, run.run_id, task, lease)
    )
    workflow.identify(reply.workflow_execution, run)
    reply.MergeFromString(_type_and_queue(run.type, run.queue))
    reply.previous_started_event_id = run.seen_event_id


@lru_cache(maxsize=512)
def _type_and_queue(workflow_type: str, queue: str) -> bytes:
    reply = PollWorkflowTaskQueueResponse()
    reply.workflow_type.name = workflow_type
    reply.workflow_execution_task_queue.name = queue  # SDKs drop a task that lacks this.
    reply.workflow_execution_task_queue.kind = enums.TASK_QUEUE_KIND_NORMAL
    return reply.SerializeToString()


def _with_history(workflow: Workflow, reply: PollWorkflowTaskQueueResponse, span: Span) -> Grant:
    chunks = history.from_memory(workflow, span)
    if chunks is None:
        return Grant(reply, span)
    if token := history.fill_page(reply.history, span, chunks):
        reply.next_page_token = token
    return Grant(reply, None)
