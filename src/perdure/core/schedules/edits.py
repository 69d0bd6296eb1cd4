"""What callers do to a schedule. Each edit raises only before its first change."""

from hashlib import blake2b
from itertools import islice
from typing import NamedTuple

from msgspec.structs import replace
from temporalio.api.common.v1 import SearchAttributes
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure
from temporalio.api.schedule import v1 as messages
from temporalio.api.workflow.v1 import NewWorkflowExecutionInfo
from temporalio.api.workflowservice.v1 import (
    CreateScheduleRequest,
    PatchScheduleRequest,
    UpdateScheduleRequest,
)

from perdure.api import enums
from perdure.api.errors import AlreadyExists, FailedPrecondition, InvalidArgument
from perdure.core import attributes, fields, limits, retries, starts
from perdure.core.records import Namespace
from perdure.core.schedules import arrivals, launches, specs
from perdure.core.schedules.records import Action, Backfill, Cause, Schedule
from perdure.core.schedules.timetable import END, timetable_of
from perdure.core.time import DAY, SECOND, Instant
from perdure.core.workflow import Environment, Workflow

DEFAULT_CATCHUP_WINDOW = 365 * DAY
SHORTEST_CATCHUP_WINDOW = 10 * SECOND
REMEMBERED_REQUESTS = 500
# Kept free in a workflow ID, for the time and the action's number.
SUFFIX_BYTES = 40


class Definition(NamedTuple):
    """What a create or an update asks for, checked."""

    spec: bytes
    start: NewWorkflowExecutionInfo
    policies: messages.SchedulePolicies
    state: messages.ScheduleState
    # None leaves these as they are.
    memo: bytes | None
    search_attributes: bytes | None


def define(
    namespace: Namespace,
    request: CreateScheduleRequest | UpdateScheduleRequest,
    custom: attributes.Types,
) -> Definition:
    asked = request.schedule
    fields.check_id("request_id", request.request_id, required=False)
    fields.check_enum(asked.policies, "overlap_policy")
    fields.check_span("catchup_window", asked.policies.catchup_window)
    fields.check_length("notes", asked.state.notes)
    if asked.state.remaining_actions < 0:
        raise InvalidArgument("remaining_actions is negative")
    fields.check_size("the schedule's memo", request.memo)
    if not asked.action.HasField("start_workflow"):
        raise InvalidArgument("the schedule has no workflow to start")
    return Definition(
        specs.canonical(asked.spec).SerializeToString(),
        _checked_start(namespace, request.schedule_id, asked.action.start_workflow, custom),
        asked.policies,
        asked.state,
        request.memo.SerializeToString() if request.HasField("memo") else None,
        _checked_attributes(request.search_attributes, custom).SerializeToString()
        if request.HasField("search_attributes")
        else None,
    )


def create(
    existing: Schedule | None,
    request: CreateScheduleRequest,
    definition: Definition,
    uid: str,
    now: Instant,
) -> Schedule:
    if existing is None:
        schedule = Schedule(request.schedule_id, uid, now, now, request.request_id)
        _adopt(schedule, definition)
        _apply_patch(schedule, request.initial_patch, now)
        return schedule
    if request.request_id and request.request_id == existing.request_id:
        return existing
    # SDKs expect the detail that Temporal gives, where a schedule is a workflow.
    raise AlreadyExists(
        f"schedule {existing.id!r} is already registered", WorkflowExecutionAlreadyStartedFailure()
    )


def update(
    schedule: Schedule, request: UpdateScheduleRequest, definition: Definition, now: Instant
) -> None:
    if _is_repeat(schedule, request.request_id):
        return
    if request.conflict_token not in (b"", schedule.conflict_token):
        raise FailedPrecondition(
            "mismatched conflict token: the schedule has changed since it was described"
        )
    was_ticking = schedule.is_ticking
    if definition.spec != schedule.spec:
        _leave_spec(schedule, definition.spec, now)
    _adopt(schedule, definition)
    _settle_cursor(schedule, was_ticking, now)
    for action in schedule.waiting:
        action.held = False  # The policy may be another now.
    schedule.updated_at = now
    schedule.revision += 1
    _remember(schedule, request.request_id)


def patch(schedule: Schedule, request: PatchScheduleRequest, now: Instant) -> None:
    fields.check_id("request_id", request.request_id, required=False)
    if not _is_repeat(schedule, request.request_id):
        _apply_patch(schedule, request.patch, now)
        _remember(schedule, request.request_id)


def _checked_attributes(asked: SearchAttributes, custom: attributes.Types) -> SearchAttributes:
    given = {k: v for k, v in asked.indexed_fields.items() if not attributes.means_removal(v)}
    checked = SearchAttributes(indexed_fields=given)
    attributes.check(checked, custom)
    return checked


def _checked_start(
    namespace: Namespace,
    schedule_id: str,
    asked: NewWorkflowExecutionInfo,
    custom: attributes.Types,
) -> NewWorkflowExecutionInfo:
    if asked.cron_schedule:
        raise InvalidArgument("a scheduled workflow cannot have a cron_schedule of its own")
    if asked.workflow_id_reuse_policy > enums.WORKFLOW_ID_REUSE_POLICY_ALLOW_DUPLICATE:
        raise InvalidArgument("a scheduled workflow cannot have a workflow_id_reuse_policy")
    start = NewWorkflowExecutionInfo()
    start.CopyFrom(asked)
    start.workflow_id = fields.check_id("workflow_id", asked.workflow_id or schedule_id)
    if len(start.workflow_id.encode()) > (most := limits.ID_BYTES - SUFFIX_BYTES):
        raise InvalidArgument(f"a scheduled workflow's ID is limited to {most} bytes")
    if start.HasField("retry_policy"):
        retries.complete_policy(start.retry_policy)
    if start.HasField("search_attributes"):
        start.search_attributes.CopyFrom(_checked_attributes(asked.search_attributes, custom))
    # A rehearsal, so that whatever a start would refuse is refused now and not at midnight.
    request = launches.request_for(
        Schedule(schedule_id, "", 0, 0), start, Action(0, Cause.TICK, 0, 0)
    )
    environment = Environment(lambda _: "", attribute_types={namespace.id: custom})
    stage = Workflow(environment, namespace, start.workflow_id)
    stage.has_fresh_types = True
    starts.start(stage, request)
    return start


