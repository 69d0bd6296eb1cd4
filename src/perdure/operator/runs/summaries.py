"""The parts of which reports about runs are made."""

from datetime import datetime
from typing import Any, Literal

from temporalio.api.common.v1 import Memo, SearchAttributes
from temporalio.api.failure.v1 import Failure

from perdure.api import enums
from perdure.core import literals, mishaps, versioning
from perdure.core.archive import ARCHIVED_AT
from perdure.core.records import Execution, Mishap, Run
from perdure.operator.reports import Report, age_ms, moment, moment_if_any
from perdure.operator.runs.payloads import by_name

Status = Literal[
    "running", "completed", "failed", "cancelled", "terminated", "continued_as_new", "timed_out"
]
STATUSES: dict[int, Status] = {
    enums.WORKFLOW_EXECUTION_STATUS_RUNNING: "running",
    enums.WORKFLOW_EXECUTION_STATUS_COMPLETED: "completed",
    enums.WORKFLOW_EXECUTION_STATUS_FAILED: "failed",
    enums.WORKFLOW_EXECUTION_STATUS_CANCELED: "cancelled",
    enums.WORKFLOW_EXECUTION_STATUS_TERMINATED: "terminated",
    enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW: "continued_as_new",
    enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: "timed_out",
}
Bucket = Literal["running", "completed", "failed"]
_BUCKETS: dict[Status, Bucket] = {
    "running": "running",
    "completed": "completed",
    "continued_as_new": "completed",
}


class RunLink(Report, frozen=True):
    workflow_id: str
    run_id: str


class FailureReport(Report, frozen=True):
    type: str
    message: str
    stack_trace: str
    cause: "FailureReport | None"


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


def summarise(namespace: str, workflow_id: str, run: Run, now: int) -> RunSummary:
    status = STATUSES[run.status]
    attributes = by_name(SearchAttributes.FromString(run.details.search_attributes).indexed_fields)
    archived_at = attributes.pop(ARCHIVED_AT.name, None)
    return RunSummary(
        workflow_id=workflow_id,
        run_id=run.run_id,
        workflow_type=run.type,
        namespace=namespace,
        task_queue=run.queue,
        status=status,
        status_bucket=_BUCKETS.get(status, "failed"),
        started_at=moment(run.started_at),
        closed_at=moment_if_any(run.closed_at),
        last_progress_at=moment(run.changed_at or run.started_at),
        archived_at=moment(literals.instant(archived_at)) if archived_at else None,
        duration_ms=age_ms(run.started_at, run.closed_at or now),
        history_length=run.next_event_id - 1,
        history_size_bytes=run.history_bytes,
        compatibility=versioning.version_of(run) or None,
        parent=link_to(run.parent),
        memo=by_name(Memo.FromString(run.details.memo).fields),
        search_attributes=attributes,
    )


def link_to(execution: Execution | None) -> RunLink | None:
    return RunLink(execution.workflow_id, execution.run_id) if execution else None


def report_failure(failure: Failure) -> FailureReport:
    cause = report_failure(failure.cause) if failure.HasField("cause") else None
    return FailureReport(mishaps.kind_of(failure), failure.message, failure.stack_trace, cause)


def report_errors(kept: tuple[Mishap, ...]) -> list[AttemptError]:
    return [AttemptError(m.attempt, moment(m.at), m.worker, m.kind, m.message) for m in kept]
