"""What health and the doctor find."""

from datetime import datetime
from typing import Any, Literal

from perdure.operator.reports import Report
from perdure.operator.reports.queues import QueueSummary
from perdure.operator.reports.recovery import RecoveryEvidence

Status = Literal["ok", "warning", "error"]
Category = Literal["correctness", "acceleration"]
# `info` is a probe that does not apply here, or cannot be made from here.
Level = Literal["ok", "info", "warning", "error"]


class Check(Report, frozen=True):
    """An `error` makes health answer 503, which tells a deployment to stop."""

    name: str
    status: Status
    category: Category
    message: str
    data: dict[str, Any]


class Alert(Report, frozen=True):
    """Something to tell a person. An `error` is blocking, and a `warning` is advisory."""

    family: str
    status: Status
    message: str
    # The facts behind it, by the names that they have in health or stats.
    evidence: dict[str, Any]
    next_step: str
    queue: str | None = None


class CategorySummary(Report, frozen=True):
    status: Status
    check_count: int


class QueueVisibility(Report, frozen=True):
    available: bool
    reason: str | None
    task_queues: list[QueueSummary]


class Health(Report, frozen=True):
    # The worst of the checks.
    status: Status
    namespace: str
    generated_at: datetime
    categories: dict[Category, CategorySummary]
    checks: list[Check]
    queue_visibility: QueueVisibility
    # The blocking ones first.
    coordination_alerts: list[Alert]
    # Null if the database cannot be read.
    recovery: RecoveryEvidence | None


class Probe(Report, frozen=True):
    name: str
    status: Level
    message: str


class Checkup(Report, frozen=True):
    status: Status
    version: str
    backend: str
    probes: list[Probe]
    topology: dict[str, Any]
