"""`operator_metrics`: a namespace's durable facts, gathered from the parts that keep them."""

from collections import defaultdict
from datetime import datetime
from typing import Any, NamedTuple

from perdure.api.errors import Unavailable
from perdure.core import marks
from perdure.core.time import Instant
from perdure.engine import census
from perdure.engine.census import Census, Count
from perdure.operator import integrity, workers
from perdure.operator.integrity import HistoryMetrics, Integrity, ProjectionMetrics, RepairMetrics
from perdure.operator.operations import ANY_NODE, Desk, operation
from perdure.operator.reports import Report, age_ms, moment, moment_if_any
from perdure.operator.run_totals import RunTotals, count_runs
from perdure.operator.runs import contracts
from perdure.operator.runs.contracts import ContractMetrics
from perdure.operator.workers import WorkerMetrics
from perdure.store.tallies import Counts


class BacklogMetrics(Report, frozen=True):
    runnable_tasks: int
    delayed_tasks: int
    leased_tasks: int
    tasks_added_last_minute: int
    tasks_dispatched_last_minute: int
    # Attempts that failed or whose lease ran out.
    tasks_failed_last_minute: int
    unhealthy_tasks: int
    repair_needed_runs: int
    compatibility_blocked_tasks: int
    oldest_compatibility_blocked_started_at: datetime | None
    max_compatibility_blocked_age_ms: int


class StartMetrics(Report, frozen=True):
    """A start commits with its run and its first task, so the three counts are equal."""

    pending_runs: int
    pending_commands: int
    ready_tasks: int
    oldest_pending_start_at: datetime | None
    max_pending_ms: int


class TaskMetrics(Report, frozen=True):
    ready_due: int
    oldest_ready_due_at: datetime | None
    max_ready_due_age_ms: int
    dispatch_overdue: int
    oldest_dispatch_overdue_since: datetime | None
    max_dispatch_overdue_age_ms: int
    dispatch_failed: int
    oldest_dispatch_failed_at: datetime | None
    max_dispatch_failed_age_ms: int
    lease_expired: int
    oldest_lease_expired_at: datetime | None
    max_lease_expired_age_ms: int


class OperatorMetrics(Report, frozen=True):
    # When the tasks were counted. A large count is shared between callers for a few seconds.
    generated_at: datetime
    runs: RunTotals
    backlog: BacklogMetrics
    starts: StartMetrics
    tasks: TaskMetrics
    workers: WorkerMetrics
    repair: RepairMetrics
    history: HistoryMetrics
    projections: ProjectionMetrics
    command_contracts: ContractMetrics
    # Of the node that answers.
    matching_role: dict[str, Any]


class Stats(Report, frozen=True):
    namespace: str
    available: bool
    reason: str | None
    operator_metrics: OperatorMetrics | None


class Reading(NamedTuple):
    """All that health and the metrics are worked out from."""

    census: Census
    # By queue, over the last minute.
    flows: defaultdict[str, Counts]
    integrity: Integrity
    contracts: ContractMetrics
    backlog: BacklogMetrics
    starts: StartMetrics
    tasks: TaskMetrics
    workers: WorkerMetrics


@operation(
    "GET /api/system/operator-metrics",
    "GET /waterline/api/stats",
    served_by=ANY_NODE,
    status=lambda stats: 200 if stats.available else 503,
)
async def read_stats(desk: Desk) -> Stats:
    """Count the backlog, starts, workers, repairs, histories and projections. 503 if it cannot."""
    try:
        metrics = await metrics_of(desk, await read(desk))
    except Unavailable as error:
        return Stats(desk.namespace.name, False, str(error), None)
    return Stats(desk.namespace.name, True, None, metrics)


async def metrics_of(desk: Desk, reading: Reading) -> OperatorMetrics:
    stored = reading.integrity
    return OperatorMetrics(
        moment(reading.census.taken_at),
        await count_runs(desk),
        reading.backlog,
        reading.starts,
        reading.tasks,
        reading.workers,
        stored.repair,
        stored.history,
        stored.projections,
        reading.contracts,
        desk.node.topology.describe_matching(),
    )


async def read(desk: Desk) -> Reading:
    node, namespace_id = desk.node, desk.namespace.id
    found = await census.take(node, namespace_id)
    flows = await node.tallies.by_queue(namespace_id)
    stored = await integrity.assess(desk)
    whole, now = found.whole, found.taken_at

    def in_last_minute(kinds: tuple[marks.Mark, ...]) -> int:
        return sum(flow.of(*kinds).times for flow in flows.values())

    workflow, activity = whole.workflow, whole.activity
    ready = workflow.ready.plus(activity.ready)
    backlog = BacklogMetrics(
        ready.tasks,
        workflow.delayed.tasks + activity.delayed.tasks,
        workflow.leased.tasks + activity.leased.tasks,
        in_last_minute(marks.ADDED),
        in_last_minute(marks.DISPATCHED),
        in_last_minute(marks.SETBACKS),
        whole.unhealthy,
        stored.repair_needed_runs,
        *_aged(workflow.blocked.plus(activity.blocked), now),
    )
    pending, since, pending_ms = _aged(workflow.starting, now)
    starts = StartMetrics(pending, pending, pending, since, pending_ms)
    tasks = TaskMetrics(
        *_aged(ready, now),
        *_aged(whole.dispatch_overdue, now),
        *_aged(whole.dispatch_failed, now),
        *_aged(workflow.expired.plus(activity.expired), now),
    )
    declared, fleet = await contracts.measure(desk), workers.measure(desk, found)
    return Reading(found, flows, stored, declared, backlog, starts, tasks, fleet)


def _aged(count: Count, now: Instant) -> tuple[int, datetime | None, int]:
    return count.tasks, moment_if_any(count.oldest_at), age_ms(count.oldest_at, now)
