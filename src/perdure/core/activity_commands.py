"""A workflow schedules an activity, or asks for one to be cancelled."""

from typing import NamedTuple

from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.command.v1 import Command, ScheduleActivityTaskCommandAttributes
from temporalio.api.common.v1 import Payload
from temporalio.api.history.v1 import ActivityTaskScheduledEventAttributes, History

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import activities, fields, retries
from perdure.core.commands import Apply, BadCommand, Completion
from perdure.core.fields import check_span
from perdure.core.ranks import rank_of
from perdure.core.records import Activity, Rank
from perdure.core.time import Nanos, put, tightest

# An activity's row is rewritten by every heartbeat and attempt, so it holds only small input.
INLINE_BYTES = 1024
TIMEOUTS = (
    "schedule_to_close_timeout",
    "schedule_to_start_timeout",
    "start_to_close_timeout",
    "heartbeat_timeout",
)


class Terms(NamedTuple):
    """An activity's options, checked and with their defaults filled in."""

    definition: bytes
    queue: str
    rank: Rank
    to_close: Nanos
    to_start: Nanos
    start_to_close: Nanos
    heartbeat: Nanos


def plan_schedule(completion: Completion, command: Command) -> Apply:
    workflow = completion.workflow
    run = workflow.run
    asked = command.schedule_activity_task_command_attributes
    activity_id = fields.check_name("activity_id", asked.activity_id)
    options = ScheduleActivityTaskCommandAttributes()
    options.CopyFrom(asked)
    options.activity_id = ""
    options.ClearField("input")
    header = b""
    if asked.HasField("header"):
        header = asked.header.SerializeToString()
        options.ClearField("header")
    terms = _terms(options.SerializeToString(), run.queue, run.run_timeout, run.priority)
    arguments = asked.input.SerializeToString()
    if len(arguments) > INLINE_BYTES:
        fields.check_size("the activity's input", asked.input)
    if completion.will_exist(Activity, activity_id):
        raise BadCommand(
            enums.WORKFLOW_TASK_FAILED_CAUSE_SCHEDULE_ACTIVITY_DUPLICATE_ID,
            f"an activity with the ID {activity_id!r} is already pending",
        )
    completion.planned[Activity, activity_id] = True
    completion.planned[Activity, completion.command_event_id] = True

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED, command)
        scheduled = event.activity_task_scheduled_event_attributes
        scheduled.MergeFromString(terms.definition)
        scheduled.activity_id = activity_id
        scheduled.workflow_task_completed_event_id = completion.event_id
        if arguments:
            scheduled.input.MergeFromString(arguments)
        if header:
            scheduled.header.MergeFromString(header)
        now = workflow.now
        activity = Activity(
            terms.definition,
            now,
            now,
            terms.start_to_close,
            terms.to_start,
            terms.heartbeat,
            now + terms.to_close if terms.to_close else 0,
            id=event.event_id,
            name=activity_id,
            queue=terms.queue,
            rank=terms.rank,
        )
        keep_input(activity, arguments, header)
        workflow.add(activity)
        activities.enqueue(workflow, activity)
        if asked.request_eager_execution:
            completion.eager.append(activity)

    return apply


def keep_input(activity: Activity, arguments: bytes, header: bytes) -> None:
    if len(arguments) + len(header) > INLINE_BYTES:
        activity.input_in_history = True
    else:
        activity.input, activity.header = arguments, header


@fields.remembered
def _terms(options: bytes, run_queue: str, run_timeout: Nanos, run_priority: bytes) -> Terms:
    asked = ScheduleActivityTaskCommandAttributes.FromString(options)
    fields.refuse_unbuilt(asked, "session_options")
    fields.check_priority(asked.priority)
    scheduled = ActivityTaskScheduledEventAttributes()
    scheduled.activity_type.name = fields.check_name("activity_type", asked.activity_type.name)
    scheduled.task_queue.name = fields.check_id("task_queue", asked.task_queue.name or run_queue)
    scheduled.task_queue.kind = enums.TASK_QUEUE_KIND_NORMAL
    fields.copy_fields(asked, scheduled, "retry_policy", "priority")
    retries.complete_policy(scheduled.retry_policy)
    spans = timeouts(asked, run_timeout)
    for name, span in zip(TIMEOUTS, spans, strict=True):
        if span:
            put(getattr(scheduled, name), span)
    rank = rank_of(run_priority + asked.priority.SerializeToString())
    return Terms(scheduled.SerializeToString(), scheduled.task_queue.name, rank, *spans)


def timeouts(
    asked: ScheduleActivityTaskCommandAttributes | ActivityOptions, run_timeout: Nanos
) -> tuple[Nanos, Nanos, Nanos, Nanos]:
    """Each timeout, bounded by the one that contains it."""
    to_close = check_span("schedule_to_close_timeout", asked.schedule_to_close_timeout)
    start_to_close = check_span("start_to_close_timeout", asked.start_to_close_timeout)
    if not (to_close or start_to_close):
        raise InvalidArgument(
            "an activity needs a start_to_close_timeout or a schedule_to_close_timeout"
        )
    to_start = check_span("schedule_to_start_timeout", asked.schedule_to_start_timeout)
    heartbeat = check_span("heartbeat_timeout", asked.heartbeat_timeout)
    if to_close := tightest(to_close, run_timeout):
        to_start, start_to_close = tightest(to_start, to_close), tightest(start_to_close, to_close)
    return to_close, to_start, start_to_close, min(heartbeat, start_to_close)


def plan_cancel(completion: Completion, command: Command) -> Apply:
    workflow = completion.workflow
    scheduled_id = command.request_cancel_activity_task_command_attributes.scheduled_event_id
    if not (
        isinstance(workflow.items.get(scheduled_id), Activity)
        or completion.planned.get((Activity, scheduled_id))
        or completion.ended_unseen(Activity, scheduled_id)
    ):
        raise InvalidArgument(f"event {scheduled_id} did not schedule a pending activity")

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED, command)
        requested = event.activity_task_cancel_requested_event_attributes
        requested.scheduled_event_id = scheduled_id
        requested.workflow_task_completed_event_id = completion.event_id
        activity = workflow.items.get(scheduled_id)
        if not isinstance(activity, Activity):
            return
        if activity.started_at:  # Its worker hears of this in the reply to a heartbeat.
            activity.cancel_requested_id = event.event_id
            workflow.touch(activity)
            return
        workflow.remove(activity)
        # After the other commands' events, whose IDs the worker has already counted on.
        ending = workflow.draft(History(), enums.EVENT_TYPE_ACTIVITY_TASK_CANCELED)
        canceled = ending.activity_task_canceled_event_attributes
        canceled.scheduled_event_id = scheduled_id
        canceled.latest_cancel_requested_event_id = event.event_id
        canceled.identity = completion.request.identity
        canceled.details.payloads.append(
            Payload(metadata={"encoding": b"json/plain"}, data=b'"ACTIVITY_ID_NOT_STARTED"')
        )
        completion.buffered.append(ending)

    return apply
