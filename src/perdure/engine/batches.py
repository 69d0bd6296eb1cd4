"""The service that works through batch operations, a page of targets at a time.

Any process may take the next page. It holds the batch for `LEASE`, after which another takes over.
"""

import asyncio
import logging
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from perdure.api.errors import (
    AlreadyExists,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
    ServiceError,
    Unavailable,
)
from perdure.core import batch_sweeps, batches
from perdure.core.batches import Batch, Progress, Request, Target
from perdure.core.conditions import Filter
from perdure.core.records import Namespace
from perdure.core.time import LONGEST, SECOND, Instant
from perdure.core.workflow import WAIT
from perdure.engine import resets, search
from perdure.engine.alarm import NEVER, Alarm
from perdure.engine.clock import Clock
from perdure.engine.ids import Ids
from perdure.engine.namespaces import Namespaces
from perdure.engine.writer import Writer
from perdure.store import batches as store
from perdure.store.database import Database
from perdure.store.search.pages import Found

log = logging.getLogger("perdure.engine")

LEASE = 5 * SECOND
PATIENCE_S = 2


class Batches:
    def __init__(
        self, database: Database, writer: Writer, namespaces: Namespaces, clock: Clock, ids: Ids
    ) -> None:
        self._database = database
        self._writer = writer
        self._namespaces = namespaces
        self._clock = clock
        self._ids = ids
        self.alarm = Alarm(clock, self.advance_once)

    async def start(self, namespace: Namespace, request: Request) -> None:
        batches.check(request)
        now = self._clock.now()
        total = len(batches.listed_in(request)) or await search.count(
            self._database, namespace, (await self._sweeps(namespace, request, now))[0]
        )
        kind = batches.TYPES[batches.kind_of(request)]
        progress = Progress(self._ids.uuid(now), kind, total, cursor=b"")
        progress = await self._turn_page(namespace, request, progress, now)
        batch = Batch(namespace.id, request.job_id, now, progress)
        if not await self._database.write(store.insert(batch, request.SerializeToString())):
            _, earlier = await self.find(namespace, request.job_id)
            if earlier != request:  # Or else this is a retry, as the call has no request ID.
                raise AlreadyExists(f"the batch job ID {request.job_id!r} is taken")
        self.alarm.expect()

    async def find(self, namespace: Namespace, job_id: str) -> tuple[Batch, Request]:
        if found := await self._database.read(store.load(namespace.id, job_id)):
            return found[0], Request.FromString(found[1])
        raise NotFound(f"batch job {job_id!r} not found")

    async def advance_once(self, now: Instant) -> Instant:
        """Act on one page of the batch that is due first. Return when to look again."""
        soonest = await self._database.read(store.soonest())
        if soonest is None:
            return NEVER
        due_at, namespace_id, job_id = soonest
        if due_at > now:
            return due_at
        claim = store.claim(namespace_id, job_id, now, now + LEASE, self._ids.nonce())
        if claimed := await self._database.write(claim):
            batch, request = claimed[0], Request.FromString(claimed[1])
            progress = await self._work(await self._namespaces.by_id(namespace_id), batch, request)
            rest = min(int(len(batch.progress.page) / batches.rate_of(request) * SECOND), LONGEST)
            await self._database.write(
                store.advance(batch, progress, now + rest, self._clock.now())
            )
        return now

    async def _work(self, namespace: Namespace, batch: Batch, request: Request) -> Progress:
        progress = batch.progress
        by_workflow = defaultdict(list)
        for target in progress.page:
            by_workflow[target.workflow_id].append(target)

        async def in_order(targets: list[Target]) -> int:
            return sum([await self._try(namespace, request, progress.uuid, t) for t in targets])

        try:
            done = sum(await asyncio.gather(*map(in_order, by_workflow.values())))
        except Unavailable, ResourceExhausted:
            return progress  # The whole page again, which is safe.
        completed, failed = progress.completed + done, progress.failed + len(progress.page) - done
        progress = replace(progress, completed=completed, failed=failed, page=())
        try:
            progress = await self._turn_page(namespace, request, progress, batch.started_at)
        except InvalidArgument as error:  # A search attribute has been removed.
            return replace(progress, cursor=None, error=str(error))
        if progress.is_over:  # Runs may have left the filter since they were counted.
            return replace(progress, total=completed + failed)
        return progress

    async def _try(self, namespace: Namespace, request: Request, uuid: str, target: Target) -> bool:
        try:
            await self._act(namespace, request, uuid, target)
        except Unavailable, ResourceExhausted:
            raise
        except ServiceError as error:
            about = {"job_id": request.job_id, "workflow_id": target.workflow_id}
            log.warning("batch_target_failed", extra={**about, "reason": str(error)})
            return False
        return True

    async def _act(self, namespace: Namespace, request: Request, uuid: str, target: Target) -> None:
        if not target.run_id:
            raise NotFound("workflow execution not found")
        if not request.HasField("reset_operation"):
            rule = partial(batches.act, request=request, uuid=uuid, target=target)
            if await self._writer.watch(namespace, target.workflow_id, rule, PATIENCE_S) is WAIT:
                raise ResourceExhausted("the workflow is closing")
            return
        reset = batches.reset_request(request, uuid)
        reset.workflow_execution.workflow_id = target.workflow_id
        reset.workflow_execution.run_id = target.run_id
        if not reset.workflow_task_finish_event_id:
            first = batches.resets_to_first_task(request)
            reset.workflow_task_finish_event_id = await resets.find_point(
                self._database, self._writer, namespace, reset.workflow_execution, first=first
            )
        await resets.reset(self._database, self._writer, namespace, reset)

    async def _turn_page(
        self, namespace: Namespace, request: Request, progress: Progress, began_at: Instant
    ) -> Progress:
        """Read the targets at the cursor, and move it on."""
        if progress.cursor is None:
            return progress
        size = batches.page_size(request)
        if listed := batches.listed_in(request):
            first = int(progress.cursor or 0)
            page = await asyncio.gather(
                *(
                    self._writer.run(
                        namespace, e.workflow_id, partial(batches.resolve, run_id=e.run_id)
                    )
                    for e in listed[first : first + size]
                )
            )
            following = b"%d" % (first + size) if first + size < len(listed) else None
            return replace(progress, page=tuple(page), cursor=following)
        sweeps = await self._sweeps(namespace, request, began_at)
        cursor, sweep, page = progress.cursor, progress.sweep, []
        while sweep < len(sweeps):
            runs, cursor = await search.page(self._database, namespace, sweeps[sweep], size, cursor)
            if sweep:
                page = await self._still_owed(namespace, request, progress.uuid, runs)
            else:
                page = [batches.target_of(workflow_id, run) for workflow_id, run in runs]
            sweep += not cursor
            if page or cursor:
                break
        following = cursor if sweep < len(sweeps) else None
        return replace(progress, page=tuple(page), cursor=following, sweep=sweep)

    async def _still_owed(
        self, namespace: Namespace, request: Request, uuid: str, runs: list[Found]
    ) -> list[Target]:
        rule = partial(batches.still_owed, request=request, uuid=uuid)
        targets = await asyncio.gather(
            *(
                self._writer.run(namespace, workflow_id, partial(rule, run=run))
                for workflow_id, run in runs
                if run.closed_at or run.run_id != run.first_run_id  # It has handed over, or taken.
            )
        )
        return [target for target in targets if target]

    async def _sweeps(
        self, namespace: Namespace, request: Request, began_at: Instant
    ) -> list[Filter]:
        wanted = await search.parse(self._database, namespace, request.visibility_query)
        return batch_sweeps.sweeps(wanted.condition, batches.kind_of(request), began_at)
