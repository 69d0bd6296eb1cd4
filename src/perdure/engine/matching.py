"""Matching ready tasks with waiting pollers.

When a poller is already waiting, its lease is decided right after the step that made the task,
and both go in one commit. Otherwise the task's row is its place in the queue.
"""

import asyncio
from collections import defaultdict
from contextlib import suppress
from functools import partial

from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueResponse

from perdure.api.errors import Damaged, Unavailable
from perdure.core import leases
from perdure.core.gates import Passage
from perdure.core.leases import Grant
from perdure.core.records import AnyTask, Namespace, Queue, QueueKind, queue_of
from perdure.core.routing import NO_LIMITS, UNVERSIONED
from perdure.core.time import SECOND, Instant
from perdure.core.versioning import pin_of
from perdure.core.workflow import Workflow
from perdure.engine.backlog import Lane
from perdure.engine.budgets import Budget, Budgets
from perdure.engine.cache import Operation
from perdure.engine.catalog import Catalog
from perdure.engine.clock import Clock
from perdure.engine.lines import Line, Lines, Poller
from perdure.engine.news import News
from perdure.engine.pace import Pace
from perdure.engine.permits import Permits
from perdure.engine.wakeups import Wakeups
from perdure.engine.writer import Writer
from perdure.store import catalog as catalog_store
from perdure.store.budgets import Account
from perdure.store.database import Database, Plan
from perdure.store.queues import Ask, Found, Ready, Share, read_heads, stocked_queues

# A worker that has not polled its sticky queue here for this long may be gone, or may be polling
# another process. Its tasks wait only `STICKY_GRACE` more.
STICKY_SILENCE_S = 2.0
STICKY_GRACE = SECOND
FORGET_AFTER_S = 120.0
# While a line has tasks, it looks this often for more urgent ones that other processes wrote. If
# its last look is much older, it hands out nothing until it has looked again.
LOOK_AGAIN_S, LOOK_FIRST_S = 0.25, 1.0
# A line counts as contested for this long after another process has taken one of its tasks.
CONTESTED_S = 1.0
# With more lines than this, asking which queues have tasks costs less than asking of each.
FEW_LINES = 32


