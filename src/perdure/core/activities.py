"""The attempts of an activity: starting, heartbeats, results, retries and timeouts.

Attempts live in the activity's row. History gets only the last one, when the activity ends.
"""

from typing import NamedTuple

from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import EventType, RetryState, TimeoutType
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import ActivityTaskScheduledEventAttributes, HistoryEvent
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from perdure.api import enums
from perdure.api.contracts import SCHEDULED_BY
from perdure.api.errors import InvalidArgument, NotFound
from perdure.api.service import HANDED_BACK
from perdure.core import fields, limits, mishaps, retries, tokens, workflow_tasks
from perdure.core.gates import OPEN, Outcome
from perdure.core.marks import Mark
from perdure.core.records import Activity, queue_of
from perdure.core.time import Instant, put, tightest
from perdure.core.workflow import Workflow

TIMEOUT_NAMES = {
    enums.TIMEOUT_TYPE_START_TO_CLOSE: "StartToClose",
    enums.TIMEOUT_TYPE_SCHEDULE_TO_START: "ScheduleToStart",
    enums.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE: "ScheduleToClose",
    enums.TIMEOUT_TYPE_HEARTBEAT: "Heartbeat",
}


class ById(NamedTuple):
    """Names an activity, whichever attempt it is at."""

    run_id: str
    activity_id: str


class Notices(NamedTuple):
    """The fields of the reply to a heartbeat."""

    cancel_requested: bool = False
    activity_paused: bool = False
    activity_reset: bool = False


def find(workflow: Workflow, reference: tokens.Token | ById) -> Activity:
    """The activity that a worker reports on. This is the fence against stale attempts."""
    workflow.open_run(reference.run_id)
    if isinstance(reference, ById):
        if activity := workflow.all(Activity).get(reference.activity_id):
            return activity
    elif isinstance(reference.task, int):
        item = workflow.items.get(reference.task)
        if type(item) is Activity and item.started_at and item.lease == reference.lease:
            return item
    raise NotFound("the activity has already ended or timed out, or there is no such activity")


def find_started(workflow: Workflow, reference: tokens.Token | ById) -> Activity:
    activity = find(workflow, reference)
    if not activity.started_at:
        raise NotFound(f"no attempt of the activity {activity.name!r} is running")
    return activity


def definition_of(activity: Activity) -> ActivityTaskScheduledEventAttributes:
    return ActivityTaskScheduledEventAttributes.FromString(activity.definition)


def type_of(activity: Activity) -> str:
    return definition_of(activity).activity_type.name


def enqueue(workflow: Workflow, activity: Activity) -> None:
    activity.started_at = activity.lease = 0
    if activity.was_reset or activity.drops_heartbeat:
        _leave_attempt_behind(activity)
    if activity.pause:  # Its timeouts rest too.
        activity.ready_at = activity.due_at = 0
        workflow.touch(activity)
    else:
        workflow.make_ready(activity)
        _set_deadline(activity)
    activity.is_held = False


def hold(workflow: Workflow, activity: Activity, until: Instant) -> None:
    """Put the attempt off without spending it. Its time in the queue begins again afterwards."""
    activity.is_held, activity.attempt_scheduled_at = True, until
    reconsider(workflow, activity)


def end_holds(workflow: Workflow, item_ids: list[int], activity_type: str) -> None:
    for item in map(workflow.items.get, item_ids):
        if type(item) is Activity and item.is_held and type_of(item) == activity_type:
            item.attempt_scheduled_at = workflow.now
            enqueue(workflow, item)


def reconsider(workflow: Workflow, activity: Activity) -> None:
    """Put the activity where it belongs, now that an operator has changed it."""
    workflow.touch(activity)
    if activity.started_at:
        _set_deadline(activity)
    elif activity.attempt_scheduled_at > workflow.now and not activity.pause:
        activity.ready_at = 0
        activity.due_at = tightest(activity.attempt_scheduled_at, activity.expires_at)
    else:
        enqueue(workflow, activity)


def forget_heartbeat(activity: Activity) -> None:
    """A running attempt goes on sending heartbeats, so its progress is dropped when it ends."""
    if activity.started_at:
        activity.drops_heartbeat = True
    else:
        activity.heartbeat, activity.heartbeat_at = b"", 0


