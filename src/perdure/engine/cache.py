"""Workflows in memory: those that calls are using, and a bounded number used lately."""

import asyncio
from collections import Counter, OrderedDict, deque
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field
from itertools import islice
from operator import attrgetter
from typing import Any

from perdure.core.limits import MIB
from perdure.core.records import Namespace
from perdure.core.workflow import REMEMBERED_RECEIPTS, Changes, NotLoaded, Workflow
from perdure.store.duties import Fence
from perdure.store.workflows import ABSENT, Key, Sizes

IDLE_WORKFLOWS = 1024
IDLE_BYTES = 64 * MIB
_NO_CHANGES = Changes()
_FOR_CLOSE = attrgetter("for_close")

# Names the receipts that a rule will read, so that one load can serve all the rules in a queue.
type Foresight = Callable[[Workflow], Iterable[str]]


@dataclass(slots=True, eq=False)
class Operation:
    """One use of a rule, from its submission to its reply."""

    namespace: Namespace
    rule: Callable[[Workflow], Any]
    reply: asyncio.Future[Any]
    # Says which results may be given before the commit.
    early: Callable[[Any], bool] | None = None
    # Whether to stay when the rule says `WAIT`, rather than reply with that.
    patient: bool = False
    # It says `WAIT` for as long as the current run is open.
    for_close: bool = False
    # What it changes commits only while this holds.
    fence: Fence | None = None
    receipts: Foresight | None = None
    # How many loads the writer had begun when it came.
    came_after: int = 0
    result: Any = None
    error: Exception | None = None

    def answer(self, error: Exception | None = None) -> None:
        if self.reply.done():
            return
        if error := error or self.error:
            self.reply.set_exception(error)
        else:
            self.reply.set_result(self.result)


@dataclass(slots=True, eq=False)
class Slot:
    """A workflow ID, and its operations in the stages that they pass through."""

    key: Key
    workflow: Workflow | None = None
    version: int = ABSENT
    sizes: Sizes = field(default_factory=Sizes)

    undecided: deque[Operation] = field(default_factory=deque)
    parked: dict[Operation, None] = field(default_factory=dict)
    decided: list[Operation] = field(default_factory=list)
    committing: list[Operation] | None = None

    # What the first undecided operation needs loaded, besides the workflow itself.
    needs: NotLoaded | None = None
    deciding: bool = False
    # The workflow has changed since the parked operations last looked at it.
    stirred: bool = False
    # Commits lost in a row, and how often the state was ever dropped.
    conflicts: int = 0
    losses: int = 0
    # How many alarms there had been when this version was last confirmed.
    confirmed_in: int = -1
    # The number of the load that read the workflow, until more is read or it goes to commit.
    read_in: int = 0
    # Another process has written this version since, but nothing that parked operations wait for.
    newer_version: int | None = None
    idle_bytes: int = 0
    # That of any decided operation.
    fence: Fence | None = None

    @property
    def latest_version(self) -> int:
        return self.newer_version or self.version

    @property
    def waits_in_vain(self) -> bool:
        """All that is parked waits for the end of a run that is still going."""
        workflow = self.workflow
        if workflow is None or workflow.changes.begun or not workflow.is_open:
            return False
        return all(map(_FOR_CLOSE, self.parked))

    def is_fresh_for(self, operation: Operation) -> bool:
        """The workflow is just as a load found it, which began after the operation came.

        That load saw every write acknowledged before then, so the version needs no confirming.
        """
        if operation.came_after >= self.read_in or self.workflow is None:
            return False
        return not self.decided and self.workflow.changes == _NO_CHANGES

    def wait_for(self, needs: NotLoaded, operation: Operation, workflow: Workflow) -> None:
        """Hold the operation until a load, which also reads the receipts of those behind it."""
        if needs.receipts:
            behind = islice(self.undecided, REMEMBERED_RECEIPTS)
            keys = {key for each in behind if each.receipts for key in each.receipts(workflow)}
            # A receipt in memory may not be stored yet, so it must not be read again.
            needs.receipts += sorted(keys.difference(workflow.receipts, needs.receipts))
        self.needs, self.read_in = needs, 0
        self.undecided.appendleft(operation)

    def forget_state(self) -> None:
        """Drop the workflow. What was decided on it and is not committing is decided again."""
        self.workflow, self.needs, self.fence = None, None, None
        self.losses += 1
        self.confirmed_in, self.read_in, self.newer_version = -1, 0, None
        self.undecided.extendleft(reversed([*self.decided, *self.parked]))
        self.decided, self.parked = [], {}


class Cache:
    def __init__(self) -> None:
        self.busy: dict[Key, Slot] = {}
        # Counts the times that another process may have written.
        self.alarms = 0
        # Others take turns at the workflows. That makes so many loads that the commits carry them.
        self.is_shared = False
        self._idle: OrderedDict[Key, Slot] = OrderedDict()
        self._idle_bytes = 0

    def take(self, key: Key) -> Slot:
        slot = self.busy.get(key)
        if slot is None:
            slot = self.busy[key] = self._idle.pop(key) if key in self._idle else Slot(key)
            self._idle_bytes -= slot.idle_bytes
        return slot

    def peek(self, key: Key) -> Workflow | None:
        slot = self.busy.get(key) or self._idle.get(key)
        return slot.workflow if slot else None

    def count(self) -> Counter[int]:
        """By namespace."""
        return Counter(namespace_id for namespace_id, _ in (*self.busy, *self._idle))

    def drop_idle(self, key: Key, unless_version: int) -> None:
        slot = self._idle.get(key)
        if slot and slot.version != unless_version:
            self._idle_bytes -= self._idle.pop(key).idle_bytes

    def put_back(self, slot: Slot) -> None:
        """Let the slot be evicted, if nothing uses it."""
        if slot.undecided or slot.decided or slot.parked or slot.committing is not None:
            return
        if self.busy.get(slot.key) is not slot:
            return
        del self.busy[slot.key]
        workflow = slot.workflow
        if workflow is None or workflow.current is None:  # Absence is never cached.
            return
        slot.idle_bytes = workflow.held_bytes + slot.sizes.total
        self._idle[slot.key] = slot
        self._idle_bytes += slot.idle_bytes
        while len(self._idle) > 1 and (
            len(self._idle) > IDLE_WORKFLOWS or self._idle_bytes > IDLE_BYTES
        ):
            self._idle_bytes -= self._idle.popitem(last=False)[1].idle_bytes
