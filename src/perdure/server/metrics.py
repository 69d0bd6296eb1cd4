"""`/metrics`, for Prometheus. No label holds a queue, a workflow's ID or anything else that a
caller can make up, so the number of series follows only the number of namespaces.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace
from datetime import datetime
from typing import get_args

lazy import prometheus_client
lazy from prometheus_client import PROCESS_COLLECTOR, generate_latest
lazy from prometheus_client.metrics_core import (
    CounterMetricFamily,
    GaugeMetricFamily,
    HistogramMetricFamily,
)

from perdure.api.errors import PermissionDenied
from perdure.core import marks
from perdure.core.marks import Mark
from perdure.core.records import Namespace
from perdure.core.time import SECOND
from perdure.engine.crews import KINDS
from perdure.operator import health
from perdure.operator.alerts import Family
from perdure.operator.desk import Desk
from perdure.operator.findings import METRICS, STATUSES, Metric, Sample
from perdure.operator.health import Examination
from perdure.operator.operations import ANY_NODE, operation
from perdure.operator.queue_states import KIND_NAMES
from perdure.operator.reports import age_ms
from perdure.operator.reports.health import Health
from perdure.operator.reports.queues import QueueStatus, TaskKind
from perdure.operator.stats import Reading
from perdure.sdk.meters import WorkerCollector
from perdure.store.tallies import Counts

KIND = {"kind": get_args(TaskKind)}
ENDINGS = {mark.name.removeprefix("RUN_").lower(): mark for mark in marks.OF_ENDING.values()}

# Of the whole fleet: every node gives the same, so take `max` over nodes.
HEALTH = Metric("perdure_health_status", "0 is ok, 1 a warning and 2 an error.")
CHECK = Metric("perdure_health_check_status", "The same, for each check.", labels={"check": None})
ALERTS = Metric(
    "perdure_alerts",
    "Coordination alerts.",
    labels={"family": tuple(Family), "status": ("warning", "error")},
)
TASKS = Metric("perdure_tasks", "Tasks.", labels=KIND | {"state": ("ready", "delayed", "leased")})
BACKLOG_AGE = Metric("perdure_backlog_age_seconds", "The oldest ready task's wait.", labels=KIND)
UNHEALTHY = Metric("perdure_unhealthy_tasks", "Tasks with an expired lease or a bad dispatch.")
EXPIRED_AGE = Metric("perdure_expired_lease_age_seconds", "How long ago the oldest lease ran out.")
BLOCKED = Metric("perdure_compatibility_blocked_tasks", "Tasks whose build has no worker.")
PENDING_STARTS = Metric("perdure_pending_starts", "Runs whose first task no worker has taken.")
START_AGE = Metric("perdure_pending_start_age_seconds", "The longest wait of those.")
QUEUES = Metric("perdure_task_queues", "Queues.", labels={"status": tuple(QueueStatus)})
WORKERS = Metric("perdure_workers", "Workers.", labels={"status": ("active", "stale")})
UNCOVERED = Metric("perdure_uncovered_queues", "Queues with tasks that no worker may take.")
REPAIR = Metric("perdure_repair_candidates", "Overdue tasks, and runs with no way to go on.")
REBUILD = Metric("perdure_projections_needing_rebuild", "Runs whose projection has drifted.")
BACKUP = Metric("perdure_last_backup_timestamp_seconds", "When the last backup was taken, or 0.")
REHEARSAL = Metric("perdure_last_rehearsal_timestamp_seconds", "When one was last tried, or 0.")

# Of this process, since it started: take `sum` over nodes.
DATABASE_UP = Metric("perdure_database_up", "1 if this node can read and write its database.")
CACHED = Metric("perdure_cached_workflows", "Workflows in this node's memory.")
ADDED = Metric("perdure_tasks_added_total", "Tasks that joined a queue.", "counter", KIND)
DISPATCHED = Metric("perdure_tasks_dispatched_total", "Tasks that workers took.", "counter", KIND)
FAILED = Metric("perdure_tasks_failed_total", "Attempts that failed.", "counter", KIND)
EXPIRED = Metric("perdure_leases_expired_total", "Attempts that got no answer in time.", "counter")
STARTED = Metric("perdure_runs_started_total", "Runs that began.", "counter")
CLOSED = Metric("perdure_runs_closed_total", "Runs that ended.", "counter", {"status": ENDINGS})


class _Page:
    def __init__(self, families: Iterable[prometheus_client.Metric]) -> None:
        self._families = families

    def collect(self) -> Iterable[prometheus_client.Metric]:
        return self._families


@operation("GET /metrics", served_by=ANY_NODE, node_wide=True)
async def read_metrics(desk: Desk, namespace: str | None = None) -> str:
    """Give Prometheus the metrics of one namespace, or of every one that the token is for."""
    makers = {"gauge": GaugeMetricFamily, "counter": CounterMetricFamily}
    families = {
        metric: makers[metric.kind](metric.name, metric.help, labels=["namespace", *metric.labels])
        for metric in METRICS.values()
    }
    waits = HistogramMetricFamily(
        "perdure_schedule_to_start_seconds",
        "How long the tasks that this process handed out had waited.",
        labels=["namespace", "kind"],
    )
    tallies, backend = desk.node.tallies, await health.probe_backend(desk)
    visible, cached = await _visible(desk, namespace), desk.node.writer.count_cached()
    for each in visible:
        found = await health.examine(replace(desk, namespace=each), backend, health.USUAL_PATIENCE)
        own = *_of_process(tallies.own(each.id)), CACHED(cached[each.id])
        for metric, value, labels in (*_of_fleet(found), *own):
            families[metric].add_metric([each.name, *(labels[n] for n in metric.labels)], value)
        for kind, mark in zip(KIND["kind"], marks.DISPATCHED, strict=True):
            histogram = tallies.own_waits(each.id, mark)
            waits.add_metric([each.name, kind], histogram.buckets(), histogram.total / SECOND)
    names = {each.name for each in visible}
    workers = WorkerCollector(lambda via: via.service is desk.engine and via.namespace in names)
    page = [*families.values(), waits, *workers.collect(), *PROCESS_COLLECTOR.collect()]
    return generate_latest(_Page(page)).decode()


async def _visible(desk: Desk, only: str | None) -> list[Namespace]:
    """From memory, so that a scrape can report an outage."""
    if only is None:
        known = desk.node.namespaces.known
        return [each for each in known if not each.deleted_at and desk.may_see(each.name)]
    if not desk.may_see(only):
        raise PermissionDenied(f"the token is not for the namespace {only!r}")
    return [await desk.node.namespaces.named(only)]


def _of_fleet(found: Examination) -> Iterator[Sample]:
    """What cannot be read has no sample."""
    yield DATABASE_UP(found.reading is not None)
    yield HEALTH(STATUSES.index(found.health.status))
    for check in found.health.checks:
        if check.data.get("available", True):
            yield CHECK(STATUSES.index(check.status), check=check.name)
    if found.reading:
        yield from _of_health(found.health)
        yield from _of_reading(found.reading)
    yield from found.samples


def _of_health(report: Health) -> Iterator[Sample]:
    raised = [(alert.family, alert.status) for alert in report.coordination_alerts]
    for family in Family:
        for status in STATUSES[1:]:
            yield ALERTS(raised.count((family, status)), family=family, status=status)
    states = [queue.status for queue in report.queue_visibility.task_queues]
    for state in QueueStatus:
        yield QUEUES(states.count(state), status=state)
    if report.recovery:
        backup, rehearsal = report.recovery.last_backup, report.recovery.last_restore_rehearsal
        yield BACKUP(_seconds(backup.taken_at if backup else None))
        yield REHEARSAL(_seconds(rehearsal.finished_at if rehearsal else None))


def _of_reading(reading: Reading) -> Iterator[Sample]:
    for each in KINDS:
        tasks, kind = reading.census.whole.of(each), KIND_NAMES[each]
        yield TASKS(tasks.ready.tasks, kind=kind, state="ready")
        yield TASKS(tasks.delayed.tasks, kind=kind, state="delayed")
        yield TASKS(tasks.leased.tasks, kind=kind, state="leased")
        yield BACKLOG_AGE(age_ms(tasks.ready.oldest_at, reading.census.taken_at) / 1000, kind=kind)
    yield UNHEALTHY(reading.backlog.unhealthy_tasks)
    yield EXPIRED_AGE(reading.tasks.max_lease_expired_age_ms / 1000)
    yield BLOCKED(reading.backlog.compatibility_blocked_tasks)
    yield PENDING_STARTS(reading.starts.pending_runs)
    yield START_AGE(reading.starts.max_pending_ms / 1000)
    yield WORKERS(reading.workers.active_workers, status="active")
    yield WORKERS(reading.workers.stale_workers, status="stale")
    yield UNCOVERED(len(reading.workers.uncovered_queues))
    yield REPAIR(reading.integrity.repair.total_candidates)
    yield REBUILD(reading.integrity.projections.needs_rebuild)


def _of_process(counts: Counts) -> Iterator[Sample]:
    failed = Mark.WORKFLOW_TASK_FAILED, Mark.ACTIVITY_TASK_FAILED
    for metric, by_kind in ((ADDED, marks.ADDED), (DISPATCHED, marks.DISPATCHED), (FAILED, failed)):
        for kind, mark in zip(KIND["kind"], by_kind, strict=True):
            yield metric(counts.of(mark).times, kind=kind)
    yield EXPIRED(counts.of(Mark.LEASE_EXPIRED).times)
    yield STARTED(counts.of(Mark.RUN_STARTED).times)
    for status, mark in ENDINGS.items():
        yield CLOSED(counts.of(mark).times, status=status)


def _seconds(moment: datetime | None) -> float:
    return moment.timestamp() if moment else 0
