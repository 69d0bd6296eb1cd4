"""A namespace in figures: as it stands, and over time."""

from datetime import datetime
from typing import Any, Literal

from perdure.operator.reports import Report

WindowName = Literal["minute", "hour", "day"]


class RunTotals(Report, frozen=True):
    total: int
    running: int
    completed: int
    failed: int
    cancelled: int
    terminated: int
    continued_as_new: int
    timed_out: int
    counted_at: datetime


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


class WorkerScope(Report, frozen=True):
    worker_id: str
    connection: str
    queue: str
    supported: list[str]
    supports_required: bool
    source: Literal["database", "cache"]
    recorded_at: datetime


class WorkerMetrics(Report, frozen=True):
    # The builds that are current or ramping, and those that waiting tasks are pinned to.
    required_compatibility: list[str]
    active_workers: int
    active_worker_scopes: int
    active_workers_supporting_required: int
    stale_workers: int
    # The queues with waiting tasks that no active worker may take.
    uncovered_queues: list[str]
    fleet: list[WorkerScope]


class Coverage(Report, frozen=True):
    """How much the figures beside it rest on. Until `complete`, they count part of the runs."""

    complete: bool
    runs_examined: int
    # Every run that was stored then has been examined since.
    examined_since: datetime | None
    last_step_at: datetime | None


class Drift(Report, frozen=True):
    """Each figure counts runs."""

    runs: int
    missing: int
    stale: int
    orphaned: int
    needs_rebuild: int
    oldest_missing_run_started_at: datetime | None
    max_missing_run_age_ms: int


class ProjectionMetrics(Report, frozen=True):
    run_summaries: Drift
    search_terms: Drift
    needs_rebuild: int
    coverage: Coverage


class RepairMetrics(Report, frozen=True):
    """An existing task is past its deadline and still there. A missing one is a run's lost row."""

    existing_task_candidates: int
    missing_task_candidates: int
    total_candidates: int
    selected_existing_task_candidates: int
    selected_missing_task_candidates: int
    selected_total_candidates: int
    oldest_task_candidate_due_at: datetime | None
    max_task_candidate_age_ms: int
    oldest_missing_run_started_at: datetime | None
    max_missing_run_age_ms: int
    scan_limit: int
    # There are more candidates than one pass takes.
    scan_pressure: bool
    coverage: Coverage


class HistoryMetrics(Report, frozen=True):
    events: int
    size_bytes: int
    max_event_count: int
    max_size_bytes: int
    continue_as_new_recommended_runs: int
    event_threshold: int
    size_bytes_threshold: int
    broken_runs: int
    orphaned_runs: int
    coverage: Coverage


class ContractMetrics(Report, frozen=True):
    """`operator_metrics.command_contracts`, of the oldest open runs."""

    inspected_runs: int
    # Whether those are all the open runs.
    inspected_all: bool
    recorded_runs: int
    # The embedded SDK wrote them, and recorded no contract.
    backfill_needed_runs: int
    # Another SDK wrote them. A worker is asked whenever their contract is wanted.
    on_demand_runs: int
    # No worker has completed a task of theirs.
    not_started_runs: int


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


class Point(Report, frozen=True):
    """What happened in the step that begins at `at`."""

    at: datetime
    tasks_added: int
    tasks_dispatched: int
    # Attempts that failed or whose lease ran out.
    tasks_failed: int
    runs_started: int
    runs_completed: int
    # With those that timed out.
    runs_failed: int
    # Null if no task was dispatched.
    mean_schedule_to_start_ms: float | None
    max_schedule_to_start_ms: float | None
    # The longest that a task was seen to have waited, whether or not it was then dispatched.
    max_backlog_age_ms: int


class Series(Report, frozen=True):
    window: WindowName
    step_seconds: int
    queue: str | None
    # Oldest first. The last step is still under way.
    points: list[Point]
