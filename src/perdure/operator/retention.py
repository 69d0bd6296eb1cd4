"""Retention: how long a namespace keeps closed runs, what is past that, and deleting it now."""

import re
from collections import Counter
from datetime import datetime
from functools import partial
from typing import Annotated, Literal

from msgspec import Meta
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import InvalidArgument
from perdure.core import fields, literals, namespaces
from perdure.core.records import Execution, Namespace
from perdure.core.time import DAY, LONGEST, Instant, put
from perdure.operator import walks
from perdure.operator.desk import Desk
from perdure.operator.reports import moment_if_any
from perdure.operator.reports.upkeep import MOST_RUNS, Pruning, RetentionPass, RetentionStatus
from perdure.store import inspection, summaries

FOREVER = "forever"

Limit = Annotated[int, Meta(ge=1, le=MOST_RUNS)]


async def retention_status(desk: Desk, limit: Limit = 100) -> RetentionStatus:
    """Say which runs are past the namespace's retention. It deletes nothing."""
    namespace, cutoff = await _policy(desk)
    expired = await desk.node.database.read(
        summaries.closed_before(namespace.id, cutoff, limit + 1)
    )
    run_ids = [run.run_id for run in expired[:limit]]
    policy = _describe(namespace, cutoff)
    return RetentionStatus(*policy, len(run_ids), run_ids, limit, len(expired) > limit)


async def set_retention(desk: Desk, period: str) -> RetentionStatus:
    """Keep closed runs for a period such as `30d` or `12h`, or `forever`."""
    request = rpc.UpdateNamespaceRequest(namespace=desk.namespace.name)
    put(request.config.workflow_execution_retention_ttl, _read_period(period))
    await desk.node.namespaces.change(desk.namespace, partial(namespaces.update, request=request))
    return await retention_status(desk)


async def retention_pass(
    desk: Desk,
    run_ids: Annotated[list[str], Meta(max_length=1000)] | None = None,
    limit: Limit = 1000,
) -> RetentionPass:
    """Delete expired runs now: the named ones, or else the oldest. No other run is deleted."""
    database = desk.node.database
    namespace, cutoff = await _policy(desk)
    results: dict[str, Pruning] = {}

    async def prune(runs: list[Execution]) -> int:
        outcomes = await desk.node.retention.expire(namespace, runs, cutoff)
        results.update((run_id, _result(run_id, each)) for run_id, each in outcomes.items())
        return sum(each is True for each in outcomes.values())

    more = False
    if run_ids is None:
        for _ in walks.turns():
            size = min(desk.node.retention.page, limit - len(results))
            page = await database.read(summaries.closed_before(namespace.id, cutoff, size + 1))
            more = len(page) > size
            if not (await prune(page[:size]) and more and len(results) < limit):
                break
    else:
        named = [fields.check_run_id(fields.check_id("run_id", each)) for each in run_ids][:limit]
        results = {run_id: Pruning(run_id, "skipped", "there is no such run") for run_id in named}
        stored = await database.read(inspection.load(results))
        await prune(
            [Execution(s.key[1], id_) for id_, s in stored.items() if s.key[0] == namespace.id]
        )
    outcomes = Counter(result.outcome for result in results.values())
    return RetentionPass(
        *_describe(namespace, cutoff),
        processed=len(results),
        pruned=outcomes["pruned"],
        skipped=outcomes["skipped"],
        failed=outcomes["failed"],
        results=list(results.values()),
        scan_pressure=more,
        freed_bytes=0 if more else await database.reclaim(),
    )


async def _policy(desk: Desk) -> tuple[Namespace, Instant]:
    """Read afresh, so that a retention which was just made longer is honoured."""
    namespace = await desk.node.namespaces.look_up(desk.namespace.name)
    return namespace, namespace.retention and max(0, desk.node.clock.now() - namespace.retention)


def _describe(
    namespace: Namespace, cutoff: Instant
) -> tuple[str, Literal["bounded", "forever"], float | None, datetime | None]:
    if not namespace.retention:
        return namespace.name, "forever", None, None
    return namespace.name, "bounded", namespace.retention / DAY, moment_if_any(cutoff)


def _result(run_id: str, outcome: bool | BaseException) -> Pruning:
    if isinstance(outcome, BaseException):
        return Pruning(run_id, "failed", str(outcome))
    if outcome:
        return Pruning(run_id, "pruned")
    return Pruning(run_id, "skipped", "it is not a closed run that is past the retention")


def _read_period(period: str) -> int:
    text = period.strip().lower()
    if text == FOREVER:
        return 0
    hint = f"write a retention as 30d, 12h or {FOREVER}"
    # Zero may mean "keep none" or "keep all". Ten years as 120m must not become two hours.
    ambiguous = InvalidArgument(f"{literals.excerpt(period)!r} is ambiguous: {hint}")
    if re.fullmatch(r"[0-9.]+\s*m?", text):
        raise ambiguous
    try:
        span = literals.length(text)
    except ValueError:
        raise InvalidArgument(f"{literals.excerpt(period)!r} is not a period: {hint}") from None
    if not span:
        raise ambiguous
    return min(span, LONGEST)
