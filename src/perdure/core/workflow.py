"""One workflow ID: its current run, what that run waits for, and what has changed.

A *rule* is a function that takes a `Workflow`, changes it and returns a reply. The engine runs
one rule at a time, stores the `Changes`, and only then sends the reply. A rule keeps to three
terms:

- It raises a `ServiceError` only before its first change. To refuse a call and still change
  something, it returns the error.
- It reads receipts and older runs before its first change, as either may raise `NotLoaded`.
- It may be run again from the start, on newer state, if another process wrote first.

A rule that returns `WAIT` has changed nothing, and is run again whenever the workflow changes.
"""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from enum import Enum
from operator import attrgetter
from typing import Any, Final

from msgspec import Struct
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.enums.v1 import EventType
from temporalio.api.history.v1 import History, HistoryEvent

from perdure.api.errors import NotFound
from perdure.core import limits
from perdure.core.gates import Entry
from perdure.core.marks import Mark, Marked
from perdure.core.records import (
    Activity,
    AnyTask,
    Buffered,
    Item,
    Namespace,
    Pending,
    Receipt,
    Run,
    WorkflowTask,
)
from perdure.core.routing import Routing
from perdure.core.time import SECOND, Instant
lazy from perdure.core.attributes import Types

# An activity, timer or child has the ID of the event that made it. Other items count from here.
FIRST_FREE_ID = 1 << 32
# Bounds what must be read to reach one event.
CHUNK_EVENTS = 64
TAIL_BYTES = 8 * limits.MIB
_NONE: dict[Any, Any] = {}
_READY_AT = attrgetter("ready_at")
REMEMBERED_RECEIPTS = 256
REMEMBERED_RUNS = 8


class Wait(Enum):
    WAIT = "wait"


WAIT: Final = Wait.WAIT


class NotLoaded(Exception):
    """A rule needs rows that are not loaded with every workflow."""

    def __init__(
        self, *, receipts: Iterable[str] = (), run_id: str = "", attribute_types: bool = False
    ) -> None:
        self.attribute_types = attribute_types
        self.receipts = list(receipts)
        self.run_id = run_id


@dataclass(frozen=True, slots=True)
class Environment:
    """What rules need from outside, other than the time."""

    new_run_id: Callable[[Instant], str]
    suggest_continue_as_new_events: int = limits.SUGGEST_CONTINUE_AS_NEW_EVENTS
    routing: Callable[[], Routing] = Routing
    # By namespace: the custom search attributes, as far as they have been read lately.
    attribute_types: dict[int, Types] = field(default_factory=dict)


class Chunk(Struct, frozen=True, gc=False):
    """Consecutive events, as a serialised `History`. Joining the bytes joins the events."""

    run_id: str
    first_id: int
    last_id: int
    data: bytes


class Changes(Struct, gc=False):
    """Everything that rules have done since the last write. It commits whole or not at all."""

    runs: dict[str, Run] = {}
    begun: set[str] = set()
    details: set[str] = set()
    deleted: dict[str, Run] = {}
    chunks: list[Chunk] = []
    items: set[int] = set()
    receipts: dict[str, Receipt] = {}
    ready: list[AnyTask] = []
    # The workflows to which letters should go once this is committed.
    mail: set[str] = set()
    marks: list[Marked] = []
    # What the commit must check with the gates, and enter in their meters.
    entries: list[Entry] = []


