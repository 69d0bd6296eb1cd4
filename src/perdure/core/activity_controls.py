"""An operator pauses, resumes or resets pending activities, or changes their options.

None of this enters history, so the workflow's code never sees it. A running attempt is not cut
off: its worker hears of a pause or a reset in the reply to a heartbeat, and may still finish.
"""

from random import Random

from google.protobuf.field_mask_pb2 import FieldMask
from temporalio.api.activity.v1 import ActivityOptions
from temporalio.api.history.v1 import ActivityTaskScheduledEventAttributes
from temporalio.api.workflow.v1 import PendingActivityInfo
from temporalio.api.workflowservice.v1 import (
    PauseActivityRequest,
    ResetActivityRequest,
    UnpauseActivityRequest,
    UpdateActivityOptionsRequest,
)

from perdure.api import enums
from perdure.api.errors import InvalidArgument, NotFound
from perdure.core import activities, activity_commands, fields, properties, retries
from perdure.core.activity_commands import TIMEOUTS
from perdure.core.ranks import rank_of
from perdure.core.records import Activity, Run
from perdure.core.time import Nanos, nanos, put
from perdure.core.workflow import Workflow

Request = (
    PauseActivityRequest
    | UnpauseActivityRequest
    | ResetActivityRequest
    | UpdateActivityOptionsRequest
)
OPTIONS = ("task_queue", "retry_policy", "priority", *TIMEOUTS)


def pause(workflow: Workflow, request: PauseActivityRequest) -> None:
    info = PendingActivityInfo.PauseInfo()
    put(info.pause_time, workflow.now)
    info.manual.identity = request.identity
    info.manual.reason = fields.check_length("reason", request.reason)
    for activity in _chosen(workflow, request):
        if not activity.pause:
            activity.pause = info.SerializeToString()
            activities.reconsider(workflow, activity)
    _show_pauses(workflow)


def unpause(workflow: Workflow, request: UnpauseActivityRequest) -> None:
    jitter = fields.check_span("jitter", request.jitter)
    for activity in _chosen(workflow, request):
        if activity.pause:
            activity.pause = b""
            if request.reset_attempts:
                activity.attempt = 1
            if request.reset_heartbeat:
                activities.forget_heartbeat(activity)
            _go_on(workflow, activity, jitter)
    _show_pauses(workflow)


def reset(workflow: Workflow, request: ResetActivityRequest) -> None:
    jitter = fields.check_span("jitter", request.jitter)
    for activity in _chosen(workflow, request):
        activity.attempt = 1
        activity.was_reset = bool(activity.started_at)
        if request.reset_heartbeat:
            activities.forget_heartbeat(activity)
        if not request.keep_paused:
            activity.pause = b""
        if request.restore_original_options:
            _redefine(workflow.run, activity, _original(activity))
        _go_on(workflow, activity, jitter)
    _show_pauses(workflow)


def update_options(workflow: Workflow, request: UpdateActivityOptionsRequest) -> ActivityOptions:
    """Return the options that the last of the activities now has."""
    mask = check_mask(request.update_mask, restore=request.restore_original)
    chosen = _chosen(workflow, request)
    definitions = [
        _original(activity)
        if request.restore_original
        else _merge(workflow.run, activity, request.activity_options, mask)
        for activity in chosen
    ]
    for activity, definition in zip(chosen, definitions, strict=True):
        policy = activities.definition_of(activity).retry_policy
        backing_off = not activity.started_at and activity.attempt > 1 and not activity.ready_at
        if backing_off and policy != definition.retry_policy:
            delay = retries.backoff(definition.retry_policy, activity.attempt - 1)
            activity.attempt_scheduled_at = max(activity.failed_at + delay, workflow.now)
        _redefine(workflow.run, activity, definition)
        activities.reconsider(workflow, activity)
    options = ActivityOptions()
    fields.copy_fields(definitions[-1], options, *OPTIONS)
    return options


