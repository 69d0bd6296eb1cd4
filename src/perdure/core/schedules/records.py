"""What is stored about a schedule. The terms of `core.records` apply."""

from enum import IntEnum

from msgspec import field

from perdure.api import enums
from perdure.core.records import Record, Value
from perdure.core.schedules.timetable import Timetable, timetable_of
from perdure.core.time import Instant, Nanos


class Cause(IntEnum):
    TICK = 0
    TRIGGER = 1
    BACKFILL = 2


class Action(Record):
    """One run that the schedule is to start, or has started."""

    number: int
    cause: Cause
    nominal_at: Instant
    fires_at: Instant
    # An overlap policy. While the action waits, zero stands for whatever the schedule's is.
    policy: int = 0
    # The policy has been applied, and says to wait for the run that is open.
    held: bool = False

    workflow_id: str = ""
    run_id: str = ""
    started_at: Instant = 0
    status: int = enums.WORKFLOW_EXECUTION_STATUS_RUNNING
    # The policy by which a later action wants this run ended, and the one last carried out.
    stop: int = 0
    stopped: int = 0

    @property
    def overlaps(self) -> bool:
        """Such a run neither waits for others nor holds them up, and shares no results."""
        return self.policy == enums.SCHEDULE_OVERLAP_POLICY_ALLOW_ALL


class Backfill(Record):
    """The part of a period whose times have not become actions yet."""

    number: int
    after: Instant
    until: Instant
    policy: int = 0


class Cargo(Value, frozen=True):
    """The parts that can be large. Lists do without them."""

    # A NewWorkflowExecutionInfo.
    start: bytes = b""
    last_result: bytes | None = None
    last_failure: bytes | None = None


NO_CARGO = Cargo()


class Schedule(Record):
    id: str
    # Tells it from earlier schedules of the same ID.
    uid: str
    created_at: Instant
    # Every nominal time up to here has been dealt with. It never moves back.
    cursor: Instant
    request_id: str = ""
    updated_at: Instant = 0
    # Counts the changes to what an update would overwrite.
    revision: int = 1
    # Digests of the latest request IDs.
    requests: list[bytes] = field(default_factory=list)

    spec: bytes = b""
    workflow_type: str = ""
    overlap: int = 0
    catchup_window: Nanos = 0
    pause_on_failure: bool = False
    keep_workflow_id: bool = False
    paused: bool = False
    notes: str = ""
    limited: bool = False
    remaining: int = 0
    memo: bytes = b""
    search_attributes: bytes = b""
    cargo: Cargo = NO_CARGO

    last_number: int = 0
    backfills: list[Backfill] = field(default_factory=list)
    waiting: list[Action] = field(default_factory=list)
    starting: list[Action] = field(default_factory=list)
    running: list[Action] = field(default_factory=list)
    recent: list[Action] = field(default_factory=list)

    started: int = 0
    missed: int = 0
    skipped: int = 0
    dropped: int = 0

    @property
    def timetable(self) -> Timetable:
        return timetable_of(self.spec)

    @property
    def is_ticking(self) -> bool:
        return not self.paused and (self.remaining > 0 or not self.limited)

    @property
    def blocker(self) -> Action | None:
        """The one run that others must not overlap, if it is open or about to be."""
        return next((a for a in (*self.starting, *self.running) if not a.overlaps), None)

    @property
    def conflict_token(self) -> bytes:
        return f"{self.uid}/{self.revision}".encode()

    def request_id_of(self, action: Action) -> str:
        return f"{self.uid}/{action.number}"

    def count_waiting(self, cause: Cause) -> int:
        return sum(action.cause is cause for action in self.waiting)

    def next_number(self) -> int:
        self.last_number += 1
        return self.last_number
