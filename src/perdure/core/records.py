"""What is stored about a workflow, besides its history.

Field names and tags are the stored format (MessagePack): a field may be added with a default,
and any other change needs a migration. Fields of type `bytes` hold the protocol's own messages.
"""

from enum import IntEnum
from typing import NamedTuple

from msgspec import Struct

from perdure.api import enums
from perdure.core.fields import DEFAULT_PRIORITY
from perdure.core.time import Instant, Nanos


class Record(Struct, omit_defaults=True, gc=False):
    pass


class Value(Struct, omit_defaults=True, gc=False, frozen=True):
    pass


class Namespace(Value, frozen=True):
    id: int
    name: str
    uuid: str
    description: str = ""
    owner_email: str = ""
    data: dict[str, str] = {}
    retention: Nanos = 0
    deleted_at: Instant = 0


class Execution(Value, frozen=True):
    workflow_id: str
    run_id: str


class Parent(Execution, frozen=True):
    initiated_id: int


class Origin(Value, frozen=True):
    """The action of a schedule that began a chain of runs."""

    schedule_id: str
    request_id: str
    started_at: Instant


class Details(Value, frozen=True):
    """The parts of a run that can be large and seldom change. They have a row of their own."""

    memo: bytes = b""
    search_attributes: bytes = b""
    user_metadata: bytes = b""
    # How the run began, kept only if a retry or cron may have to begin it again.
    start: bytes = b""
    # See `contracts.py`.
    contract: bytes = b""


NO_DETAILS = Details()


class Override(Value, frozen=True):
    behavior: int
    version: str = ""
    # It ends when a workflow task completes on that version.
    once: bool = False


class Versioning(Value, frozen=True):
    """See `versioning.py`."""

    # As the last workflow task's worker reported them, or as they were inherited.
    behavior: int = 0
    version: str = ""
    override: Override | None = None
    used: tuple[str, ...] = ()
    # The newer version of which this run was told, and one that an earlier run chose not to take.
    told: str | None = None
    declined: str | None = None
    # How continue-as-new asked the first workflow task to be routed.
    initial: int = 0


NO_VERSIONING = Versioning()


class Rank(Value, frozen=True):
    """See `ranks.py`."""

    lane: str = str(DEFAULT_PRIORITY)
    weight: float = 1.0


PLAIN = Rank()


class Mishap(Value, frozen=True):
    """See `mishaps.py`."""

    attempt: int
    at: Instant
    worker: str
    kind: str
    message: str


class Run(Record):
    run_id: str
    first_run_id: str
    type: str
    queue: str
    started_at: Instant
    executes_at: Instant
    task_timeout: Nanos
    run_timeout: Nanos = 0
    execution_timeout: Nanos = 0
    execution_expires_at: Instant = 0
    request_id: str = ""
    attempt: int = 1
    parent: Parent | None = None
    root: Execution | None = None
    origin: Origin | None = None
    priority: bytes = b""
    details: Details = NO_DETAILS

    status: int = enums.WORKFLOW_EXECUTION_STATUS_RUNNING
    closed_at: Instant = 0
    changed_at: Instant = 0
    transitions: int = 0
    next_event_id: int = 1
    history_bytes: int = 0
    # The started event of the last workflow task that completed: all that workers have seen.
    seen_event_id: int = 0
    sticky_queue: str = ""
    sticky_timeout: Nanos = 0
    cancel_requested: bool = False
    # The workflow tried to close over events that it had not seen.
    closing: bool = False
    # Workflow tasks that failed or timed out since one last completed.
    task_failures: int = 0
    task_mishaps: tuple[Mishap, ...] = ()
    has_contract: bool = False
    owes_contract: bool = False
    # The run that a reset made from this one, and when the run that this one copies began.
    reset_run_id: str = ""
    first_started_at: Instant = 0
    versioning: Versioning = NO_VERSIONING
    # The worker version that its tasks wait for, as follows from `versioning`.
    pin: str = ""


class Receipt(Value, frozen=True):
    """The effect of a request that must not be applied twice."""

    run_id: str
    first_run_id: str = ""
    started: bool = False
    refused: bool = False
    # It was refused because the run's history is full.
    full: bool = False
    outcome: bytes = b""


class QueueKind(IntEnum):
    WORKFLOW = 1
    ACTIVITY = 2
    STICKY = 3
    NEXUS = 4


class Queue(NamedTuple):
    namespace_id: int
    kind: QueueKind
    name: str


class Pending(Record, kw_only=True, tag_field="is"):
    """Something that a workflow waits for. Each is one row, so a step writes only its own."""

    id: int = 0
    due_at: Instant = 0
    # Unique among the workflow's items of one type: an activity's ID, a timer's, an update's.
    name: str = ""