def check_mask(mask: FieldMask, *, restore: bool) -> FieldMask:
    if restore and mask.paths:
        raise InvalidArgument("Both UpdateMask and RestoreOriginal are provided")
    if not (restore or mask.paths):
        raise InvalidArgument("update_mask names no option to change")
    # Temporal's CLI writes the queue's path with an underscore.
    paths = [path.replace("task_queue_name", "task_queue.name") for path in mask.paths]
    for path in paths:
        known = FieldMask(paths=[path]).IsValidForDescriptor(ActivityOptions.DESCRIPTOR)
        if not known or path.partition(".")[0] not in OPTIONS:
            raise InvalidArgument(f"update_mask names {path!r}, which is not an activity's option")
    return FieldMask(paths=paths)


def _chosen(workflow: Workflow, request: Request) -> list[Activity]:
    fields.check_length("identity", request.identity)
    way = request.WhichOneof("activity")
    if way is None or not getattr(request, way):
        raise InvalidArgument("name an activity by its ID or its type")
    workflow.open_run(request.execution.run_id)
    pending = workflow.all(Activity)
    if way == "id":
        chosen = [pending[request.id]] if request.id in pending else []
    else:
        chosen = [
            activity
            for activity in pending.values()
            if way != "type"
            or activities.definition_of(activity).activity_type.name == request.type
        ]
    if not chosen:
        which = f" with the {way} {getattr(request, way)!r}" if way in ("id", "type") else ""
        raise NotFound(f"the run has no pending activity{which}")
    return chosen


def _show_pauses(workflow: Workflow) -> None:
    paused = (activity for activity in workflow.all(Activity).values() if activity.pause)
    types = {activities.definition_of(activity).activity_type.name for activity in paused}
    keywords = [f"property:activityType={name}" for name in sorted(types)]
    properties.set_keywords(workflow, "TemporalPauseInfo", keywords)


def _go_on(workflow: Workflow, activity: Activity, jitter: Nanos) -> None:
    """Try again now, rather than after what is left of a backoff."""
    if not activity.started_at:
        chance = Random(f"{workflow.run.run_id} {activity.id} {workflow.now}")
        activity.attempt_scheduled_at = workflow.now + chance.randint(0, jitter)
    activities.reconsider(workflow, activity)


def _original(activity: Activity) -> ActivityTaskScheduledEventAttributes:
    return ActivityTaskScheduledEventAttributes.FromString(activity.original or activity.definition)


def _merge(
    run: Run, activity: Activity, asked: ActivityOptions, mask: FieldMask
) -> ActivityTaskScheduledEventAttributes:
    definition, options = activities.definition_of(activity), ActivityOptions()
    fields.copy_fields(definition, options, *OPTIONS)
    for parent in {path.partition(".")[0] for path in mask.paths if "." in path}:
        getattr(asked, parent).SetInParent()  # Or else the merge would pass over its fields.
    mask.MergeMessage(asked, options, replace_message_field=True, replace_repeated_field=True)
    fields.check_id("task_queue", options.task_queue.name)
    options.task_queue.kind = enums.TASK_QUEUE_KIND_NORMAL
    fields.check_priority(options.priority)
    retries.complete_policy(options.retry_policy)
    for name in OPTIONS:
        definition.ClearField(name)  # type: ignore[arg-type]
    fields.copy_fields(options, definition, "task_queue", "retry_policy", "priority")
    for name, timeout in zip(
        TIMEOUTS, activity_commands.timeouts(options, run.run_timeout), strict=True
    ):
        if timeout:
            put(getattr(definition, name), timeout)
    return definition


def _redefine(
    run: Run, activity: Activity, definition: ActivityTaskScheduledEventAttributes
) -> None:
    activity.original = activity.original or activity.definition
    define(run, activity, definition)


def define(run: Run, activity: Activity, definition: ActivityTaskScheduledEventAttributes) -> None:
    """Give the activity these options."""
    to_close, activity.schedule_to_start, activity.start_to_close, activity.heartbeat_timeout = (
        nanos(getattr(definition, name)) for name in TIMEOUTS
    )
    activity.expires_at = activity.scheduled_at + to_close if to_close else 0
    activity.definition = definition.SerializeToString()
    activity.queue = definition.task_queue.name
    activity.rank = rank_of(run.priority + definition.priority.SerializeToString())
