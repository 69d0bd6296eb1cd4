"""The one write path: load, decide, commit, reply.

A rule runs as soon as its workflow is in memory, on top of whatever is still uncommitted. One
loop commits everything decided so far as a single transaction, while the next batch gathers. An
operation is answered when the batch that holds it is durable. One that changed nothing waits
too, for the database to confirm the version that it read, unless that was loaded after it came.

If another process wrote first, the workflow is dropped and its operations are decided again.
"""

import asyncio
import logging
from collections import Counter
from collections.abc import Callable, Sequence
from contextlib import suppress
from itertools import islice
from typing import Protocol

from perdure.api.errors import ResourceExhausted, ServiceError, Unavailable
from perdure.core import letters
from perdure.core.letters import Mail
from perdure.core.records import AnyTask, Namespace
from perdure.core.time import Instant, tightest
from perdure.core.workflow import WAIT, Changes, Environment, NotLoaded, Wait, Workflow
from perdure.engine import plans
from perdure.engine.background import Background
from perdure.engine.cache import Cache, Foresight, Operation, Slot
from perdure.engine.clock import Clock
from perdure.engine.ids import Ids
from perdure.engine.loader import Loader, refusal_for
from perdure.engine.pace import Pace
from perdure.engine.plans import Sealed
from perdure.store import meters
from perdure.store import workflows as store
from perdure.store.database import Database, Row
from perdure.store.duties import Fence
from perdure.store.workflows import Key

log = logging.getLogger("perdure.engine")


BATCH_WORKFLOWS = 256
# After losing this often in a row, a workflow is loaded, decided and written under its row lock.
CONFLICTS_BEFORE_LOCKING = 3
QUEUED_PER_WORKFLOW = 10_000
# From a reply to the end of the step that it leads to, in an embedded worker: the reply is read,
# a quick activity runs, and the workflow's code decides.
TURNS_PER_STEP = 3


class Listener(Protocol):
    """The services that act on what was written."""

    def tasks_ready(self, workflow: Workflow, tasks: list[AnyTask]) -> None:
        """Called after the decision, so that a lease can join its commit, and again after it."""

    def workflow_committed(self, workflow: Workflow, version: int, changes: Changes) -> None: ...

    def mail_committed(self, namespace: Namespace, sender: str, mail: Mail) -> None: ...

    def deadline_committed(self, due_at: Instant) -> None: ...

    def lease_misled(self) -> None:
        """A poller has had its answer from stale state, so a task may have lost its hint."""

    def commit_failed(self, refusal: ServiceError) -> None: ...

    def lost_track(self) -> None:
        """The database may hold work of which this process was not told."""


