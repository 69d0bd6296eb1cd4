"""Repairing runs, through the write path."""

import asyncio
from collections import defaultdict
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from perdure.api.errors import FailedPrecondition, ServiceError, Unavailable
from perdure.api.vocabulary import Flaw
from perdure.core import deadlines
from perdure.core.gaps import Gap
from perdure.core.mending import Mending, refile
from perdure.core.records import Namespace
from perdure.core.workflow import Workflow
from perdure.engine import histories
from perdure.engine.node import Node
from perdure.store.findings import Finding
from perdure.store.work import Due

ATTEMPTS = 10
# Their repairs share a commit. Each may hold a page of history meanwhile.
AT_ONCE = 16


class Outcome(NamedTuple):
    workflow_id: str
    run_id: str
    gaps: list[Gap]
    error: ServiceError | None


async def mend_runs(node: Node, namespace: Namespace, run_ids: Collection[str]) -> list[Outcome]:
    """Examine the runs, and mend those that need it. The others are not written to."""
    examined = await node.survey.examiner.examine(run_ids, afresh=True)
    turns = asyncio.Semaphore(AT_ONCE)

    async def mend(finding: Finding) -> Outcome:
        gaps = examined.gaps.get(finding.run_id, [])
        outcome = partial(Outcome, finding.workflow_id, finding.run_id, gaps)
        if finding.flaw is Flaw.BROKEN_HISTORY:
            return outcome(
                FailedPrecondition(f"{finding.detail}: restore a backup, or delete the run")
            )
        try:
            async with turns:
                await _mend(node, namespace, finding.workflow_id, Mending(finding.run_id, gaps))
        except ServiceError as refusal:
            return outcome(refusal)
        return outcome(None)

    flaws = Flaw.NO_RESUME_PATH, Flaw.BROKEN_HISTORY
    ours = [f for f in examined.findings if f.namespace_id == namespace.id and f.flaw in flaws]
    outcomes = await asyncio.gather(*map(mend, ours))
    await node.survey.examiner.examine([outcome.run_id for outcome in outcomes])
    return outcomes


async def expire_overdue(node: Node, namespace: Namespace, due: list[Due]) -> dict[str, str]:
    """Act on deadlines that were missed. Return the errors, by workflow ID."""
    item_ids = defaultdict(list)
    for item in due:
        item_ids[item.workflow_id].append(item.item_id)

    def expire(workflow: Workflow, ids: list[int]) -> None:
        refile(workflow)  # It may be only the row's deadline that is wrong.
        deadlines.expire(workflow, ids)

    outcomes = await asyncio.gather(
        *(
            node.writer.run(namespace, name, partial(expire, ids=ids))
            for name, ids in item_ids.items()
        ),
        return_exceptions=True,
    )
    return {name: str(error) for name, error in zip(item_ids, outcomes, strict=True) if error}


async def _mend(node: Node, namespace: Namespace, workflow_id: str, mending: Mending) -> None:
    for _ in range(ATTEMPTS):
        unread = await node.writer.run(namespace, workflow_id, mending.apply)
        if unread is None:
            return
        async for page in histories.pages(node.database, unread):
            mending.take(page.events)
    raise Unavailable("its history grows faster than it can be read; try again")
