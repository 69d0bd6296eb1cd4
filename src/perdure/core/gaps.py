"""Whether an open run has every way to go on that its history says it should.

The write path never leaves a gap. One comes from outside: a deleted row, a partial restore, a bad
disk. A run that only waits for a signal has no pending item at all, so only history can tell.
"""

from collections.abc import Iterable
from enum import StrEnum
from typing import NamedTuple

from temporalio.api.history.v1 import History, HistoryEvent

from perdure.api import enums
from perdure.core import runs
from perdure.core.ledger import ACTIVITY_ENDINGS, ANSWERS, attributes_of
from perdure.core.records import (
    Buffered,
    FirstTaskDelay,
    Item,
    Letter,
    Run,
    RunTimeout,
    Update,
    WorkflowTask,
)


class Lost(StrEnum):
    WORKFLOW_TASK = "workflow task"
    ACTIVITY = "activity"
    TIMER = "timer"
    CHILD = "child workflow"
    REQUEST = "request to another workflow"
    CHILD_RESULT = "result of a child workflow"
    UPDATE = "accepted update"
    TIMEOUT = "run timeout"
    PLACE = "place in a queue"
    WORKFLOW_ID = "link from its workflow ID"


class Gap(NamedTuple):
    what: Lost
    event_id: int = 0

    def __str__(self) -> str:
        return f"{self.what} (event {self.event_id})" if self.event_id else str(self.what)


_OPENS = {
    enums.EVENT_TYPE_ACTIVITY_TASK_SCHEDULED: Lost.ACTIVITY,
    enums.EVENT_TYPE_TIMER_STARTED: Lost.TIMER,
    enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED: Lost.CHILD,
    enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_ACCEPTED: Lost.UPDATE,
}
_ASKS = {
    enums.EVENT_TYPE_START_CHILD_WORKFLOW_EXECUTION_INITIATED,
    enums.EVENT_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED,
    enums.EVENT_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED,
}
# The field in which each names the event that it answers.
_ENDS = {
    **dict.fromkeys(ACTIVITY_ENDINGS, "scheduled_event_id"),
    **dict.fromkeys(ANSWERS, "initiated_event_id"),
    enums.EVENT_TYPE_TIMER_FIRED: "started_event_id",
    enums.EVENT_TYPE_TIMER_CANCELED: "started_event_id",
    enums.EVENT_TYPE_WORKFLOW_EXECUTION_UPDATE_COMPLETED: "accepted_event_id",
}
# After any of these, the workflow's code must run again.
_WAKES = {
    *ACTIVITY_ENDINGS,
    *ANSWERS,
    enums.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
    enums.EVENT_TYPE_WORKFLOW_EXECUTION_SIGNALED,
    enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED,
    enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    enums.EVENT_TYPE_TIMER_FIRED,
}


class Awaited:
    """What the events so far leave open. Unlike a `Ledger`, it is small enough to cache."""

    def __init__(self) -> None:
        self.next_event_id = 1
        self._items: dict[int, Lost] = {}
        self._requests: set[int] = set()
        self._task = False

    def take(self, events: Iterable[HistoryEvent]) -> None:
        for event in events:
            kind, self.next_event_id = event.event_type, self.next_event_id + 1
            if kind == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                self._task = False
            elif kind in _WAKES:
                self._task = True
            if kind in _OPENS:
                self._items[event.event_id] = _OPENS[kind]
            elif kind in _ENDS:
                self._close(event)
            if kind in _ASKS:
                self._requests.add(event.event_id)

    def copy(self) -> Awaited:
        twin = Awaited()
        twin.next_event_id, twin._task = self.next_event_id, self._task
        twin._items, twin._requests = dict(self._items), set(self._requests)
        return twin

    def gaps(self, run: Run, items: Iterable[Item]) -> list[Gap]:
        """What is missing from `items`, once all of the run's events have been taken."""
        by_id = {item.id: item for item in items}
        kinds = {type(item) for item in by_id.values()}
        whole = self.copy()
        whole.take(buffered_in(by_id.values()))
        sent = {
            item.event_id
            for item in by_id.values()
            if isinstance(item, Letter) and item.run_id == run.run_id
        }
        held = {item.accepted_id if type(item) is Update else item.id for item in by_id.values()}
        gaps = [Gap(what, id_) for id_, what in whole._items.items() if id_ not in held]
        gaps += [Gap(Lost.REQUEST, id_) for id_ in sorted(whole._requests - sent)]
        if whole._task and not kinds & {WorkflowTask, FirstTaskDelay}:
            gaps.append(Gap(Lost.WORKFLOW_TASK))
        if runs.run_expires_at(run) and RunTimeout not in kinds:
            gaps.append(Gap(Lost.TIMEOUT))
        return gaps

    def _close(self, event: HistoryEvent) -> None:
        opened_id = getattr(attributes_of(event), _ENDS[event.event_type])
        self._requests.discard(opened_id)
        if event.event_type != enums.EVENT_TYPE_CHILD_WORKFLOW_EXECUTION_STARTED:
            self._items.pop(opened_id, None)


def buffered_in(items: Iterable[Item]) -> Iterable[HistoryEvent]:
    return History.FromString(b"".join(i.events for i in items if type(i) is Buffered)).events