def _leave_attempt_behind(activity: Activity) -> None:
    if activity.drops_heartbeat:
        forget_heartbeat(activity)
    activity.was_reset = activity.drops_heartbeat = False


def start(workflow: Workflow, activity: Activity, identity: str, lease: int) -> None:
    if activity.ready_at:
        wait = workflow.now - activity.ready_at
        workflow.changes.marks.append((Mark.ACTIVITY_TASK_DISPATCHED, activity.queue, wait))
    activity.ready_at = 0
    activity.started_at = workflow.now
    activity.worker = identity
    activity.lease = lease
    _set_deadline(activity)
    workflow.touch(activity)


def describe_task(
    workflow: Workflow, activity: Activity, task: PollActivityTaskQueueResponse
) -> None:
    run, namespace = workflow.run, workflow.namespace
    task.MergeFromString(
        _task_template(activity.definition, namespace.name, run.type, run.priority)
    )
    task.task_token = tokens.encode(
        tokens.Token(namespace.id, workflow.id, run.run_id, activity.id, activity.lease)
    )
    workflow.identify(task.workflow_execution, run)
    task.activity_id = activity.name
    task.scheduled_event_id = activity.id
    task.attempt = activity.attempt
    put(task.scheduled_time, activity.scheduled_at)
    put(task.current_attempt_scheduled_time, activity.attempt_scheduled_at)
    put(task.started_time, activity.started_at)
    if activity.input:
        task.input.MergeFromString(activity.input)
    if activity.header:
        task.header.MergeFromString(activity.header)
    if activity.scheduled_by:
        author = task.header.fields[SCHEDULED_BY]
        author.metadata["encoding"], author.data = b"binary/plain", activity.scheduled_by.encode()
    if activity.heartbeat:
        task.heartbeat_details.MergeFromString(activity.heartbeat)


@fields.remembered
def _task_template(definition: bytes, namespace: str, workflow_type: str, priority: bytes) -> bytes:
    """What the tasks of like activities share."""
    scheduled = ActivityTaskScheduledEventAttributes.FromString(definition)
    task = PollActivityTaskQueueResponse(workflow_namespace=namespace)
    task.workflow_type.name = workflow_type
    task.schedule_to_close_timeout.CopyFrom(scheduled.schedule_to_close_timeout)
    task.heartbeat_timeout.CopyFrom(scheduled.heartbeat_timeout)
    fields.copy_fields(scheduled, task, "activity_type", "retry_policy", "start_to_close_timeout")
    if priority or scheduled.HasField("priority"):
        task.priority.MergeFromString(priority)  # The run's, overridden field by field.
        task.priority.MergeFrom(scheduled.priority)
    return task.SerializeToString()


def heartbeat(workflow: Workflow, activity: Activity, details: Payloads, identity: str) -> Notices:
    """Record progress. Return the reasons that the attempt has to stop."""
    if _fail_if_too_large(workflow, activity, details, "Heartbeat details exceed", identity):
        return Notices(cancel_requested=True)
    activity.heartbeat = details.SerializeToString()
    activity.heartbeat_at = workflow.now
    _set_deadline(activity)
    workflow.touch(activity)
    return Notices(bool(activity.cancel_requested_id), bool(activity.pause), activity.was_reset)


def complete(workflow: Workflow, activity: Activity, result: Payloads, identity: str) -> None:
    if not activity.started_at:  # Completed by ID, without waiting for a worker.
        start(workflow, activity, identity, 0)
    if _fail_if_too_large(workflow, activity, result, "Complete result exceeds", identity):
        return
    _tell_breaker(workflow, activity, has_failed=False)
    event, started_id = _end(workflow, activity, enums.EVENT_TYPE_ACTIVITY_TASK_COMPLETED)
    completed = event.activity_task_completed_event_attributes
    completed.scheduled_event_id = activity.id
    completed.started_event_id = started_id
    completed.identity = identity
    completed.result.CopyFrom(result)
    workflow_tasks.wake(workflow)


