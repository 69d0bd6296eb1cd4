"""The service that deletes closed runs once their retention has passed, and deleted namespaces."""

import asyncio
import random
from collections import defaultdict
from functools import partial

from msgspec.structs import replace

from perdure.api.errors import Damaged, Unavailable
from perdure.core import deletions
from perdure.core.records import Execution, Namespace
from perdure.core.time import SECOND, Instant
from perdure.engine.clock import Clock
from perdure.engine.duty import Duty
from perdure.engine.namespaces import Namespaces
from perdure.engine.writer import Writer
from perdure.store import batches, projections, retention, summaries
from perdure.store.database import Database
from perdure.store.duties import Fence

PAGE = 128
REST_S = 10.0
# By then every process has seen that a namespace is deleted, and has stopped adding to it.
NOTICE = 15 * SECOND

# By run ID: whether it was deleted, or why that failed.
type Outcomes = dict[str, bool | BaseException]


class Retention:
    def __init__(
        self, database: Database, writer: Writer, namespaces: Namespaces, duty: Duty, clock: Clock
    ) -> None:
        self._database = database
        self._writer = writer
        self._namespaces = namespaces
        self._duty = duty
        self._clock = clock
        self.page = PAGE
        # Passed over for the rest of a round, or they would fill every page.
        self._damaged: set[str] = set()

    async def serve_once(self) -> None:
        await asyncio.sleep(random.uniform(REST_S / 2, REST_S))
        is_wanted = any(each.retention or each.deleted_at for each in self._namespaces.known)
        if is_wanted and await self._duty.is_within_reach():
            self._damaged.clear()
            while await self.purge_once(self._clock.now()):
                pass

    async def purge_once(self, now: Instant) -> int:
        """Delete a page of what is due in each namespace. Return how much was dealt with.

        The duty is taken only once something is found, as taking it is a write.
        """
        deleted = 0
        # Read afresh, so that a retention which was just made longer is honoured.
        for namespace in await self._namespaces.refresh():
            if namespace.deleted_at:
                if now >= namespace.deleted_at + NOTICE:
                    deleted += await self._dismantle(namespace)
            elif namespace.retention:
                deleted += await self._expire(namespace, now - namespace.retention)
        return deleted

    async def expire(
        self,
        namespace: Namespace,
        runs: list[Execution],
        before: Instant,
        fence: Fence | None = None,
    ) -> Outcomes:
        """Delete those of the runs that closed before the instant."""
        outcomes = await self._delete(fence, namespace, runs, before)
        # A summary that is wrong would otherwise stay at the head of the expired for ever.
        if spared := {
            r.run_id: (namespace.id, r.workflow_id) for r in runs if not outcomes[r.run_id]
        }:
            await self._database.write(projections.rebuild(spared, spared))
            await self._database.write(projections.clear_remains(spared))
        return outcomes

    async def _expire(self, namespace: Namespace, before: Instant) -> int:
        oldest = summaries.closed_before(namespace.id, before, self.page + len(self._damaged))
        runs = [run for run in await self._database.read(oldest) if run.run_id not in self._damaged]
        jobs = await self._database.read(batches.closed_before(namespace.id, before, PAGE))
        if not ((runs or jobs) and (fence := await self._duty.hold())):
            return 0
        if jobs:
            await self._database.write(fence.guard(batches.remove(namespace.id, jobs)))
        outcomes = await self.expire(namespace, runs[: self.page], before, fence)
        damaged = [run_id for run_id, each in outcomes.items() if isinstance(each, Damaged)]
        self._damaged.update(damaged)
        return len(jobs) + len(damaged) + _deleted(outcomes)

    async def _dismantle(self, namespace: Namespace) -> int:
        # The row stays, so that its ID is never given to another. A new name frees the old one.
        retired_name = f"deleted-{namespace.uuid}"
        has_name = namespace.name != retired_name
        tables = await self._database.read(retention.bulky_tables_with_rows(namespace.id))
        runs = await self._database.read(retention.any_runs(namespace.id, self.page))
        if not ((has_name or tables or runs) and (fence := await self._duty.hold())):
            return 0
        if has_name:
            await self._database.write(fence.guard(retention.clear_namespace(namespace.id)))
            await self._namespaces.change(
                namespace, lambda found: replace(found, name=retired_name)
            )
        rows = 0
        for table in tables:
            page = retention.clear_page(namespace.id, table)
            rows += await self._database.write(fence.guard(page))
        return rows + _deleted(await self._delete(fence, namespace, runs, None))

    async def _delete(
        self,
        fence: Fence | None,
        namespace: Namespace,
        runs: list[Execution],
        before: Instant | None,
    ) -> Outcomes:
        run_ids = defaultdict(list)
        for run in runs:
            run_ids[run.workflow_id].append(run.run_id)
        write = partial(self._writer.run_fenced, fence) if fence else self._writer.run
        replies = await asyncio.gather(
            *(
                write(
                    namespace,
                    name,
                    partial(deletions.delete_all, run_ids=ids, closed_before=before),
                )
                for name, ids in run_ids.items()
            ),
            return_exceptions=True,
        )
        # A page of very long histories can be more than one transaction has time for.
        stalled = any(isinstance(reply, Unavailable) for reply in replies)
        self.page = 1 if stalled else min(2 * self.page, PAGE)
        outcomes: Outcomes = {
            run_id: reply if isinstance(reply, BaseException) else run_id in reply
            for ids, reply in zip(run_ids.values(), replies, strict=True)
            for run_id in ids
        }
        for run in runs:  # One damaged run has failed all of its ID's.
            if isinstance(outcomes[run.run_id], Damaged) and run_ids[run.workflow_id][1:]:
                outcomes |= await self._delete(fence, namespace, [run], before)
        return outcomes


def _deleted(outcomes: Outcomes) -> int:
    return sum(outcome is True for outcome in outcomes.values())
