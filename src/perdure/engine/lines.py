"""Who is polling here: a line of pollers for each queue, with the limits that hold for it.

The pollers of each version of workers stand in a line of their own, which knows only of the tasks
that are meant for that version.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Sequence
from dataclasses import dataclass, field
from functools import partial

from perdure.core.gates import Passage
from perdure.core.leases import Grant, Holder
from perdure.core.records import Namespace, Queue, QueueKind
from perdure.core.routing import NO_LIMITS, UNVERSIONED, Limits
from perdure.core.time import Instant
from perdure.engine.backlog import Backlog
from perdure.engine.budgets import Budget
from perdure.engine.catalog import Catalog
from perdure.store.budgets import Account
from perdure.store.queues import Ask, Share

MOST_PASSED_OVER = 500


@dataclass(slots=True, eq=False)
class Poller:
    namespace: Namespace
    queue: Queue
    holder: Holder
    # Names the worker process, whose shutdown ends its polls.
    worker: str
    # The worker is in this process and will not act on a workflow task before it commits.
    runs_ahead: bool = False
    # The queue for which a sticky one stands.
    normal_queue: str = ""
    reply: asyncio.Future[Grant | None] = field(init=False)
    # The workflow from which it may hold a lease.
    workflow_id: str = ""
    # When its task joined the queue.
    ready_at: Instant = 0
    # What rate limits were charged for that task.
    spent: Sequence[tuple[Budget, Instant]] = ()
    ended: bool = False


@dataclass(slots=True, eq=False)
class Line:
    """A queue that one version of workers has polled here lately."""

    queue: Queue
    version: str
    limits: Limits = NO_LIMITS
    normal_queue: str = ""
    passage: Passage | None = None
    admitted_at: float = 0.0
    backlog: Backlog = field(default_factory=Backlog)
    pollers: dict[Poller, None] = field(default_factory=dict)
    # The pollers that have not been given a task to lease.
    waiting: OrderedDict[Poller, None] = field(default_factory=OrderedDict)
    # The pollers of drained builds, which get nothing.
    benched: set[Poller] = field(default_factory=set)
    polled_at: float = 0.0
    contested_until: float = 0.0
    # Its last poller hung up, or its worker said that it was stopping.
    deserted: bool = False
    refilling: bool = False
    refilled_at: float = 0.0
    look_planned: bool = False
    # It hands out nothing until its refill is done.
    held: bool = False
    # Workflows that could not be loaded, and when. Their tasks would keep the head of the queue.
    damaged: dict[str, float] = field(default_factory=dict)

    def pass_over(self, workflow_id: str, now: float) -> None:
        if len(self.damaged) < MOST_PASSED_OVER:
            self.damaged[workflow_id] = now

    def begin_refill(self) -> Ask:
        ask = self.backlog.begin_refill()
        return ask._replace(passed_over=list(self.damaged)) if self.damaged else ask


class Lines(dict[tuple[Queue, str], Line]):
    """By queue and version."""

    def __init__(self, catalog: Catalog) -> None:
        self._catalog = catalog
        self._limited: dict[tuple[int, str], list[Line]] = {}

    def open(self, queue: Queue, version: str = UNVERSIONED) -> Line:
        key = (queue, UNVERSIONED if queue.kind is QueueKind.STICKY else version)
        line = self.get(key)
        if line is None:
            line = self[key] = Line(*key, polled_at=asyncio.get_running_loop().time())
            self._set_limits(line)
        return line

    def share_of(self, line: Line) -> Share:
        share = self._catalog.routing.share
        return Share(line.queue, partial(share, line.queue, version=line.version))

    def stand_for(self, line: Line, normal_queue: str) -> None:
        """A sticky queue's tasks pass the gates of its normal one."""
        line.normal_queue = normal_queue
        self._set_passage(line)

    def drawing_on(self, account: Account) -> list[Line]:
        lines = self._limited.get((account.namespace_id, account.queue), [])
        if lines:  # The versions share the queue's budget, so they take turns at going first.
            lines.append(lines.pop(0))
        return lines

    def forget_idle(self, since: float) -> None:
        for key, line in list(self.items()):
            if not line.pollers and line.polled_at <= since:
                del self[key]
            elif line.damaged:
                line.damaged = {name: at for name, at in line.damaged.items() if at > since}
        self.renew_limits()

    def renew_limits(self) -> None:
        self._limited = {}
        for line in self.values():
            self._set_limits(line)

    def _set_limits(self, line: Line) -> None:
        line.limits = self._catalog.routing.limits.get(line.queue, NO_LIMITS)
        line.backlog.weights = line.limits.weights
        self._set_passage(line)
        if line.limits.slows:
            self._limited.setdefault((line.queue.namespace_id, line.queue.name), []).append(line)

    def _set_passage(self, line: Line) -> None:
        home = line.queue
        if home.kind is QueueKind.STICKY:
            home = Queue(home.namespace_id, QueueKind.WORKFLOW, line.normal_queue or home.name)
        line.passage = self._catalog.routing.passage(home)