class Matching:
    def __init__(
        self,
        database: Database,
        writer: Writer,
        catalog: Catalog,
        wakeups: Wakeups,
        pace: Pace,
        clock: Clock,
    ) -> None:
        self._database = database
        self._writer = writer
        self._catalog = catalog
        self._wakeups = wakeups
        self._pace = pace
        self.budgets = Budgets(database, clock, self._match_limited)
        self.permits = Permits(database, writer, clock, self._match_starved)
        self._loop = asyncio.get_running_loop()
        self._lines = Lines(catalog)
        self._starved: set[Line] = set()
        # Each worker's open polls, so that its shutdown need not look through the others'.
        self._polls: defaultdict[str, dict[Poller, Line]] = defaultdict(dict)
        self._stopped_workers: dict[tuple[int, str], float] = {}
        self._to_refill: dict[Line, None] = {}
        self._refills_due = asyncio.Event()
        self._closed = False
        catalog.on_change.append(self._follow_catalog)

    async def poll(self, poller: Poller, patience_s: float) -> Grant | None:
        if self._closed:
            raise Unavailable("the engine is stopping")
        if self.has_stopped(poller.namespace, poller.worker):
            return None
        line = self._lines.open(poller.queue, poller.holder.version)
        if poller.normal_queue != line.normal_queue and poller.normal_queue:
            self._lines.stand_for(line, poller.normal_queue)
        if line.backlog and line.backlog.is_partial:
            self._look_again(line)
        line.pollers[poller] = None
        self._polls[poller.worker][poller] = line
        line.deserted = False
        timer = self._loop.call_later(patience_s, self._end, line, poller)
        try:
            while not poller.ended:
                poller.reply, poller.workflow_id = self._loop.create_future(), ""
                if line.passage and poller.holder.build_id in line.passage.own.drained:
                    line.benched.add(poller)
                    line.deserted = line.queue.kind is QueueKind.STICKY
                else:
                    line.waiting[poller] = None
                    self._match(line)
                try:
                    if grant := await poller.reply:
                        return grant
                except Damaged:  # That is no concern of the poller's, nor of the other tasks'.
                    line.pass_over(poller.workflow_id, self._loop.time())
                for budget, moment in poller.spent:  # The task was gone.
                    budget.moments.appendleft(moment)
                poller.spent = ()
            return None
        except BaseException:
            line.waiting.pop(poller, None)
            line.benched.discard(poller)
            line.deserted = len(line.pollers) == 1
            if poller.workflow_id:  # It took a hint with it.
                self._doubt(line)
            raise
        finally:
            timer.cancel()
            del line.pollers[poller], self._polls[poller.worker][poller]
            line.polled_at = self._loop.time()

    def offer(self, workflow: Workflow, tasks: list[AnyTask]) -> None:
        namespace = workflow.namespace
        routing = self._catalog.routing
        lines: dict[Line, None] = {}
        for task in tasks:
            if not leases.is_ready(workflow, task):
                continue
            queue, version = queue_of(namespace.id, task), UNVERSIONED
            if not task.sticky:
                version = routing.target(queue, pin_of(workflow, task), workflow.id)
            line = self._lines.get((queue, version))
            if task.sticky and not self._is_attended(line):
                patience = 0 if line and line.deserted else STICKY_GRACE
                if not patience or task.due_at > workflow.now + patience:
                    self._hurry(namespace, workflow.id, task.id, patience)
            if line and not (len(tasks) == 1 and self._hand_off(line, workflow.id, task)):
                hint = Ready(task.ready_at, workflow.id, task.id, task.rank.weight)
                line.backlog.add(task.rank.lane, hint, is_own=True)
                lines[line] = None
        for line in lines:
            self._match(line)

    def hear_of(self, news: News) -> None:
        """Follow the tasks that another process has made, and those that its pollers take."""
        if news.changed:
            self.permits.doubt()
        for queue, version, lane, task in news.claims:
            if line := self._lines.get((queue, version)):
                line.backlog.discard(lane, task)
                line.contested_until = self._loop.time() + CONTESTED_S
        target = self._catalog.routing.target
        for queue, pin, lane, task in news.offers:
            is_sticky = queue.kind is QueueKind.STICKY
            version = UNVERSIONED if is_sticky else target(queue, pin, task.workflow_id)
            if line := self._lines.get((queue, version)):
                if self._is_attended(line):
                    line.backlog.add(lane, task)
                    self._match(line)
                else:
                    line.backlog.doubt()
        if news.queues:
            for line in self._lines.values():
                if line.queue in news.queues:
                    self._doubt(line)

    def stop_worker(self, namespace: Namespace, worker: str, sticky_queue: str) -> None:
        """End a worker's polls, and keep new tasks out of its sticky queue."""
        if worker:
            self._stopped_workers[namespace.id, worker] = self._loop.time()
            for poller, polled in self._polls[worker].items():
                if poller.namespace.id == namespace.id:
                    self._end(polled, poller)
        if sticky_queue:
            self._lines.open(Queue(namespace.id, QueueKind.STICKY, sticky_queue)).deserted = True

    async def unstick(self, queues: list[tuple[Namespace, str]]) -> None:
        """Give the tasks that wait in these sticky queues to other workers."""
        lines = [self._lines.open(Queue(each.id, QueueKind.STICKY, name)) for each, name in queues]
        asks = [(self._lines.share_of(line), Ask([], (), "")) for line in lines]
        heads = await self._database.read(read_heads(asks))
        for (namespace, _), line, found in zip(queues, lines, heads, strict=True):
            stored = [task for head in found.heads.values() for task in head.tasks]
            for task in {*stored, *line.backlog.drain()}:
                self._hurry(namespace, task.workflow_id, task.task_id, 0)

    def has_stopped(self, namespace: Namespace, worker: str) -> bool:
        return bool(self._stopped_workers) and (namespace.id, worker) in self._stopped_workers

    def doubt_all(self) -> None:
        self.permits.doubt()
        for line in self._lines.values():
            self._doubt(line)

    async def doubt_stocked(self) -> None:
        """Like `doubt_all`, but empty queues cost nothing however many are polled."""
        if (limit := len(self._lines)) > FEW_LINES:
            with suppress(Unavailable):  # The refills will tell the pollers.
                stocked = await self._database.read(stocked_queues(limit))
                if len(stocked) < limit:
                    self.permits.doubt()
                    for line in [line for line in self._lines.values() if line.queue in stocked]:
                        self._doubt(line)
                    return
        self.doubt_all()

    def forget_idle(self) -> None:
        since = self._loop.time() - FORGET_AFTER_S
        self._lines.forget_idle(since)
        self._polls = defaultdict(dict, {key: polls for key, polls in self._polls.items() if polls})
        self._stopped_workers = {key: at for key, at in self._stopped_workers.items() if at > since}

    def close(self) -> None:
        self._closed = True
        for line in self._lines.values():
            for poller in line.pollers:
                self._end(line, poller)

    async def refill_once(self) -> None:
        await self._refills_due.wait()
        self._refills_due.clear()
        lines, self._to_refill = list(self._to_refill), {}
        asks = [(self._lines.share_of(line), line.begin_refill()) for line in lines]
        try:
            heads, revision = await self._database.read(_refill_plan(asks))
            if revision != self._catalog.revision:
                await self._catalog.refresh()
        except Exception as error:
            for line in lines:  # An empty reply would tell pollers that there is no work.
                line.backlog.abandon_refill()
                line.refilling = line.held = False
                for poller in line.waiting:
                    if not poller.reply.done():
                        poller.reply.set_exception(error)
                line.waiting.clear()
            return
        for line, (_, ask), found in zip(lines, asks, heads, strict=True):
            line.backlog.refill(ask, found)
            line.refilling = line.held = False
            line.refilled_at = self._loop.time()
            self._match(line)

    def _match(self, line: Line) -> None:
        backlog = line.backlog
        while line.waiting and backlog and not line.held:
            lane, budgets = self._choose(line)
            if lane is None or (line.passage and not self._may_pass(line, line.passage)):
                break
            poller = line.waiting.popitem(last=False)[0]
            if poller.reply.done():  # Cancelled, and not yet awake to leave the line.
                continue
            is_contested = self._loop.time() < line.contested_until
            task = backlog.pop(lane, self._wakeups.me if is_contested else None)
            self._wakeups.tell_claim(line.queue, line.version, lane.name, task)
            self._pace.note_lease(task.ready_at, poller.reply)
            if budgets:
                poller.spent = [(budget, budget.moments.popleft()) for budget in budgets]
            if line.passage and line.passage.metered:
                self._lease_by_permit(line, line.passage, poller, lane.name, task)
            else:
                self._lease(poller, task.workflow_id, task.task_id, task.ready_at)
        if not line.waiting:
            return
        if backlog.is_stalled or (backlog.is_partial and not backlog):
            self._refill(line)
        elif backlog.is_partial and not line.look_planned:  # A limit holds its tasks back.
            line.look_planned = True
            self._loop.call_at(line.refilled_at + LOOK_AGAIN_S, self._refill, line)

    def _hand_off(self, line: Line, workflow_id: str, task: AnyTask) -> bool:
        """Give the task to a waiting poller, if there is nothing to weigh it against."""
        if not line.waiting or line.backlog or line.held or line.limits is not NO_LIMITS:
            return False
        if line.passage:
            return False
        poller = line.waiting.popitem(last=False)[0]
        if poller.reply.done():
            return False
        self._lease(poller, workflow_id, task.id, task.ready_at)
        return True

    def _lease(self, poller: Poller, workflow_id: str, task_id: int, ready_at: Instant) -> None:
        poller.workflow_id, poller.ready_at = workflow_id, ready_at
        operation = Operation(
            poller.namespace,
            lambda workflow: leases.lease(workflow, task_id, poller.queue, poller.holder),
            poller.reply,
            _may_run_ahead if poller.runs_ahead else _is_miss,
        )
        self._writer.submit(workflow_id, operation)

    def _may_pass(self, line: Line, passage: Passage) -> bool:
        if passage.own.paused_at:
            return False
        if self.permits.has_room(passage):
            return True
        self._starved.add(line)
        return False

    def _lease_by_permit(
        self, line: Line, passage: Passage, poller: Poller, lane: str, task: Ready
    ) -> None:
        """Nothing is said before the commit, which may refuse the lease."""
        permit, settle = self.permits.give(passage)
        line.admitted_at = self._loop.time()

        def conclude(_: object) -> None:
            settle()
            if permit.is_refused:
                line.backlog.add(lane, task)
                self._match(line)

        poller.workflow_id, poller.ready_at = task.workflow_id, task.ready_at
        poller.reply.add_done_callback(conclude)
        rule = partial(
            leases.lease,
            task_id=task.task_id,
            queue=line.queue,
            holder=poller.holder,
            permit=permit,
        )
        self._writer.submit(task.workflow_id, Operation(poller.namespace, rule, poller.reply))

    def _match_starved(self) -> None:
        """Queues that share a namespace's cap take turns."""
        lines, self._starved = self._starved, set()
        for line in sorted(lines, key=lambda line: line.admitted_at):
            self._match(line)

    def _choose(self, line: Line) -> tuple[Lane | None, list[Budget]]:
        """The lane that gives the next task, and the budgets that the task is charged to."""
        if line.limits is NO_LIMITS:
            return next(line.backlog.in_turn(), None), []
        return self.budgets.choose(line.queue, line.limits, line.backlog, len(line.waiting))

    def _look_again(self, line: Line) -> None:
        age = self._loop.time() - line.refilled_at
        if age > LOOK_AGAIN_S:
            self._refill(line)
            line.held = line.held or age > LOOK_FIRST_S

    def _refill(self, line: Line) -> None:
        line.look_planned = False
        if not line.refilling:
            line.refilling = True
            self._to_refill[line] = None
            self._refills_due.set()

    def _follow_catalog(self) -> None:
        self.permits.forget()
        self._lines.renew_limits()
        for line in self._lines.values():
            drained = line.passage.own.drained if line.passage else {}
            moved = [p for p in line.waiting if p.holder.build_id in drained] if drained else []
            for poller in [*moved, *line.benched]:  # Each finds its place again.
                line.deserted = False
                self._dismiss(line, poller)
        self.doubt_all()

    def _match_limited(self, account: Account) -> None:
        for line in self._lines.drawing_on(account):
            self._match(line)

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

    def _end(self, line: Line, poller: Poller) -> None:
        poller.ended = True
        # Or else a lease is on its way, and it takes that.
        if poller in line.waiting or poller in line.benched:
            self._dismiss(line, poller)

    def _dismiss(self, line: Line, poller: Poller) -> None:
        line.waiting.pop(poller, None)
        line.benched.discard(poller)
        if not poller.reply.done():
            poller.reply.set_result(None)


def _refill_plan(asks: list[tuple[Share, Ask]]) -> Plan[tuple[list[Found], int]]:
    return (yield from read_heads(asks)), (yield from catalog_store.revision())


def _is_miss(grant: Grant | None) -> bool:
    return grant is None


def _may_run_ahead(grant: Grant | None) -> bool:
    """Workflow code is pure, and what it decides commits only if its task's lease did."""
    return grant is None or (
        grant.missing is None
        and isinstance(grant.task, PollWorkflowTaskQueueResponse)
        and grant.task.started_event_id > 0  # A query's answer has no such fence.
    )
