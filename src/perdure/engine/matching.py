"""Matching ready tasks with waiting pollers.

When a poller is already waiting, its lease is decided right after the step that made the task,
and both go in one commit. Otherwise the task's row is its place in the queue.
"""

import asyncio
from collections import OrderedDict
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial

from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueResponse

from perdure.api.errors import Unavailable
from perdure.core import leases
from perdure.core.leases import Grant, Holder
from perdure.core.records import AnyTask, Namespace, Queue, QueueKind, queue_of
from perdure.core.time import SECOND
from perdure.core.workflow import Workflow
from perdure.engine.backlog import HEAD, Backlog
from perdure.engine.cache import Operation
from perdure.engine.writer import Writer
from perdure.store.database import Database
from perdure.store.work import Ready, ready_tasks

# A worker that has not polled its sticky queue here for this long may be gone, or may be polling
# another process. Its tasks wait only `STICKY_GRACE` more.
STICKY_SILENCE_S = 2.0
STICKY_GRACE = SECOND
FORGET_AFTER_S = 120.0


@dataclass(slots=True, eq=False)
class Poller:
    namespace: Namespace
    queue: Queue
    holder: Holder
    # Names the worker process, whose shutdown ends its polls.
    worker: str
    # The worker is in this process and will not act on a workflow task before it commits.
    runs_ahead: bool = False
    reply: asyncio.Future[Grant | None] = field(init=False)
    # The workflow from which it may hold a lease.
    workflow_id: str = ""
    ended: bool = False


@dataclass(slots=True, eq=False)
class Line:
    """A queue that has been polled here lately."""

    queue: Queue
    backlog: Backlog = field(default_factory=Backlog)
    pollers: set[Poller] = field(default_factory=set)
    # The pollers that have not been given a task to lease.
    waiting: OrderedDict[Poller, None] = field(default_factory=OrderedDict)
    polled_at: float = 0.0
    # Its last poller hung up, or its worker said that it was stopping.
    deserted: bool = False
    refilling: bool = False


