"""A run's history as operators read it: by event, by step, or whole."""

from datetime import datetime
from typing import Any, Literal

from perdure.operator.reports import Report
from perdure.operator.reports.runs import AttemptError, FailureReport, RunLink, Status

Kind = Literal["workflow", "workflow_task", "activity", "timer", "child", "signal", "update"]


class Event(Report, frozen=True):
    event_id: int
    # Temporal's name without "Execution", as in "WorkflowStarted" or "ActivityTaskScheduled".
    event_type: str
    timestamp: datetime
    # The event's attributes, under Temporal's names.
    payload: dict[str, Any]


class HistoryPage(Report, frozen=True):
    workflow_id: str
    run_id: str
    history_length: int
    events: list[Event]
    next_page_token: str | None


class Step(Report, frozen=True, kw_only=True):
    event_id: int
    kind: Kind
    name: str
    # "abandoned" if the run closed first.
    status: str = "running"
    scheduled_at: datetime
    # Of an activity's last attempt.
    started_at: datetime | None = None
    ended_at: datetime | None = None
    # When a timer fires, or an activity is next tried.
    due_at: datetime | None = None
    attempt: int | None = None
    worker: str | None = None
    input: list[Any] = []  # noqa: RUF012
    output: Any = None
    failure: FailureReport | None = None
    errors: list[AttemptError] = []  # noqa: RUF012
    child: RunLink | None = None


class Timeline(Report, frozen=True):
    workflow_id: str
    run_id: str
    # In the order in which they began.
    steps: list[Step]
    # For earlier steps.
    next_page_token: str | None


class Redaction(Report, frozen=True):
    applied: bool
    policy: Literal["none", "fields", "payloads"]
    fields: list[str]
    # How many payloads and texts it changed. Zero suggests a mistyped name.
    redacted_count: int


class Integrity(Report, frozen=True):
    algorithm: Literal["sha256"]
    # Of the document without `integrity`, as compact UTF-8 JSON with sorted keys.
    checksum: str


class Export(Report, frozen=True, kw_only=True):
    schema: str
    schema_version: int
    exported_at: datetime
    namespace: str
    workflow_id: str
    run_id: str
    workflow_type: str
    status: Status
    # False while the run is open.
    history_complete: bool
    event_count: int
    redaction: Redaction
    integrity: Integrity
    events: list[dict[str, Any]]