class Task(Pending, kw_only=True):
    """Work for a poller."""

    queue: str
    sticky: bool = False
    rank: Rank = PLAIN
    # When it joined its queue. Zero while it is leased or held back.
    ready_at: Instant = 0
    # Names the present attempt, since event IDs repeat across transient attempts.
    lease: int = 0


class WorkflowTask(Task, tag="task"):
    scheduled_id: int
    scheduled_at: Instant
    attempt: int = 1
    started_id: int = 0
    started_at: Instant = 0
    # A retry, or a task that only carries updates, enters history only if it comes to something.
    transient: bool = False
    # The scheduled and started events of such a task, as its worker saw them.
    unwritten: bytes = b""


class Activity(Task, tag="activity"):
    # The scheduled event's attributes, less its ID, input and header.
    definition: bytes
    scheduled_at: Instant
    attempt_scheduled_at: Instant
    start_to_close: Nanos
    schedule_to_start: Nanos = 0
    heartbeat_timeout: Nanos = 0
    expires_at: Instant = 0
    # Large input is left out, and read from history.
    input: bytes = b""
    header: bytes = b""
    input_in_history: bool = False
    attempt: int = 1
    started_at: Instant = 0
    worker: str = ""
    heartbeat_at: Instant = 0
    heartbeat: bytes = b""
    failed_at: Instant = 0
    failure: bytes = b""
    mishaps: tuple[Mishap, ...] = ()
    cancel_requested_id: int = 0
    # Who paused it and why. While this is set, no attempt begins.
    pause: bytes = b""
    # An operator reset it during the running attempt, and perhaps asked to forget its progress.
    was_reset: bool = False
    drops_heartbeat: bool = False
    # The definition as the workflow gave it, once an operator has changed it.
    original: bytes = b""
    # A circuit breaker has put this attempt off, until `attempt_scheduled_at`.
    is_held: bool = False
    worker_version: str = ""
    # The run that scheduled it, if that has been reset since.
    scheduled_by: str = ""


class Query(Task, tag="query"):
    run_id: str
    body: bytes
    expires_at: Instant
    normal_queue: str = ""
    pin: str = ""
    # The caller named no run, so until it is answered the query follows continue-as-new.
    follows: bool = False


class Answer(Pending, tag="answer"):
    result: bytes


class Update(Pending, tag="update"):
    request: bytes
    # The caller named the run, so the update may not follow it through continue-as-new.
    pinned: bool = False
    # The lease of the workflow task that last carried it.
    sent_with: int = 0
    accepted_id: int = 0
    rejection: bytes | None = None


class Timer(Pending, tag="timer"):
    pass


class FirstTaskDelay(Pending, tag="delay"):
    """A start delay, a retry's backoff or the wait for a cron tick."""


class RunTimeout(Pending, tag="timeout"):
    pass


class Child(Pending, tag="child"):
    workflow_id: str
    type: str
    close_policy: int
    header: bytes = b""
    run_id: str = ""
    started_id: int = 0


class Buffered(Pending, tag="buffered"):
    """Events that arrived during a workflow task. They get their numbers when it ends."""

    events: bytes


class Letter(Pending, kw_only=True):
    """A message to another workflow, kept until that workflow has applied it."""

    target: str
    # The run that wrote the letter, and its event that asked for it.
    run_id: str
    event_id: int
    # If a reset copied that event, the run that first had it, which may have sent the letter too.
    author: str = ""


class StartChild(Letter, tag="start-child"):
    started_event: bytes
    reuse_policy: int


class SignalExternal(Letter, tag="signal"):
    target_run_id: str
    child_only: bool
    signal: bytes
    control: str = ""


class CancelExternal(Letter, tag="cancel"):
    target_run_id: str
    child_only: bool
    reason: str
    control: str = ""


class ChildClosed(Letter, tag="child-closed"):
    parent: Parent
    first_run_id: str
    close_event: bytes


class ParentClosed(Letter, tag="parent-closed"):
    policy: int


class AdoptChild(Letter, tag="adopt-child"):
    """A reset has put a new run in the place of the child's parent."""

    first_run_id: str


# The target of letters that go to a schedule. No workflow has this ID.
TO_SCHEDULE = ""


class ScheduledRunClosed(Letter, tag="scheduled-run-closed"):
    origin: Origin
    first_run_id: str
    status: int
    close_event: bytes


type AnyTask = WorkflowTask | Activity | Query
type AnyLetter = (
    StartChild
    | SignalExternal
    | CancelExternal
    | ChildClosed
    | ParentClosed
    | AdoptChild
    | ScheduledRunClosed
)
type Item = (
    AnyTask | AnyLetter | Answer | Update | Timer | FirstTaskDelay | RunTimeout | Child | Buffered
)


def queue_of(namespace_id: int, task: Task) -> Queue:
    if type(task) is Activity:
        return Queue(namespace_id, QueueKind.ACTIVITY, task.queue)
    return Queue(namespace_id, QueueKind.STICKY if task.sticky else QueueKind.WORKFLOW, task.queue)
