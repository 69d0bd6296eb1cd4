"""What a repair, a rebuild or retention would do, and has done."""

from datetime import datetime
from typing import Literal

from perdure.api.vocabulary import Flaw
from perdure.operator.reports import Report
from perdure.operator.reports.metrics import RepairMetrics

# That retention lists, or deletes, in one call.
MOST_RUNS = 10_000


class FlawedRun(Report, frozen=True):
    workflow_id: str | None
    run_id: str
    problem: str


class RepairPolicy(Report, frozen=True):
    scan_limit: int
    overdue_after_seconds: int


class RepairStatus(Report, frozen=True):
    policy: RepairPolicy
    candidates: RepairMetrics
    # The oldest of the runs that have lost a way to go on.
    runs: list[FlawedRun]


class Repaired(Report, frozen=True):
    workflow_id: str
    run_id: str
    restored: list[str]


class Failure(Report, frozen=True):
    workflow_id: str
    run_id: str | None
    message: str


class RepairPass(Report, frozen=True):
    examined_runs: int
    selected_existing_task_candidates: int
    selected_missing_task_candidates: int
    selected_total_candidates: int
    repaired_existing_tasks: int
    repaired_missing_tasks: int
    repairs: list[Repaired]
    existing_task_failures: list[Failure]
    missing_run_failures: list[Failure]
    # Set if open runs are left to examine: pass it to the next call.
    cursor: str | None


class RunRepair(Repaired, frozen=True):
    outcome: Literal["repair_dispatched", "repair_not_needed"]
    command_status: str = "accepted"


class Rebuild(Report, frozen=True):
    """What one call found and did. A dry run counts what it would have done."""

    dry_run: bool
    # It took up a rebuild that had been interrupted.
    resumed: bool
    # Of the whole rebuild. Only its first call counts the total.
    runs_done: int
    runs_total: int | None
    # How many runs had each flaw.
    found: dict[Flaw, int]
    rebuilt: int
    pruned: int
    # Set if there is more to do: pass it to the next call.
    cursor: str | None


class RetentionPolicy(Report, frozen=True):
    namespace: str
    retention_mode: Literal["bounded", "forever"]
    retention_days: float | None
    # Runs that closed before this have expired.
    cutoff: datetime | None


class RetentionStatus(RetentionPolicy, frozen=True):
    # As far as the limit. With `scan_pressure`, more have expired.
    expired_run_count: int
    expired_run_ids: list[str]
    scan_limit: int
    scan_pressure: bool


class Pruning(Report, frozen=True):
    run_id: str
    outcome: Literal["pruned", "skipped", "failed"]
    reason: str | None = None


class RetentionPass(RetentionPolicy, frozen=True):
    processed: int
    pruned: int
    skipped: int
    failed: int
    results: list[Pruning]
    # More runs have expired, so another pass is due.
    scan_pressure: bool
    # How much smaller the database became. The last pass gives the space back.
    freed_bytes: int
