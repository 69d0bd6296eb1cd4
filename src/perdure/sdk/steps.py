"""The steps that workflow code takes, and their agreement with history.

A step is a command. It is *unsent* until its turn ends, then *unconfirmed* until the event that
records it is read, then *open* until an event gives its outcome. Replay differs in one thing only:
the commands are not sent, as the events that confirm them are already there.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from operator import attrgetter
from typing import Any, NamedTuple

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import CommandType, EventType
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.protocol.v1 import Message

from perdure.sdk.errors import HistoryMismatch
from perdure.sdk.payloads import Signature


def _attributes(event_name: str) -> str:
    return f"{event_name.lower()}_event_attributes"


def _event_type(event_name: str) -> int:
    return EventType.Value(f"EVENT_TYPE_{event_name}")


def attributes_of(event: HistoryEvent) -> Any:
    return getattr(event, event.WhichOneof("attributes") or "")


class Kind(NamedTuple):
    """A sort of step: how errors call it, and where its command and its event keep the details."""

    label: str
    command_type: CommandType.ValueType
    event_type: int
    of_command: Callable[[Command], Any]
    of_event: Callable[[HistoryEvent], Any]
    name_field: str


RECORDING_EVENTS: dict[int, Kind] = {}


def _kind(label: str, command_name: str, event_name: str, name_field: str = "") -> Kind:
    kind = RECORDING_EVENTS[_event_type(event_name)] = Kind(
        label,
        CommandType.Value(f"COMMAND_TYPE_{command_name}"),
        _event_type(event_name),
        attrgetter(f"{command_name.lower()}_command_attributes"),
        attrgetter(_attributes(event_name)),
        name_field,
    )
    return kind


ACTIVITY = _kind(
    "activity", "SCHEDULE_ACTIVITY_TASK", "ACTIVITY_TASK_SCHEDULED", "activity_type.name"
)
CANCEL_ACTIVITY = _kind(
    "cancelling an activity", "REQUEST_CANCEL_ACTIVITY_TASK", "ACTIVITY_TASK_CANCEL_REQUESTED"
)
TIMER = _kind("a timer", "START_TIMER", "TIMER_STARTED")
CANCEL_TIMER = _kind("cancelling a timer", "CANCEL_TIMER", "TIMER_CANCELED")
CHILD = _kind(
    "child workflow",
    "START_CHILD_WORKFLOW_EXECUTION",
    "START_CHILD_WORKFLOW_EXECUTION_INITIATED",
    "workflow_type.name",
)
SIGNAL_OTHER = _kind(
    "sending the signal",
    "SIGNAL_EXTERNAL_WORKFLOW_EXECUTION",
    "SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED",
    "signal_name",
)
CANCEL_OTHER = _kind(
    "cancelling another workflow",
    "REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION",
    "REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_INITIATED",
)
ACCEPT_UPDATE = _kind(
    "accepting an update", "PROTOCOL_MESSAGE", "WORKFLOW_EXECUTION_UPDATE_ACCEPTED"
)
FINISH_UPDATE = _kind(
    "finishing an update", "PROTOCOL_MESSAGE", "WORKFLOW_EXECUTION_UPDATE_COMPLETED"
)
COMPLETE = _kind("returning", "COMPLETE_WORKFLOW_EXECUTION", "WORKFLOW_EXECUTION_COMPLETED")
FAIL = _kind("failing", "FAIL_WORKFLOW_EXECUTION", "WORKFLOW_EXECUTION_FAILED")
CANCELLED = _kind("ending as cancelled", "CANCEL_WORKFLOW_EXECUTION", "WORKFLOW_EXECUTION_CANCELED")
CONTINUE = _kind(
    "continuing as new", "CONTINUE_AS_NEW_WORKFLOW_EXECUTION", "WORKFLOW_EXECUTION_CONTINUED_AS_NEW"
)

# For each event that gives a step's outcome: how to find the ID of the event that recorded it.
OUTCOME_EVENTS: dict[int, Callable[[HistoryEvent], int]] = {
    _event_type(name): attrgetter(f"{_attributes(name)}.{field}")
    for field, names in {
        "started_event_id": "TIMER_FIRED",
        "scheduled_event_id": """
            ACTIVITY_TASK_COMPLETED ACTIVITY_TASK_FAILED
            ACTIVITY_TASK_TIMED_OUT ACTIVITY_TASK_CANCELED""",
        "initiated_event_id": """
            CHILD_WORKFLOW_EXECUTION_STARTED START_CHILD_WORKFLOW_EXECUTION_FAILED
            CHILD_WORKFLOW_EXECUTION_COMPLETED CHILD_WORKFLOW_EXECUTION_FAILED
            CHILD_WORKFLOW_EXECUTION_CANCELED CHILD_WORKFLOW_EXECUTION_TIMED_OUT
            CHILD_WORKFLOW_EXECUTION_TERMINATED
            EXTERNAL_WORKFLOW_EXECUTION_SIGNALED SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED
            EXTERNAL_WORKFLOW_EXECUTION_CANCEL_REQUESTED
            REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_FAILED""",
    }.items()
    for name in names.split()
}
_HAVE_OUTCOMES = {kind.event_type for kind in (ACTIVITY, TIMER, CHILD, SIGNAL_OTHER, CANCEL_OTHER)}


class Step:
    # Most steps leave these alone, so they are defaults of the class.
    signature: Signature | None = None
    """Set when replay should compare the step's arguments too."""
    local_name: str | None = None
    """The name of an activity that is bound for the workflow's own queue."""
    message: Message | None = None
    then: Step | None = None
    """Takes over once this step has its outcome: a child first starts, and later ends."""
    event_id = 0
    ended = False
    """History holds the outcome, though the code may not have been given it yet."""
    outcome: HistoryEvent | None = None

    def __init__(self, kind: Kind, template: Command | None = None) -> None:
        self.kind = kind
        self.command = Command()
        if template is None:
            self.command.command_type = kind.command_type
        else:
            self.command.CopyFrom(template)
        self.attributes = kind.of_command(self.command)
        self.waiters: list[asyncio.Future[HistoryEvent] | Callable[[], object]] = []

    def wait(self, loop: asyncio.AbstractEventLoop) -> asyncio.Future[HistoryEvent]:
        """A future for the outcome. Each caller has its own, so cancelling it harms no other."""
        future: asyncio.Future[HistoryEvent] = asyncio.Future(loop=loop)
        if self.outcome is None:
            self.waiters.append(future)
        else:
            future.set_result(self.outcome)
        return future

    def deliver(self, outcome: HistoryEvent) -> None:
        self.outcome = outcome
        for waiter in self.waiters:
            if callable(waiter):
                waiter()
            elif not waiter.done():
                waiter.set_result(outcome)
        self.waiters.clear()