class Matching:
    def __init__(self, database: Database, writer: Writer) -> None:
        self._database = database
        self._writer = writer
        self._loop = asyncio.get_running_loop()
        self._lines: dict[Queue, Line] = {}
        self._stopped_workers: dict[tuple[int, str], float] = {}
        self._to_refill: set[Line] = set()
        self._refills_due = asyncio.Event()
        self._closed = False

    async def poll(self, poller: Poller, patience_s: float) -> Grant | None:
        if self._closed:
            raise Unavailable("the engine is stopping")
        if self._stopped_workers and (poller.namespace.id, poller.worker) in self._stopped_workers:
            return None
        line = self._line(poller.queue)
        line.pollers.add(poller)
        line.deserted = False
        timer = self._loop.call_later(patience_s, self._end, line, poller)
        try:
            while not poller.ended:
                poller.reply, poller.workflow_id = self._loop.create_future(), ""
                line.waiting[poller] = None
                self._match(line)
                if grant := await poller.reply:
                    return grant
            return None
        except BaseException:
            line.waiting.pop(poller, None)
            line.deserted = len(line.pollers) == 1
            if poller.workflow_id:  # It took a hint with it.
                self._doubt(line)
            raise
        finally:
            timer.cancel()
            line.pollers.remove(poller)
            line.polled_at = self._loop.time()

    def offer(self, workflow: Workflow, tasks: list[AnyTask]) -> None:
        namespace = workflow.namespace
        lines: dict[Line, None] = {}
        for task in tasks:
            if not leases.is_ready(workflow, task):
                continue
            line = self._lines.get(queue_of(namespace.id, task))
            if task.sticky and not self._is_attended(line):
                patience = 0 if line and line.deserted else STICKY_GRACE
                if not patience or task.due_at > workflow.now + patience:
                    self._hurry(namespace, workflow.id, task.id, patience)
            if line:
                hint = Ready(task.priority, task.ready_at, workflow.id, task.id)
                line.backlog.add(hint, wanted_now=bool(line.waiting))
                lines[line] = None
        for line in lines:
            self._match(line)

    async def stop_worker(self, namespace: Namespace, worker: str, sticky_queue: str) -> None:
        """End a worker's polls, and give the tasks in its sticky queue to other workers."""
        if worker:
            self._stopped_workers[namespace.id, worker] = self._loop.time()
            self._end_polls(lambda p: p.worker == worker and p.namespace.id == namespace.id)
        if not sticky_queue:
            return
        queue = Queue(namespace.id, QueueKind.STICKY, sticky_queue)
        line = self._line(queue)
        line.deserted = True
        stranded = (await self._database.read(ready_tasks([queue], HEAD))).get(queue, [])
        while line.backlog:
            stranded.append(line.backlog.pop())
        for task in stranded:
            self._hurry(namespace, task.workflow_id, task.task_id, 0)

    def doubt_all(self) -> None:
        for line in self._lines.values():
            self._doubt(line)

    def forget_idle(self) -> None:
        since = self._loop.time() - FORGET_AFTER_S
        self._lines = {
            queue: line
            for queue, line in self._lines.items()
            if line.pollers or line.polled_at > since
        }
        self._stopped_workers = {key: at for key, at in self._stopped_workers.items() if at > since}

    def close(self) -> None:
        self._closed = True
        self._end_polls(lambda _: True)

    async def refill_once(self) -> None:
        await self._refills_due.wait()
        self._refills_due.clear()
        lines, self._to_refill = self._to_refill, set()
        for line in lines:
            line.backlog.begin_refill()
        try:
            heads = await self._database.read(ready_tasks([line.queue for line in lines], HEAD))
        except Exception as error:
            for line in lines:  # An empty reply would tell pollers that there is no work.
                line.backlog.doubt()
                line.refilling = False
                for poller in line.waiting:
                    if not poller.reply.done():
                        poller.reply.set_exception(error)
                line.waiting.clear()
            return
        for line in lines:
            line.backlog.refill(heads.get(line.queue, []))
            line.refilling = False
            self._match(line)

    def _line(self, queue: Queue) -> Line:
        line = self._lines.get(queue)
        if line is None:
            line = self._lines[queue] = Line(queue, polled_at=self._loop.time())
        return line

    def _match(self, line: Line) -> None:
        while line.waiting and line.backlog:
            poller = line.waiting.popitem(last=False)[0]
            if poller.reply.done():  # Cancelled, and not yet awake to leave the line.
                continue
            task = line.backlog.pop()
            poller.workflow_id = task.workflow_id
            rule = partial(
                leases.lease, task_id=task.task_id, queue=line.queue, holder=poller.holder
            )
            early = _may_run_ahead if poller.runs_ahead else _is_miss
            operation = Operation(poller.namespace, rule, poller.reply, early)
            self._writer.submit(task.workflow_id, operation)
        if line.waiting and line.backlog.is_partial and not line.refilling:
            line.refilling = True
            self._to_refill.add(line)
            self._refills_due.set()

    def _doubt(self, line: Line) -> None:
        line.backlog.doubt()
        self._match(line)

    def _is_attended(self, line: Line | None) -> bool:
        if line is None or line.deserted:
            return False
        return bool(line.pollers) or self._loop.time() - line.polled_at < STICKY_SILENCE_S

    def _hurry(self, namespace: Namespace, workflow_id: str, task_id: int, patience: int) -> None:
        rule = partial(leases.hurry, task_id=task_id, patience=patience)
        self._writer.run_unwatched(namespace, workflow_id, rule)

    def _end_polls(self, chosen: Callable[[Poller], bool]) -> None:
        for line in self._lines.values():
            for poller in [poller for poller in line.pollers if chosen(poller)]:
                self._end(line, poller)

    def _end(self, line: Line, poller: Poller) -> None:
        poller.ended = True
        if poller in line.waiting:  # Or else a lease is on its way, and it takes that.
            del line.waiting[poller]
            if not poller.reply.done():
                poller.reply.set_result(None)


def _is_miss(grant: Grant | None) -> bool:
    return grant is None


def _may_run_ahead(grant: Grant | None) -> bool:
    """Workflow code is pure, and what it decides commits only if its task's lease did."""
    return grant is None or (
        grant.missing is None
        and isinstance(grant.task, PollWorkflowTaskQueueResponse)
        and grant.task.started_event_id > 0  # A query's answer has no such fence.
    )