def fail(
    workflow: Workflow,
    activity: Activity,
    failure: Failure,
    identity: str,
    last_heartbeat: Payloads | None = None,
) -> None:
    if last_heartbeat is not None and last_heartbeat.ByteSize() <= limits.PAYLOAD_BYTES:
        activity.heartbeat = last_heartbeat.SerializeToString()
        activity.heartbeat_at = workflow.now
    if failure.application_failure_info.type == HANDED_BACK:
        activity.attempt_scheduled_at = workflow.now  # Its running was not time in the queue.
        release(workflow, activity)
        return
    workflow.changes.marks.append((Mark.ACTIVITY_TASK_FAILED, activity.queue, 0))
    fields.cut_causes(failure)
    if failure.ByteSize() > limits.PAYLOAD_BYTES:
        failure = retries.server_failure(f"Failure exceeds size limit: {failure.message[:1000]}")
    state = _retry(workflow, activity, failure)
    if state == enums.RETRY_STATE_IN_PROGRESS:
        return
    event, started_id = _end(workflow, activity, enums.EVENT_TYPE_ACTIVITY_TASK_FAILED)
    failed = event.activity_task_failed_event_attributes
    failed.scheduled_event_id = activity.id
    failed.started_event_id = started_id
    failed.identity = identity
    failed.retry_state = state
    failed.failure.CopyFrom(failure)
    workflow_tasks.wake(workflow)


def cancel(workflow: Workflow, activity: Activity, details: Payloads, identity: str) -> None:
    """A worker confirms the cancellation that the workflow asked for."""
    if not activity.cancel_requested_id:
        raise InvalidArgument(
            "unable to mark activity as canceled without activity being request canceled first"
        )
    if _fail_if_too_large(workflow, activity, details, "Cancel details exceed", identity):
        return
    event, started_id = _end(workflow, activity, enums.EVENT_TYPE_ACTIVITY_TASK_CANCELED)
    canceled = event.activity_task_canceled_event_attributes
    canceled.scheduled_event_id = activity.id
    canceled.started_event_id = started_id
    canceled.latest_cancel_requested_event_id = activity.cancel_requested_id
    canceled.identity = identity
    canceled.details.CopyFrom(details)
    workflow_tasks.wake(workflow)


def release(workflow: Workflow, activity: Activity) -> None:
    """Take back an attempt that no worker will finish, without spending it."""
    if activity.cancel_requested_id:
        cancel(workflow, activity, Payloads(), "")
    else:
        enqueue(workflow, activity)


def expire(workflow: Workflow, activity: Activity) -> None:
    deadline, timeout = _next_timeout(activity)
    if not deadline or deadline > workflow.now:  # Its backoff is over.
        enqueue(workflow, activity)
        return
    if activity.started_at:
        workflow.changes.marks.append((Mark.LEASE_EXPIRED, activity.queue, 0))
    failure = Failure(message=f"activity {TIMEOUT_NAMES[timeout]} timeout", source="Server")
    failure.timeout_failure_info.timeout_type = timeout
    if activity.failure:
        # The application's last error is what people need, however many timeouts came after it.
        last = Failure.FromString(activity.failure)
        buried = last.HasField("timeout_failure_info") and last.HasField("cause")
        failure.cause.CopyFrom(last.cause if buried else last)
    state = enums.RETRY_STATE_TIMEOUT
    if activity.cancel_requested_id or timeout in retries.TIMEOUT_NAMES:
        state = _retry(workflow, activity, failure)
    if state == enums.RETRY_STATE_IN_PROGRESS:
        return
    if state == enums.RETRY_STATE_TIMEOUT and timeout in retries.TIMEOUT_NAMES:
        failure.message = "activity ScheduleToClose timeout: no time is left for another attempt"
        failure.timeout_failure_info.timeout_type = enums.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
    if activity.heartbeat:
        failure.timeout_failure_info.last_heartbeat_details.MergeFromString(activity.heartbeat)
    event, started_id = _end(workflow, activity, enums.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT)
    timed_out = event.activity_task_timed_out_event_attributes
    timed_out.scheduled_event_id = activity.id
    timed_out.started_event_id = started_id
    timed_out.retry_state = state
    timed_out.failure.CopyFrom(failure)
    workflow_tasks.wake(workflow)


