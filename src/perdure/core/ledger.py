"""A run's state worked out from its events alone, which is how a reset begins its new run.

History holds only the last attempt of an activity, so one that has not ended starts afresh.
"""

from typing import Any

import msgspec
from temporalio.api.common.v1 import Memo, SearchAttributes
from temporalio.api.history.v1 import (
    ActivityTaskScheduledEventAttributes,
    HistoryEvent,
    WorkflowExecutionOptionsUpdatedEventAttributes,
)
from temporalio.api.update.v1 import Outcome

from perdure.api import enums
from perdure.core import activity_controls, children, externals, fields, properties, versioning
from perdure.core.activity_commands import keep_input
from perdure.core.records import (
    Activity,
    AnyLetter,
    CancelExternal,
    Child,
    Run,
    SignalExternal,
    Timer,
    Update,
)
from perdure.core.time import nanos
from perdure.core.workflow import Workflow

ACTIVITY_ENDINGS = {
    enums.EVENT_TYPE_ACTIVITY_TASK_COMPLETED,
    enums.EVENT_TYPE_ACTIVITY_TASK_FAILED,
    enums.EVENT_TYPE_ACTIVITY_TASK_TIMED_OUT,
    enums.EVENT_TYPE_ACTIVITY_TASK_CANCELED,
}
# What other workflows answered. Each names the event that asked, as `initiated_event_id`.
ANSWERS = {
    *(event_type for event_type, _ in children.ENDINGS.values()),
    enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED,
    enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_FAILED,
    enums.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_SIGNALED,
    enums.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED,
    enums.EVENT_TYPE_EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED,
    enums.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED,
}


def attributes_of(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "")