class Steps:
    """The steps of one run."""

    def __init__(self) -> None:
        self._unsent: dict[Step, None] = {}
        self._unconfirmed: deque[Step] = deque()
        self._open: dict[int, Step] = {}
        self._taken = 0
        self._replayed = False
        self.was_cancelled_too_late = False
        """In this turn, the code has cancelled an activity or a child that had ended."""

    def add(self, step: Step) -> None:
        self._unsent[step] = None

    def withdraw(self, step: Step) -> bool:
        """Forget a step that has not been sent, and say whether that was so."""
        if step not in self._unsent:
            return False
        del self._unsent[step]
        step.ended = True
        return True

    def cancel(self, step: Step) -> bool:
        """Stop an activity or a timer, and say whether the engine had to be asked."""
        self.was_cancelled_too_late |= step.ended and step.kind is not TIMER
        if self.withdraw(step) or step.ended:
            return False
        if step.kind is TIMER:
            request = Step(CANCEL_TIMER)
            request.attributes.timer_id = step.attributes.timer_id
            step.ended = True
            del self._open[step.event_id]
        else:
            request = Step(CANCEL_ACTIVITY)
            request.attributes.scheduled_event_id = step.event_id
        self.add(request)
        return True

    def end_turn(self, replayed: bool) -> list[Step]:
        """The steps taken in this turn. Only these are numbered, so IDs follow from history."""
        steps = list(self._unsent)
        self._unsent.clear()
        for step in steps:
            self._taken += 1
            if step.kind is ACTIVITY:
                step.attributes.activity_id = f"step-{self._taken}"
            elif step.kind is TIMER:
                step.attributes.timer_id = f"step-{self._taken}"
        self._unconfirmed.extend(steps)
        self._replayed = replayed
        return steps

    def confirm(self, kind: Kind, event: HistoryEvent) -> None:
        """Pair `event` with the oldest step that has no event yet."""
        step = self._unconfirmed.popleft() if self._unconfirmed else None
        if step is None or step.kind is not kind:
            raise _mismatch(event, _describe(kind, kind.of_event(event)), step)
        if self._replayed:
            _compare(step, event)
        if kind.event_type in _HAVE_OUTCOMES:
            step.event_id = event.event_id
            self._open[step.event_id] = step

    def require_confirmed(self, event: HistoryEvent) -> None:
        """By `event`, history has recorded every step of the turn before."""
        if self._unconfirmed:
            raise _mismatch(event, "no further step", self._unconfirmed[0])

    def end(self, event_id: int) -> Step | None:
        """Note that the step recorded by `event_id` has its outcome."""
        step = self._open.pop(event_id, None)
        if step is not None:
            step.ended = True
            if step.then is not None:
                self._open[event_id] = step.then
        return step


def _compare(step: Step, event: HistoryEvent) -> None:
    kind, recorded = step.kind, step.kind.of_event(event)
    if _name(kind, recorded) != _name(kind, step.attributes):
        raise _mismatch(event, _describe(kind, recorded), step)
    if step.signature and not step.signature.same_arguments(recorded.input, step.attributes.input):
        raise HistoryMismatch(
            f"at event {event.event_id}, history expects {_describe(kind, recorded)} with "
            f"({_preview(recorded.input)}), but the code passed "
            f"({_preview(step.attributes.input)}). Guard the change with perdure.patched(), or "
            "declare it with match_arguments=False if the difference is harmless"
        )


def _mismatch(event: HistoryEvent, expected: str, found: Step | None) -> HistoryMismatch:
    return HistoryMismatch(
        f"at event {event.event_id}, history expects {expected}, but the code's next step is "
        f"{_describe(found.kind, found.attributes) if found else 'to wait'}. "
        "Restore the code, or guard the change with perdure.patched()"
    )


def _name(kind: Kind, attributes: Any) -> str:
    return attrgetter(kind.name_field)(attributes) if kind.name_field else ""


def _describe(kind: Kind, attributes: Any) -> str:
    if kind is FAIL:
        return f"failing with {attributes.failure.message!r}"
    return f"{kind.label} {_name(kind, attributes)!r}" if kind.name_field else kind.label


def _preview(arguments: Payloads) -> str:
    return ", ".join(
        each.data[:200].decode(errors="replace") or "null" for each in arguments.payloads
    )