def _retry(workflow: Workflow, activity: Activity, failure: Failure) -> RetryState.ValueType:
    """Arrange the next attempt if there is to be one, and say so or why not."""
    if activity.cancel_requested_id:
        return enums.RETRY_STATE_CANCEL_REQUESTED
    policy = definition_of(activity).retry_policy
    state, delay = retries.next_attempt(
        policy, activity.attempt, failure, workflow.now, activity.expires_at
    )
    if not activity.pause:  # A failure that no retry could mend is an answer, not an outage.
        is_retryable = state != enums.RETRY_STATE_NON_RETRYABLE_FAILURE
        _tell_breaker(workflow, activity, has_failed=is_retryable)
    if activity.pause and state != enums.RETRY_STATE_NON_RETRYABLE_FAILURE:
        # Its worker was asked to stop, so this failure must not be the one that ends it.
        state, delay = enums.RETRY_STATE_IN_PROGRESS, 0
    if state == enums.RETRY_STATE_IN_PROGRESS:
        note = activity.worker, mishaps.kind_of(failure), failure.message
        activity.mishaps = mishaps.add(activity.mishaps, activity.attempt, workflow.now, *note)
        activity.attempt += 1
        activity.attempt_scheduled_at = workflow.now + delay
        activity.failure = failure.SerializeToString()
        activity.failed_at = workflow.now
        if delay:
            activity.started_at = activity.lease = 0
            activity.due_at = activity.attempt_scheduled_at
            _leave_attempt_behind(activity)
            workflow.touch(activity)
        else:
            enqueue(workflow, activity)
    return state


def _tell_breaker(workflow: Workflow, activity: Activity, *, has_failed: bool) -> None:
    if gates := workflow.environment.routing().gates:
        queue = queue_of(workflow.namespace.id, activity)
        gate = gates.get(queue, OPEN)
        if gate.breakers and (name := type_of(activity)) in gate.breakers:
            workflow.changes.entries.append(Outcome(queue, gate, workflow.now, name, has_failed))


def _fail_if_too_large(
    workflow: Workflow, activity: Activity, payloads: Payloads, what: str, identity: str
) -> bool:
    """Refusing the call instead would only make the activity time out and repeat its work."""
    size = payloads.ByteSize()
    if size > limits.PAYLOAD_BYTES:
        message = f"{what} size limit. It is {size} bytes, and the limit is {limits.PAYLOAD_BYTES}."
        fail(workflow, activity, retries.server_failure(message), identity)
    return size > limits.PAYLOAD_BYTES


def _end(
    workflow: Workflow, activity: Activity, event_type: EventType.ValueType
) -> tuple[HistoryEvent, int]:
    """Record the last attempt's start. Return the ending event, and the ID of that start."""
    workflow.remove(activity)
    started_id = 0
    if activity.started_at:
        event = workflow.arrive(enums.EVENT_TYPE_ACTIVITY_TASK_STARTED)
        put(event.event_time, activity.started_at)
        started = event.activity_task_started_event_attributes
        started.scheduled_event_id = activity.id
        started.identity = activity.worker
        started.attempt = activity.attempt
        if activity.failure:
            started.last_failure.MergeFromString(activity.failure)
            mishaps.attach(activity.mishaps, event)
        started_id = event.event_id
    return workflow.arrive(event_type), started_id


def _set_deadline(activity: Activity) -> None:
    activity.due_at = _next_timeout(activity)[0]


def _next_timeout(activity: Activity) -> tuple[Instant, TimeoutType.ValueType]:
    deadline, timeout = activity.expires_at, enums.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE
    if activity.started_at:
        ends_at = activity.started_at + activity.start_to_close + limits.LEASE_ALLOWANCE
        if not deadline or ends_at < deadline:
            deadline, timeout = ends_at, enums.TIMEOUT_TYPE_START_TO_CLOSE
        if activity.heartbeat_timeout:
            heard_at = max(activity.started_at, activity.heartbeat_at)
            silent_at = heard_at + activity.heartbeat_timeout + limits.LEASE_ALLOWANCE
            if silent_at < deadline:
                deadline, timeout = silent_at, enums.TIMEOUT_TYPE_HEARTBEAT
    elif activity.schedule_to_start:
        stale_at = activity.attempt_scheduled_at + activity.schedule_to_start
        if not deadline or stale_at <= deadline:
            deadline, timeout = stale_at, enums.TIMEOUT_TYPE_SCHEDULE_TO_START
    return deadline, timeout
