"""What the commands of one workflow task share.

A task's commands apply together or not at all. So each has a *planner*, which checks the command
without changing anything, and returns the function that will apply it.
"""

from collections.abc import Callable

from msgspec import Struct
from temporalio.api.command.v1 import Command
from temporalio.api.enums.v1 import EventType, WorkflowTaskFailedCause
from temporalio.api.history.v1 import History, HistoryEvent
from temporalio.api.protocol.v1 import Message as ProtocolMessage
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from perdure.api.errors import InvalidArgument
from perdure.core.records import Activity, Buffered, Details, Timer
from perdure.core.workflow import Workflow

type Apply = Callable[[], None]


class BadCommand(InvalidArgument):
    """A refusal that history should record under a cause of its own."""

    def __init__(self, cause: WorkflowTaskFailedCause.ValueType, message: str) -> None:
        super().__init__(message)
        self.cause = cause


class Completion(Struct, gc=False):
    workflow: Workflow
    request: RespondWorkflowTaskCompletedRequest
    # The run's details, as the commands planned so far will leave them.
    details: Details
    # The ID of the task's completed event, and of the event of the command being planned.
    event_id: int
    command_event_id: int = 0
    # What the commands planned so far will create (True) or end (False), by type and key.
    planned: dict[tuple[type, str | int], bool] = {}
    closes: bool = False
    # The update messages that no command has named yet.
    messages: dict[str, ProtocolMessage] = {}
    # Filled while commands apply.
    buffered: list[HistoryEvent] = []
    eager: list[Activity] = []
    # The timers that were cancelled before the workflow saw them fire.
    unfired: set[str] = set()
    _ended: dict[tuple[type, str | int], int] | None = None

    def will_exist(self, kind: type, name: str) -> bool:
        """Whether the item is there once the commands before this one have applied."""
        planned = self.planned.get((kind, name))
        return name in self.workflow.all(kind) if planned is None else planned

    def ended_unseen(self, kind: type, key: str | int) -> int:
        """The event that began a timer or activity which ended during this task, or else zero."""
        if self._ended is None:
            self._ended = {}
            held = self.workflow.all(Buffered).values()
            for event in History.FromString(b"".join(item.events for item in held)).events:
                fired = event.timer_fired_event_attributes
                self._ended[Timer, fired.timer_id] = fired.started_event_id
                scheduled_id = (
                    event.activity_task_started_event_attributes.scheduled_event_id
                    or event.activity_task_timed_out_event_attributes.scheduled_event_id
                )
                self._ended[Activity, scheduled_id] = scheduled_id
        return self._ended.get((kind, key), 0)

    def record(self, event_type: EventType.ValueType, command: Command) -> HistoryEvent:
        event = self.workflow.append(event_type)
        if command.HasField("user_metadata"):
            event.user_metadata.CopyFrom(command.user_metadata)
        if command.event_group_markers:
            event.event_group_markers.extend(command.event_group_markers)
        return event


def check_namespace(workflow: Workflow, namespace: str) -> None:
    if namespace and namespace != workflow.namespace.name:
        raise InvalidArgument("a workflow cannot start, signal or cancel one in another namespace")
