"""What operators are told about a queue."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

from perdure.api.vocabulary import BreakerState
from perdure.operator.reports import Report

TaskKind = Literal["workflow", "activity"]


class QueueStatus(StrEnum):
    """From the best to the worst."""

    ACCEPTING = "accepting"
    SATURATED = "saturated"
    THROTTLED = "throttled"
    NO_SLOTS = "no_slots"
    NO_ACTIVE_WORKERS = "no_active_workers"
    UNAVAILABLE = "unavailable"


BLOCKING = (QueueStatus.NO_SLOTS, QueueStatus.NO_ACTIVE_WORKERS, QueueStatus.UNAVAILABLE)


class PollerStats(Report, frozen=True):
    active_count: int
    stale_count: int
    stale_after_seconds: int


class TaskStats(Report, frozen=True):
    ready_count: int
    leased_count: int
    expired_lease_count: int
    delayed_count: int
    # Those of the delayed that a circuit breaker holds back.
    held_count: int
    compatibility_blocked_count: int
    oldest_ready_at: datetime | None


class QueueStats(Report, frozen=True):
    approximate_backlog_count: int
    # As in "2m05s". None without a backlog.
    approximate_backlog_age: str | None
    approximate_backlog_age_seconds: float | None
    tasks_added_last_minute: int
    tasks_dispatched_last_minute: int
    pollers: PollerStats
    workflow_tasks: TaskStats
    activity_tasks: TaskStats


class QueueRepair(Report, frozen=True):
    candidates: int
    dispatch_failed: int
    expired_leases: int
    dispatch_overdue: int
    oldest_dispatch_failed_at: datetime | None
    max_dispatch_failed_age_ms: int
    oldest_lease_expired_at: datetime | None
    max_lease_expired_age_ms: int
    oldest_dispatch_overdue_since: datetime | None
    max_dispatch_overdue_age_ms: int


class TaskAdmission(Report, frozen=True):
    """A limit that is not set is None, and so are the figures that go with it."""

    status: QueueStatus
    # One sentence on why it has that status.
    reason: str
    active_worker_count: int
    # None if a worker has not said how many it has.
    configured_slot_count: int | None
    available_slot_count: int | None
    leased_count: int
    ready_count: int
    budget_source: str = "worker_heartbeats"
    paused_at: datetime | None = None
    pause_reason: str | None = None
    max_tasks_per_second: float | None = None
    server_budget_source: str | None = None
    server_max_active_leases_per_queue: int | None = None
    server_active_lease_count: int | None = None
    server_remaining_active_lease_capacity: int | None = None
    server_max_dispatches_per_minute: int | None = None
    server_dispatch_count_this_minute: int | None = None
    server_remaining_dispatch_capacity: int | None = None
    server_max_active_leases_per_namespace: int | None = None
    server_namespace_active_lease_count: int | None = None
    server_remaining_namespace_active_lease_capacity: int | None = None
    server_max_dispatches_per_minute_per_namespace: int | None = None
    server_namespace_dispatch_count_this_minute: int | None = None
    server_remaining_namespace_dispatch_capacity: int | None = None
    server_lock_required: bool = False
    # False while that lock cannot be had.
    server_lock_supported: bool = True


class QueueAdmission(Report, frozen=True):
    workflow_tasks: TaskAdmission
    activity_tasks: TaskAdmission


class QueueSummary(Report, frozen=True):
    """An entry of `queue_visibility.task_queues`."""

    name: str
    namespace: str
    # The worse of the two kinds of task, leaving out one that the queue is not used for.
    status: QueueStatus
    reason: str
    stats: QueueStats
    repair: QueueRepair
    admission: QueueAdmission
    diagnostics: list[Literal["no_compatible_worker_for_task"]]

    @property
    def is_blocking(self) -> bool:
        return self.status in BLOCKING or bool(self.diagnostics)


class PollerReport(Report, frozen=True):
    worker_id: str
    identity: str
    build_id: str | None
    runtime: str | None
    sdk_version: str | None
    status: Literal["active", "draining", "stale"]
    last_heartbeat_at: datetime
    task_kinds: list[TaskKind]
    max_concurrent_workflow_tasks: int | None
    max_concurrent_activity_tasks: int | None


class LeaseReport(Report, frozen=True):
    task_type: TaskKind
    workflow_id: str
    run_id: str
    activity_id: str | None
    activity_type: str | None
    attempt: int
    lease_owner: str | None
    leased_at: datetime
    lease_expires_at: datetime
    is_expired: bool


class BreakerReport(Report, frozen=True):
    activity_type: str
    state: BreakerState
    consecutive_failures: int
    threshold: int
    cooldown_seconds: float
    opened_at: datetime | None
    next_probe_at: datetime | None


class QueueDetail(QueueSummary, frozen=True):
    pollers: list[PollerReport]
    # Up to 100 of each kind: those that expire first.
    current_leases: list[LeaseReport]
    breakers: list[BreakerReport]


class QueueList(Report, frozen=True):
    namespace: str
    generated_at: datetime
    task_queues: list[QueueSummary]


class NamespaceLimit(Report, frozen=True):
    kind: TaskKind
    max_active_leases: int | None
    active_lease_count: int | None
    max_dispatches_per_minute: int | None
    dispatch_count_this_minute: int | None


class NamespaceLimits(Report, frozen=True):
    namespace: str
    limits: list[NamespaceLimit]
