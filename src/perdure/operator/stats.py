"""`operator_metrics`: a namespace's durable facts, gathered from the parts that keep them."""

from collections import defaultdict
from datetime import datetime
from typing import NamedTuple

from perdure.api.errors import Unavailable
from perdure.core import marks
from perdure.core.time import Instant
from perdure.engine import census
from perdure.engine.census import Census, Count
from perdure.operator import integrity, workers
from perdure.operator.desk import Desk
from perdure.operator.integrity import Integrity
from perdure.operator.reports import age_ms, moment, moment_if_any
from perdure.operator.reports.metrics import (
    BacklogMetrics,
    ContractMetrics,
    OperatorMetrics,
    StartMetrics,
    Stats,
    TaskMetrics,
    WorkerMetrics,
)
from perdure.operator.run_totals import count_runs
from perdure.operator.runs import contracts
from perdure.store.tallies import Counts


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
