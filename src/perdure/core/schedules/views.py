"""A schedule as callers see it: described, listed, and tested against a filter."""

from collections.abc import Iterable, Iterator
from itertools import islice

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.common.v1 import SearchAttributes
from temporalio.api.schedule.v1 import ScheduleActionResult, ScheduleListEntry
from temporalio.api.workflowservice.v1 import (
    DescribeScheduleResponse,
    ListScheduleMatchingTimesRequest,
    ListScheduleMatchingTimesResponse,
)

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core import attributes, limits
from perdure.core.attributes import Type
from perdure.core.schedules import specs
from perdure.core.schedules.records import Action, Schedule
from perdure.core.schedules.timetable import END
from perdure.core.time import SECOND, Instant, put

DESCRIBED_TIMES = 10
LISTED_TIMES = 5
# What a filter may name, besides custom attributes.
TYPES: attributes.Types = {
    **attributes.PREDEFINED,
    "ScheduleId": Type.Keyword,
    "WorkflowType": Type.Keyword,
    "StartTime": Type.Datetime,
}


def describe(schedule: Schedule, now: Instant) -> DescribeScheduleResponse:
    reply = DescribeScheduleResponse(conflict_token=schedule.conflict_token)
    reply.schedule.spec.MergeFromString(schedule.spec)
    reply.schedule.action.start_workflow.MergeFromString(schedule.cargo.start)
    _add_labels(schedule, reply)

    policies, state = reply.schedule.policies, reply.schedule.state
    policies.overlap_policy = enums.ScheduleOverlapPolicy.ValueType(schedule.overlap)
    put(policies.catchup_window, schedule.catchup_window)
    policies.pause_on_failure = schedule.pause_on_failure
    policies.keep_original_workflow_id = schedule.keep_workflow_id
    state.paused, state.notes = schedule.paused, schedule.notes
    state.limited_actions, state.remaining_actions = schedule.limited, schedule.remaining

    info = reply.info
    info.action_count = schedule.started
    info.missed_catchup_window = schedule.missed
    info.overlap_skipped = schedule.skipped
    info.buffer_dropped = schedule.dropped
    info.buffer_size = len(schedule.waiting) + len(schedule.starting)
    for action in schedule.running:
        info.running_workflows.add(workflow_id=action.workflow_id, run_id=action.run_id)
    info.recent_actions.extend(map(_result, schedule.recent))
    info.future_action_times.extend(_future(schedule, now, DESCRIBED_TIMES))
    put(info.create_time, schedule.created_at)
    if schedule.updated_at:
        put(info.update_time, schedule.updated_at)
    return reply


def list_entry(schedule: Schedule, now: Instant) -> ScheduleListEntry:
    entry = ScheduleListEntry(schedule_id=schedule.id)
    _add_labels(schedule, entry)
    info = entry.info
    info.spec.MergeFromString(schedule.spec)
    info.workflow_type.name = schedule.workflow_type
    info.paused, info.notes = schedule.paused, schedule.notes
    info.recent_actions.extend(map(_result, schedule.recent[-LISTED_TIMES:]))
    info.future_action_times.extend(_future(schedule, now, LISTED_TIMES))
    return entry


def matching_times(
    schedule: Schedule, request: ListScheduleMatchingTimesRequest
) -> ListScheduleMatchingTimesResponse:
    start, end = specs.check_period("the request", request)
    most = limits.SCHEDULE_MATCHING_TIMES
    times = list(islice(_firings(schedule, start, end), most + 1))
    if len(times) > most:
        raise InvalidArgument(f"more than {most} times match; ask for a shorter period")
    return ListScheduleMatchingTimesResponse(start_time=_timestamps(times))


def values_of(schedule: Schedule, types: attributes.Types) -> dict[str, attributes.Value]:
    stored = SearchAttributes.FromString(schedule.search_attributes)
    for name, payload in list(stored.indexed_fields.items()):
        if attributes.type_of(payload) is not types.get(name):  # Registered anew since it was set.
            del stored.indexed_fields[name]
    return {
        **attributes.values_of(stored),
        "ScheduleId": schedule.id,
        "WorkflowType": schedule.workflow_type,
        "StartTime": schedule.created_at,
        "TemporalSchedulePaused": schedule.paused,
    }


def _add_labels(schedule: Schedule, view: DescribeScheduleResponse | ScheduleListEntry) -> None:
    if schedule.memo:
        view.memo.MergeFromString(schedule.memo)
    if schedule.search_attributes:
        view.search_attributes.MergeFromString(schedule.search_attributes)


def _result(action: Action) -> ScheduleActionResult:
    result = ScheduleActionResult()
    put(result.schedule_time, action.fires_at)
    put(result.actual_time, action.started_at)
    result.start_workflow_result.workflow_id = action.workflow_id
    result.start_workflow_result.run_id = action.run_id
    result.start_workflow_status = enums.WorkflowExecutionStatus.ValueType(action.status)
    return result


def _future(schedule: Schedule, now: Instant, most: int) -> list[Timestamp]:
    most = min(most, schedule.remaining) if schedule.limited else most
    return _timestamps(islice(_firings(schedule, now, END, schedule.cursor), most))


def _firings(
    schedule: Schedule, after: Instant, until: Instant, cursor: Instant = -1
) -> Iterator[Instant]:
    """The times in the period, jitter included, whose nominal time is after the cursor."""
    timetable = schedule.timetable
    for nominal in timetable.times(
        max(cursor, timetable.fired_through(after, schedule.uid)), until
    ):
        if (fires_at := timetable.fires_at(nominal, schedule.uid)) <= until:
            yield fires_at


def _timestamps(instants: Iterable[Instant]) -> list[Timestamp]:
    return [Timestamp(seconds=each // SECOND, nanos=each % SECOND) for each in instants]