def _adopt(schedule: Schedule, definition: Definition) -> None:
    policies, state = definition.policies, definition.state
    schedule.spec = definition.spec
    schedule.workflow_type = definition.start.workflow_type.name
    schedule.cargo = replace(schedule.cargo, start=definition.start.SerializeToString())
    schedule.overlap = policies.overlap_policy or enums.SCHEDULE_OVERLAP_POLICY_SKIP
    window = fields.check_span("catchup_window", policies.catchup_window)
    schedule.catchup_window = max(window or DEFAULT_CATCHUP_WINDOW, SHORTEST_CATCHUP_WINDOW)
    schedule.pause_on_failure = policies.pause_on_failure
    schedule.keep_workflow_id = policies.keep_original_workflow_id
    schedule.paused, schedule.notes = state.paused, state.notes
    schedule.limited, schedule.remaining = state.limited_actions, state.remaining_actions
    if definition.memo is not None:
        schedule.memo = definition.memo
    if definition.search_attributes is not None:
        schedule.search_attributes = definition.search_attributes


def _leave_spec(schedule: Schedule, new_spec: bytes, now: Instant) -> None:
    """Settle the old spec's times up to now, so that the new one is never applied to the past."""
    arrivals.take_ticks(schedule, now)
    if schedule.is_ticking:
        old, new = schedule.timetable, timetable_of(new_spec)
        fired = max(schedule.cursor, old.fired_through(now, schedule.uid))
        schedule.dropped += old.count(schedule.cursor, fired)
        schedule.cursor = fired
        # A time that jitter has held back still fires, if the new spec has it too.
        if list(old.times(fired, now)) == list(islice(new.times(fired, now), 2)):
            return
    schedule.cursor = max(schedule.cursor, now)


def _settle_cursor(schedule: Schedule, was_ticking: bool, now: Instant) -> None:
    """The times that pass during a pause are not made up for."""
    if was_ticking and not schedule.is_ticking:
        schedule.dropped += schedule.timetable.count(schedule.cursor, now)
    if was_ticking != schedule.is_ticking:
        schedule.cursor = max(schedule.cursor, now)


def _apply_patch(schedule: Schedule, patch: messages.SchedulePatch, now: Instant) -> None:
    fields.refuse_unbuilt(patch, "time_skipping_config")
    if patch.pause and patch.unpause:
        raise InvalidArgument("a patch cannot both pause and unpause")
    notes = fields.check_length("notes", patch.pause or patch.unpause)
    if len(schedule.backfills) + len(patch.backfill_request) > limits.SCHEDULE_BACKFILLS:
        raise FailedPrecondition(
            f"a schedule can have {limits.SCHEDULE_BACKFILLS} unfinished backfills, and this has"
            f" {len(schedule.backfills)}; none of the {len(patch.backfill_request)} was added"
        )
    periods = [_checked_period(each) for each in patch.backfill_request]
    if patch.HasField("trigger_immediately"):
        _trigger(schedule, patch.trigger_immediately, now)
    schedule.backfills += [Backfill(schedule.next_number(), *period) for period in periods]
    if notes:
        was_ticking = schedule.is_ticking
        schedule.paused, schedule.notes = bool(patch.pause), notes
        _settle_cursor(schedule, was_ticking, now)
        schedule.revision += 1


def _trigger(schedule: Schedule, asked: messages.TriggerImmediatelyRequest, now: Instant) -> None:
    fields.check_enum(asked, "overlap_policy")
    at = fields.check_instant("scheduled_time", asked.scheduled_time) or now
    if not 0 < at <= END:
        raise InvalidArgument(f"scheduled_time must be from 1970 to {specs.LAST_YEAR}")
    if schedule.count_waiting(Cause.TRIGGER) >= limits.SCHEDULE_BUFFER:
        raise FailedPrecondition(
            f"{limits.SCHEDULE_BUFFER} triggers are already waiting; this one was not added"
        )
    number = schedule.next_number()
    schedule.waiting.append(Action(number, Cause.TRIGGER, at, at, asked.overlap_policy))


def _checked_period(asked: messages.BackfillRequest) -> tuple[Instant, Instant, int]:
    fields.check_enum(asked, "overlap_policy")
    start, end = specs.check_period("a backfill", asked)
    return min(max(start, 0), END) - 1, min(max(end, 0), END), asked.overlap_policy


def _is_repeat(schedule: Schedule, request_id: str) -> bool:
    return bool(request_id) and _digest(request_id) in schedule.requests


def _remember(schedule: Schedule, request_id: str) -> None:
    if request_id:
        schedule.requests = [*schedule.requests, _digest(request_id)][-REMEMBERED_REQUESTS:]


def _digest(request_id: str) -> bytes:
    return blake2b(request_id.encode(), digest_size=8).digest()