class Workflow:
    def __init__(
        self,
        environment: Environment,
        namespace: Namespace,
        workflow_id: str,
        run: Run | None = None,
        items: Iterable[Item] = (),
    ) -> None:
        self.environment = environment
        self.namespace = namespace
        self.id = workflow_id
        self.current = run
        self.now: Instant = 0
        self.items: dict[int, Item] = {}
        self.task: WorkflowTask | None = None
        self.buffered_bytes = 0
        self.changes = Changes()
        self.step_changed = False
        # Tasks that became ready, until the engine has offered them to pollers.
        self.ready: list[AnyTask] = []
        # The newest events, from which a sticky worker is served without reading the database.
        self.tail: list[Chunk] = []
        self._tail_bytes = 0
        self.tail_wanted_until: Instant = 0
        self.receipts: dict[str, Receipt | None] = {}
        self._receipt_bytes = 0
        self.older_runs: dict[str, Run | None] = {}
        # Whether the attributes' types were read for this very step, and so may refuse it.
        self.has_fresh_types = self._types_recalled = False
        self._knows_every_receipt = run is None
        self._by_type: defaultdict[type, dict[Any, Any]] = defaultdict(dict)
        self._free_id = FIRST_FREE_ID
        self._appended: History | None = None
        self._arrived: History | None = None
        self._unsealed = 0
        for item in items:
            self._index(item)
            self._free_id = max(self._free_id, item.id + 1)

    # Steps

    def begin_step(self, namespace: Namespace, now: Instant) -> None:
        self.namespace = namespace
        self.step_changed = False
        self.has_fresh_types, self._types_recalled = self._types_recalled, False
        run = self.current
        self.now = now if run is None or now > run.changed_at else run.changed_at

    def end_step(self) -> None:
        if self._appended is not None:
            self.seal()
        if self._arrived is not None:
            self.add(Buffered(self._arrived.SerializeToString()))
            self._arrived = None

    def recall_attribute_types(self, types: Types) -> None:
        self.environment.attribute_types[self.namespace.id] = types
        self._types_recalled = True

    def take_changes(self) -> Changes:
        changes, self.changes = self.changes, Changes()
        changes.ready = list(filter(_READY_AT, changes.ready))  # Most are leased by now.
        # Whatever is forgotten here was committed by an earlier write, so it can be read again.
        if len(self.receipts) > REMEMBERED_RECEIPTS or self._receipt_bytes > limits.MIB:
            self.receipts, self._receipt_bytes = dict(changes.receipts), 0
            self._knows_every_receipt = False
        if len(self.older_runs) > REMEMBERED_RUNS:
            written = changes.runs.keys() | changes.deleted.keys()
            self.older_runs = {k: run for k, run in self.older_runs.items() if k in written}
        return changes

    @property
    def held_bytes(self) -> int:
        """Roughly how much payload this holds, besides its items."""
        details = self.run.details
        return self._tail_bytes + self._receipt_bytes + len(details.memo) + len(details.start)

    # Runs

    @property
    def run(self) -> Run:
        if self.current is None:
            raise NotFound(f"workflow not found for ID: {self.id}")
        return self.current

    @property
    def is_open(self) -> bool:
        return self.current is not None and not self.current.closed_at

    def has_run(self, run_id: str) -> bool:
        # Older runs outlive a current one that is deleted.
        if self.current is not None and self.current.run_id == run_id:
            return True
        if run_id not in self.older_runs:
            raise NotLoaded(run_id=run_id)
        return self.older_runs[run_id] is not None

    def find_run(self, run_id: str) -> Run:
        """The named run, or the current one if the name is empty."""
        if run_id and not self.has_run(run_id):
            raise NotFound(f"workflow execution not found for ID {self.id} and run ID {run_id}")
        return self.older_runs.get(run_id) or self.run

    def open_run(self, run_id: str, first_run_id: str = "") -> Run:
        """Like `find_run`, for a request that only a running workflow can take."""
        run = self.find_run(run_id)
        if first_run_id and first_run_id != run.first_run_id:
            raise NotFound("workflow execution not found")
        if run.closed_at:
            raise NotFound("workflow execution already completed")
        return run

    def replace_run(self, run: Run) -> None:
        self.seal()
        if self.current:
            self.older_runs[self.current.run_id] = self.current
        self.current, self.tail_wanted_until = run, 0
        self.changes.begun.add(run.run_id)
        self.changes.marks.append((Mark.RUN_STARTED, run.queue, 0))
        self.forget_tail()
        self.touch_run()

    def forget_run(self, run: Run) -> None:
        """Delete a closed run, with its history and its receipts."""
        self.seal()
        run_id, changes = run.run_id, self.changes
        if run is self.current:
            self.current = None
        self.older_runs[run_id] = None
        for key, receipt in self.receipts.items():
            if receipt and receipt.run_id == run_id:
                self.receipts[key] = None
        changes.details.discard(run_id)
        changes.deleted[run_id] = run
        self.step_changed = True

    def touch_run(self) -> None:
        run = self.run
        run.changed_at = self.now
        self.changes.runs[run.run_id] = run
        self.step_changed = True

    def identify(self, execution: WorkflowExecution, run: Run) -> None:
        execution.workflow_id = self.id
        execution.run_id = run.run_id

    # Receipts

    def receipt(self, key: str) -> Receipt | None:
        self.need_receipts((key,))
        return self.receipts.get(key)

    def need_receipts(self, keys: Iterable[str]) -> None:
        if not self._knows_every_receipt and (
            unknown := [key for key in keys if key not in self.receipts]
        ):
            raise NotLoaded(receipts=unknown)

    def recall_receipt(self, key: str, receipt: Receipt | None) -> None:
        self.receipts[key] = receipt
        self._receipt_bytes += len(receipt.outcome) if receipt else 0

    def give_receipt(self, key: str, receipt: Receipt) -> None:
        self.recall_receipt(key, receipt)
        self.changes.receipts[key] = receipt
        self.step_changed = True

    # Pending items

    def all[ItemT: Pending](self, kind: type[ItemT]) -> dict[str | int, ItemT]:
        """The items of one type, oldest first, by name or else by ID. Do not change the result."""
        return self._by_type.get(kind, _NONE)

    def add(self, item: Item) -> None:
        if not item.id and type(item) is not WorkflowTask:
            item.id = self._free_id
            self._free_id += 1
        self._index(item)
        self.touch(item)

    def touch(self, item: Item) -> None:
        self.changes.items.add(item.id)
        self.step_changed = True

    def remove(self, item: Item) -> None:
        del self.items[item.id]
        if item is self.task:
            self.task = None
        else:
            del self._by_type[type(item)][item.name or item.id]
        self.touch(item)

    def make_ready(self, task: AnyTask) -> None:
        if not task.ready_at:  # Or else it is only moving.
            if type(task) is WorkflowTask:
                self.changes.marks.append((Mark.WORKFLOW_TASK_ADDED, self.run.queue, 0))
            elif type(task) is Activity and not task.is_held:
                self.changes.marks.append((Mark.ACTIVITY_TASK_ADDED, task.queue, 0))
        task.ready_at = self.now
        self.ready.append(task)
        self.touch(task)

    def _index(self, item: Item) -> None:
        self.items[item.id] = item
        if type(item) is WorkflowTask:
            self.task = item
        else:
            self._by_type[type(item)][item.name or item.id] = item
            if type(item) is Buffered:
                self.buffered_bytes += len(item.events)

    # Events

    def append(self, event_type: EventType.ValueType) -> HistoryEvent:
        """Add an event to history. Fill it in before adding the next."""
        if self._unsealed == CHUNK_EVENTS:
            self.seal()
        if self._appended is None:
            self._appended = History()
            self.touch_run()
        run = self.run
        event = self.draft(self._appended, event_type)
        event.event_id = run.next_event_id
        run.next_event_id += 1
        self._unsealed += 1
        return event

    def arrive(self, event_type: EventType.ValueType) -> HistoryEvent:
        """Add an event from outside the workflow's code.

        While a worker holds a workflow task, the event is buffered and its ID stays zero: that
        worker is numbering its own commands from the last event it saw.
        """
        if self.task is None or not self.task.started_id:
            return self.append(event_type)
        if self._arrived is None:
            self._arrived = History()
            self.step_changed = True
        return self.draft(self._arrived, event_type)

    def draft(self, history: History, event_type: EventType.ValueType) -> HistoryEvent:
        event = history.events.add()
        event.event_type = event_type
        time = event.event_time
        time.seconds, time.nanos = divmod(self.now, SECOND)
        return event

    def take_buffer(self) -> list[HistoryEvent]:
        """Remove and return the buffered events, in the order of their arrival."""
        if self._arrived is None and not self._by_type.get(Buffered):
            return []
        self.end_step()
        items = list(self.all(Buffered).values())
        for item in items:
            self.remove(item)
        self.buffered_bytes = 0
        return list(History.FromString(b"".join(item.events for item in items)).events)

    def seal(self) -> None:
        """Turn the appended events into a chunk, after which they cannot change."""
        if self._appended is None:
            return
        run = self.run
        data = self._appended.SerializeToString()
        chunk = Chunk(run.run_id, run.next_event_id - self._unsealed, run.next_event_id - 1, data)
        self._appended = None
        self._unsealed = 0
        run.history_bytes += len(data)
        run.transitions += 1
        if self._tail_bytes > TAIL_BYTES:  # No worker is keeping up. One that comes can read them.
            self.forget_tail()
        self.tail.append(chunk)
        self._tail_bytes += len(data)
        self.changes.chunks.append(chunk)

    def recall_tail(self, chunks: list[Chunk]) -> None:
        self.tail, self._tail_bytes = chunks, sum(len(chunk.data) for chunk in chunks)

    def forget_tail(self) -> None:
        if self.now >= self.tail_wanted_until:
            self.tail, self._tail_bytes = [], 0