class Ledger:
    """It reads the workflow and changes nothing in it."""

    def __init__(self, workflow: Workflow, run: Run) -> None:
        self._workflow = workflow
        self.run = run
        self.events: list[HistoryEvent] = []
        # By the ID of the event that made each.
        self.items: dict[int, Activity | Timer | Child] = {}
        self.updates: dict[str, Update] = {}
        self.outcomes: dict[str, Outcome] = {}
        # The events of the workflow task that has not ended.
        self.scheduled_id = self.started_id = 0
        # Requests to other workflows that have no answer, each with the run that first made it.
        self._unanswered: dict[int, tuple[HistoryEvent, str]] = {}
        self._author = ""

    def awaits(self, initiated_id: int) -> bool:
        return initiated_id in self._unanswered or initiated_id in self.items

    def enter(self, event: HistoryEvent) -> None:
        self.events.append(event)
        event_id, attributes = len(self.events), attributes_of(event)
        event.event_id = event_id
        match event.event_type:
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED:
                self._author = attributes.original_execution_run_id
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED:
                self.run.cancel_requested = True
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED:
                self._set_options(attributes)

            case enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED:
                self.scheduled_id, self.started_id = event_id, 0
            case enums.EVENT_TYPE_WORKFLOW_TASK_STARTED:
                self.started_id = event_id
            case enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                self.run.seen_event_id = attributes.started_event_id
                versioning.assign(self.run, versioning.after_task(self.run.versioning, attributes))
                self.scheduled_id = self.started_id = 0
                # It has accepted the admitted updates in the events that follow, or rejected them.
                self.updates = {name: u for name, u in self.updates.items() if u.accepted_id}
            case enums.EVENT_TYPE_WORKFLOW_TASK_FAILED | enums.EVENT_TYPE_WORKFLOW_TASK_TIMED_OUT:
                self.scheduled_id = self.started_id = 0
                self._author = getattr(attributes, "new_run_id", "") or self._author

            case enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED:
                self.items[event_id] = scheduled = self._activity(event_id, attributes)
                scheduled.scheduled_by = "" if self._author == self.run.run_id else self._author
            case enums.EVENT_TYPE_ACTIVITY_TASK_CANCEL_REQUESTED:
                if isinstance(activity := self.items.get(attributes.scheduled_event_id), Activity):
                    activity.cancel_requested_id = event_id
            case event_type if event_type in ACTIVITY_ENDINGS:
                del self.items[attributes.scheduled_event_id]

            case enums.EVENT_TYPE_TIMER_STARTED:
                due_at = event.event_time.ToNanoseconds() + nanos(attributes.start_to_fire_timeout)
                self.items[event_id] = Timer(id=event_id, name=attributes.timer_id, due_at=due_at)
            case enums.EVENT_TYPE_TIMER_FIRED | enums.EVENT_TYPE_TIMER_CANCELED:
                del self.items[attributes.started_event_id]

            case enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED:
                self.items[event_id] = children.child_of(event)
                self._unanswered[event_id] = event, self._author
            case (
                enums.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED
                | enums.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED
            ):
                self._unanswered[event_id] = event, self._author
            case event_type if event_type in ANSWERS:
                self._answer(event)

            case enums.EVENT_TYPE_WORKFLOW_PROPERTIES_MODIFIED:
                memo = Memo.FromString(self.run.details.memo)
                properties.upsert(memo.fields, attributes.upserted_memo.fields)
                self._set_details(memo=memo.SerializeToString())
            case enums.EVENT_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES:
                merged = SearchAttributes.FromString(self.run.details.search_attributes)
                properties.upsert(
                    merged.indexed_fields, attributes.search_attributes.indexed_fields
                )
                self._set_details(search_attributes=merged.SerializeToString())

            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ADMITTED:
                name = attributes.request.meta.update_id
                self.updates[name] = Update(b"", pinned=True, name=name)
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED:
                name = attributes.protocol_instance_id
                self.updates[name] = Update(b"", accepted_id=event_id, name=name)
            case enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED:
                accepted = attributes_of(self.events[attributes.accepted_event_id - 1])
                self.updates.pop(accepted.protocol_instance_id, None)
                self.outcomes[accepted.protocol_instance_id] = attributes.outcome

    def letters(self) -> list[AnyLetter]:
        """What to send, once the run is current, so that every open request gets its answer."""
        workflow, run = self._workflow, self.run
        letters: list[AnyLetter] = [
            children.adoption(run, child)
            for child in self.items.values()
            if isinstance(child, Child) and child.run_id
        ]
        for event, author in self._unanswered.values():
            asked = attributes_of(event)
            letter: AnyLetter
            if event.event_type == enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED:
                first_event = HistoryEvent()
                started = first_event.workflow_execution_started_event_attributes
                started.attempt, started.cron_schedule = 1, asked.cron_schedule
                fields.copy_fields(asked, started, *children.START_FIELDS)
                letter = children.start_letter(workflow, event, first_event)
            else:
                target = asked.workflow_execution
                address = {"target": target.workflow_id, "run_id": run.run_id}
                aim = target.run_id, asked.child_workflow_only
                if hasattr(asked, "signal_name"):
                    signal = externals.draft_signal(workflow, run, asked)
                    letter = SignalExternal(
                        *aim, signal, asked.control, event_id=event.event_id, **address
                    )
                else:
                    letter = CancelExternal(
                        *aim, asked.reason, asked.control, event_id=event.event_id, **address
                    )
            letter.author = author
            letters.append(letter)
        return letters

    def _activity(self, event_id: int, scheduled: ActivityTaskScheduledEventAttributes) -> Activity:
        now = self._workflow.now
        activity = Activity(b"", now, now, 0, id=event_id, name=scheduled.activity_id, queue="")
        keep_input(
            activity, scheduled.input.SerializeToString(), scheduled.header.SerializeToString()
        )
        definition = ActivityTaskScheduledEventAttributes(activity_type=scheduled.activity_type)
        fields.copy_fields(scheduled, definition, *activity_controls.OPTIONS)
        activity_controls.define(self.run, activity, definition)
        return activity

    def _answer(self, event: HistoryEvent) -> None:
        attributes = attributes_of(event)
        self._unanswered.pop(attributes.initiated_event_id, None)
        child = self.items.get(attributes.initiated_event_id)
        if not isinstance(child, Child):
            return
        if event.event_type == enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
            child.run_id = attributes.workflow_execution.run_id
            child.started_id, child.header = event.event_id, b""
            return
        del self.items[child.id]
        if child.started_id:  # A re-applied start has a new number.
            attributes.started_event_id = child.started_id

    def _set_options(self, updated: WorkflowExecutionOptionsUpdatedEventAttributes) -> None:
        run = self.run
        if updated.unset_versioning_override or updated.HasField("versioning_override"):
            override = versioning.read_override(updated.versioning_override)
            versioning.assign(run, msgspec.structs.replace(run.versioning, override=override))
        if updated.HasField("priority"):
            run.priority = updated.priority.SerializeToString()

    def _set_details(self, **changed: bytes) -> None:
        self.run.details = msgspec.structs.replace(self.run.details, **changed)