class Writer:
    def __init__(
        self,
        database: Database,
        environment: Environment,
        clock: Clock,
        ids: Ids,
        pace: Pace,
        listener: Listener,
    ) -> None:
        self._database = database
        self._environment = environment
        self._clock = clock
        self._ids = ids
        self._pace = pace
        self._listener = listener
        self._loop = asyncio.get_running_loop()
        self._cache = Cache()
        self._loader = Loader(self._cache, environment, self._decide)
        self._to_load: dict[Slot, None] = {}
        self._to_commit: dict[Slot, None] = {}
        self._to_lock: dict[Slot, None] = {}
        self._loads_due = asyncio.Event()
        self._commits_due = asyncio.Event()
        self._waits_ended = False

    def start(self, background: Background) -> None:
        background.repeat(self._load_once)
        background.repeat(self._commit_once)

    # Submitting

    def run[T](
        self,
        namespace: Namespace,
        workflow_id: str,
        rule: Callable[[Workflow], T],
        *,
        likely_new: bool = False,
        receipts: Foresight | None = None,
    ) -> asyncio.Future[T]:
        """Apply a rule. `likely_new` skips the load, at the price of a conflict if it is wrong."""
        operation = Operation(namespace, rule, self._loop.create_future(), receipts=receipts)
        self.submit(workflow_id, operation, likely_new=likely_new)
        return operation.reply

    def run_fenced[T](
        self,
        fence: Fence,
        namespace: Namespace,
        workflow_id: str,
        rule: Callable[[Workflow], T],
        *,
        likely_new: bool = False,
    ) -> asyncio.Future[T]:
        """Like `run`, but `Unavailable` if scheduler duty has moved by the time of the commit."""
        operation = Operation(namespace, fence.around(rule), self._loop.create_future())
        operation.fence = fence
        self.submit(workflow_id, operation, likely_new=likely_new)
        return operation.reply

    def run_unwatched(
        self, namespace: Namespace, workflow_id: str, rule: Callable[[Workflow], object]
    ) -> None:
        """Apply a rule that only saves time, as a deadline would do its job if it failed."""
        self.run(namespace, workflow_id, rule).add_done_callback(asyncio.Future.exception)

    async def watch[T](
        self,
        namespace: Namespace,
        workflow_id: str,
        rule: Callable[[Workflow], T | Wait],
        patience_s: float,
        *,
        for_close: bool = False,
        receipts: Foresight | None = None,
    ) -> T | Wait:
        """Apply a rule each time the workflow changes, until it stops saying `WAIT`."""
        operation = Operation(namespace, rule, self._loop.create_future(), receipts=receipts)
        operation.patient, operation.for_close = not self._waits_ended, for_close
        slot = self.submit(workflow_id, operation)
        timer = self._loop.call_later(patience_s, self._end_wait, slot, operation)
        try:
            return await operation.reply  # type: ignore[no-any-return]
        finally:
            timer.cancel()
            if operation in slot.parked:
                self._end_wait(slot, operation)

    def submit(self, workflow_id: str, operation: Operation, *, likely_new: bool = False) -> Slot:
        slot = self._cache.take((operation.namespace.id, workflow_id))
        # Calls that await the workflow must not crowd out the steps that they are waiting for.
        if len(slot.undecided) + operation.patient * len(slot.parked) >= QUEUED_PER_WORKFLOW:
            operation.answer(ResourceExhausted("too many calls are waiting for this workflow"))
            return slot
        operation.came_after = self._loader.begun
        if slot.newer_version:
            slot.forget_state()
        if likely_new and slot.workflow is None and not slot.undecided and slot.committing is None:
            self._loader.install(slot, operation.namespace, store.Loaded())
        slot.undecided.append(operation)
        self._decide(slot)
        return slot

    def recheck_watched(self) -> None:
        """Find out whether another process has changed a workflow that a call is waiting on."""
        self._cache.alarms += 1
        for slot in self._cache.busy.values():
            if slot.parked:
                self._want_commit(slot)

    def hear_of(self, key: Key, version: int, open_run_id: str) -> None:
        """Another process has committed this version. Reloading costs less than losing a commit."""
        self._cache.is_shared = True
        slot = self._cache.busy.get(key)
        if slot is None:
            self._cache.drop_idle(key, version)
        elif slot.workflow is None:  # A load under way may have begun too early.
            slot.confirmed_in = -1
        elif slot.latest_version == version:
            return
        elif slot.decided or slot.committing is not None or slot.undecided:
            slot.confirmed_in = -1
            self._want_commit(slot)
        elif _waits_only_for_close(slot, open_run_id):
            slot.newer_version = version
        else:
            slot.forget_state()
            self._decide(slot)

    def end_waits(self) -> None:
        self._waits_ended = True
        for slot in list(self._cache.busy.values()):
            for operation in [*slot.parked, *slot.undecided]:
                self._end_wait(slot, operation)

    def evict(self, key: Key) -> None:
        """Free the memory of a workflow whose rows were removed outside the write path."""
        self._cache.drop_idle(key, store.ABSENT)

    def cached(self, key: Key) -> Workflow | None:
        """For a hint only: it may be stale, or ahead of the database."""
        return self._cache.peek(key)

    def count_cached(self) -> Counter[int]:
        return self._cache.count()

    @property
    def is_settled(self) -> bool:
        return not any(
            slot.undecided or slot.decided or slot.committing for slot in self._cache.busy.values()
        )

    async def flush(self, namespace: Namespace) -> None:
        """Return once all that is queued now has had its turn to be loaded, and to be committed."""
        for likely_new in (False, True):
            with suppress(ServiceError):  # No workflow has the empty ID.
                await self.run(namespace, "", lambda _: None, likely_new=likely_new)

    def abandon(self) -> None:
        """Answer whatever is left, once the loops have stopped."""
        for slot in list(self._cache.busy.values()):
            self._fail(slot, Unavailable("the engine has stopped"))

    def _end_wait(self, slot: Slot, operation: Operation) -> None:
        operation.patient = False
        if operation in slot.parked:
            del slot.parked[operation]
            if not operation.reply.done():
                operation.reply.set_result(WAIT)
            self._cache.put_back(slot)

    # Deciding

    def _decide(self, slot: Slot) -> None:
        if slot.deciding:  # A lease, submitted from within the loop below.
            return
        slot.deciding = True
        try:
            while slot.undecided and (workflow := slot.workflow) and not slot.needs:
                self._step(slot, workflow, slot.undecided.popleft())
                if not slot.undecided and workflow.ready and slot.workflow:
                    ready, workflow.ready = workflow.ready, []
                    workflow.changes.ready += ready
                    self._listener.tasks_ready(workflow, ready)
        finally:
            slot.deciding = False
        # A wait on a version confirmed since the last alarm can leave the checking to the next.
        if slot.decided or (slot.parked and slot.confirmed_in != self._cache.alarms):
            self._want_commit(slot)
        if not slot.undecided:
            self._cache.put_back(slot)
        elif slot.conflicts >= CONFLICTS_BEFORE_LOCKING:
            self._to_lock[slot] = None
            self._commits_due.set()
        elif slot.workflow or slot.committing is None:  # Or else reload once that commit ends.
            self._to_load[slot] = None
            (self._commits_due if self._cache.is_shared else self._loads_due).set()

    def _step(self, slot: Slot, workflow: Workflow, operation: Operation) -> None:
        if operation.reply.done():  # Its caller left, or has had an early reply.
            return
        operation.result = operation.error = None
        workflow.begin_step(operation.namespace, self._clock.now())
        try:
            operation.result = operation.rule(workflow)
            workflow.end_step()
        except Exception as error:
            if workflow.step_changed or not isinstance(error, NotLoaded | ServiceError):
                # Our own fault, and the state may be half changed. Keep it out of the database.
                log.exception("rule_failed", extra={"workflow_id": workflow.id})
                operation.answer(ServiceError("internal error; the server's log has the cause"))
                slot.forget_state()
                self._listener.lost_track()
                return
            if isinstance(error, NotLoaded):
                slot.wait_for(error.with_traceback(None), operation, workflow)
                return
            operation.error = error
        if operation.result is WAIT and operation.patient:
            slot.parked[operation] = None
            return
        if slot.is_fresh_for(operation):
            slot.conflicts = 0
            operation.answer()
            return
        slot.decided.append(operation)
        if operation.fence and not operation.error:
            slot.fence = operation.fence
        if operation.early and not operation.error and operation.early(operation.result):
            operation.answer()
        slot.stirred = slot.stirred or workflow.step_changed

    def _rouse(self, slot: Slot) -> None:
        """Run the waiting rules again: once a commit, however many steps the commit holds."""
        while slot.stirred and slot.parked and not slot.waits_in_vain:
            slot.undecided.extendleft(reversed(slot.parked))
            slot.parked, slot.stirred = {}, False
            self._decide(slot)
            self._to_commit.pop(slot, None)
        slot.stirred = False

    # Loading and committing

    async def _load_once(self) -> None:
        await self._loads_due.wait()
        await self._loader.load(_take(self._to_load, self._loads_due), self._database.read)

    def _want_commit(self, slot: Slot) -> None:
        self._to_commit[slot] = None
        self._commits_due.set()

    async def _commit_once(self) -> None:
        await self._commits_due.wait()
        to_load = []
        if self._cache.is_shared:
            await self._pace.gather()
            to_load = _take(self._to_load, self._loads_due)
            await self._loader.load([slot for slot in to_load if slot.needs], self._database.read)
        if self._to_lock:
            slot = next(iter(self._to_lock))
            del self._to_lock[slot]
            await self._commit_under_lock(slot)
        batch = self._seal(_take(self._to_commit, self._commits_due))
        if self._to_lock or (self._cache.is_shared and self._to_load):
            self._commits_due.set()
        if self._cache.is_shared:
            await self._commit_and_load(batch, [slot for slot in to_load if not slot.workflow])
        else:
            await self._commit(batch)
        for _ in range(TURNS_PER_STEP):  # Or the next commit would catch those callers halfway.
            await asyncio.sleep(0)

    async def _commit_and_load(self, batch: list[Sealed], to_load: list[Slot]) -> None:
        """In one round trip. If that fails, a load of their own tells the slots why."""
        self._pace.note_commit(len(batch) + len(to_load))
        asked = self._loader.begin(to_load)
        keys = [each.slot.key for each in asked]
        workflows = None
        if (rows := await self._commit(batch, keys)) is not None:
            with suppress(Exception):
                workflows = store.assemble(keys, rows)
        if workflows is None:
            await self._loader.load(to_load, self._database.read)
            return
        for each in asked:
            self._loader.end(each, workflows[each.slot.key])

    def _seal(self, slots: list[Slot]) -> list[Sealed]:
        batch = []
        for slot in slots:
            self._rouse(slot)
            workflow = slot.workflow
            if workflow is None or not (slot.decided or slot.parked):
                continue
            slot.committing, slot.decided = slot.decided, []
            slot.confirmed_in, slot.read_in = self._cache.alarms, 0
            changes = workflow.take_changes()
            try:
                write = store.prepare(workflow, changes, slot.version, slot.sizes)
            except Exception as error:
                self._fail(slot, refusal_for(error, "write_failed"))
                continue
            mail = letters.addressed_to(workflow, changes.mail) if changes.mail else {}
            batch.append(Sealed(slot, workflow, write, changes, mail, slot.fence))
            slot.fence = None
        return batch

    async def _commit(self, batch: list[Sealed], wanted: Sequence[Key] = ()) -> list[Row] | None:
        """Return the rows of the `wanted` workflows, or None if they were not read."""
        if not batch:
            return None
        version = self._ids.nonce()
        run = self._database.write if any(sealed.write for sealed in batch) else self._database.read
        try:
            current, fetched = await run(plans.commit(batch, version, wanted))
        except Exception as error:
            if len(batch) + len(wanted) > 1 and not isinstance(error, Unavailable):
                for sealed in batch:  # Find the bad one.
                    await self._commit([sealed])
            else:
                self._fail_all(batch, error)
            return None
        self._conclude(batch, current, version)
        return fetched

    async def _commit_under_lock(self, slot: Slot) -> None:
        if not slot.undecided:
            return
        version = self._ids.nonce()
        try:
            async with self._database.transaction() as run:
                if self._environment.routing().gates:  # In the order of every other commit.
                    await run(meters.lock_namespace(slot.key[0]))
                await run(store.versions([slot.key], lock=True))
                slot.forget_state()
                while slot.undecided and not slot.decided:
                    await self._loader.load([slot], run)
                batch = self._seal([slot])
                current, _ = await run(plans.commit(batch, version))
        except Exception as error:
            self._fail(slot, refusal := refusal_for(error, "write_failed"))
            self._listener.commit_failed(refusal)
        else:
            self._conclude(batch, current, version)

    def _conclude(self, batch: list[Sealed], current: set[Key], version: int) -> None:
        earliest_due = 0
        for slot, workflow, write, changes, mail, _ in batch:
            operations, slot.committing = slot.committing or [], None
            if slot.key not in current:
                slot.conflicts += 1
                slot.forget_state()
                slot.undecided.extendleft(reversed(operations))
                if any(each.early and each.reply.done() for each in slot.undecided):
                    self._listener.lease_misled()
                self._decide(slot)
                continue
            slot.conflicts = 0
            for operation in operations:
                operation.answer()
            if write:
                slot.version = version
                earliest_due = tightest(earliest_due, write.earliest_due)
                self._listener.workflow_committed(workflow, version, changes)
            if changes.ready:
                self._listener.tasks_ready(workflow, changes.ready)
            if mail:
                self._listener.mail_committed(workflow.namespace, workflow.id, mail)
            if slot.undecided:
                self._decide(slot)
            else:
                self._cache.put_back(slot)
        if earliest_due:
            self._listener.deadline_committed(earliest_due)

    def _fail_all(self, batch: list[Sealed], error: Exception) -> None:
        # The commit may yet land, even after a re-read, so its operations cannot be redone here.
        refusal = refusal_for(error, "write_failed")
        for sealed in batch:
            self._fail(sealed.slot, refusal)
        self._listener.commit_failed(refusal)

    def _fail(self, slot: Slot, error: ServiceError) -> None:
        slot.forget_state()
        slot.undecided.extendleft(slot.committing or ())
        slot.committing = None
        self._loader.refuse(slot, error)


def _waits_only_for_close(slot: Slot, open_run_id: str) -> bool:
    run = slot.workflow.current if slot.workflow else None
    return run is not None and run.run_id == open_run_id and all(o.for_close for o in slot.parked)


def _take(slots: dict[Slot, None], more: asyncio.Event) -> list[Slot]:
    taken = list(islice(slots, BATCH_WORKFLOWS))
    for slot in taken:
        del slots[slot]
    if not slots:
        more.clear()
    return taken
