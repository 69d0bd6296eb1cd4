"""What operators are told about a run, and about lists of runs."""

from datetime import datetime
from typing import Any, Literal

from perdure.api.contracts import Contract
from perdure.operator.reports import Report

Status = Literal[
    "running", "completed", "failed", "cancelled", "terminated", "continued_as_new", "timed_out"
]
Bucket = Literal["running", "completed", "failed"]
# "active" is every run that is not archived. "failed" includes those that timed out.
View = Literal["active", "running", "failed", "stuck", "archived", "all"]
TaskState = Literal["queued", "running", "backing_off", "paused", "held"]


class RunLink(Report, frozen=True):
    workflow_id: str
    run_id: str


class FailureReport(Report, frozen=True):
    type: str
    message: str
    stack_trace: str
    cause: FailureReport | None


class AttemptError(Report, frozen=True):
    attempt: int
    at: datetime
    worker: str
    type: str
    message: str


class Finding(Report, frozen=True):
    """One reason why a run is where it is."""

    code: str
    sentence: str
    next_step: str
    # The run is failing or unserved, rather than waiting as its code asks or for its turn.
    stuck: bool = False
    since: datetime | None = None
    task_queue: str | None = None
    # The workflow to look at next.
    related: RunLink | None = None


class RunSummary(Report, frozen=True, kw_only=True):
    workflow_id: str
    run_id: str
    workflow_type: str
    namespace: str
    task_queue: str
    status: Status
    status_bucket: Bucket
    started_at: datetime
    closed_at: datetime | None
    last_progress_at: datetime
    archived_at: datetime | None
    # So far, if it is running.
    duration_ms: int
    history_length: int
    history_size_bytes: int
    compatibility: str | None
    parent: RunLink | None
    memo: dict[str, Any]
    search_attributes: dict[str, Any]
    # In the list of stuck runs.
    why: Finding | None = None
    # In the list of one workflow's runs.
    run_number: int | None = None
    is_current_run: bool | None = None


class RunList(Report, frozen=True):
    workflows: list[RunSummary]
    next_page_token: str | None
    # There are more runs to read than `sort_at_most`, so only a sort by start was applied.
    too_many_to_sort: bool = False


class RunChain(Report, frozen=True):
    workflow_id: str
    run_count: int
    runs: list[RunSummary]
    next_page_token: str | None


class PendingActivity(Report, frozen=True, kw_only=True):
    activity_id: str
    activity_type: str
    scheduled_event_id: int
    task_queue: str
    state: TaskState
    attempt: int
    maximum_attempts: int | None
    scheduled_at: datetime
    started_at: datetime | None
    next_attempt_at: datetime | None
    worker: str | None
    last_heartbeat_at: datetime | None
    heartbeat_details: list[Any]
    cancel_requested: bool
    last_failure: FailureReport | None
    # The first, and the last few.
    errors: list[AttemptError]


class PendingWorkflowTask(Report, frozen=True):
    state: TaskState
    attempt: int
    scheduled_at: datetime
    started_at: datetime | None
    errors: list[AttemptError]


class PendingTimer(Report, frozen=True):
    timer_id: str
    fires_at: datetime


class PendingChild(Report, frozen=True):
    workflow_id: str
    run_id: str | None
    workflow_type: str


class Pending(Report, frozen=True):
    workflow_task: PendingWorkflowTask | None
    activities: list[PendingActivity]
    timers: list[PendingTimer]
    children: list[PendingChild]
    total: int


class Actions(Report, frozen=True, kw_only=True):
    """The commands that fit the run's state, whatever the caller's role."""

    can_signal: bool
    can_query: bool
    can_update: bool
    can_cancel: bool
    can_terminate: bool
    can_repair: bool
    can_reset: bool
    can_archive: bool


class RunDetail(RunSummary, frozen=True, kw_only=True):
    input: list[Any]
    output: Any
    failure: FailureReport | None
    # What whoever terminated it gave as the reason, or else its status once it has closed.
    closed_reason: str | None
    cancel_requested: bool
    attempt: int
    first_run_id: str
    previous_run_id: str | None
    # The run that followed by continue-as-new, a retry, cron or a reset.
    next_run_id: str | None
    root: RunLink | None
    schedule_id: str | None
    execution_timeout_seconds: float | None
    run_timeout_seconds: float | None
    execution_deadline_at: datetime | None
    run_deadline_at: datetime | None
    pending: Pending
    # None unless one is recorded. `read_contract` asks a worker in that case.
    contract: Contract | None
    actions: Actions


class Diagnosis(Report, frozen=True):
    workflow_id: str
    run_id: str
    status: Status
    why: Finding
    # The most pressing first, so `why` is the first of them.
    findings: list[Finding]
    pending: Pending
