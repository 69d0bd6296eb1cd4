"""The parts of which reports about runs are made."""

from temporalio.api.common.v1 import Memo, SearchAttributes
from temporalio.api.failure.v1 import Failure

from perdure.api import enums
from perdure.core import literals, mishaps, versioning
from perdure.core.archive import ARCHIVED_AT
from perdure.core.records import Execution, Mishap, Run
from perdure.operator.reports import age_ms, moment, moment_if_any
from perdure.operator.reports.runs import (
    AttemptError,
    Bucket,
    FailureReport,
    RunLink,
    RunSummary,
    Status,
)
from perdure.operator.runs.payloads import by_name

STATUSES: dict[int, Status] = {
    enums.WORKFLOW_EXECUTION_STATUS_RUNNING: "running",
    enums.WORKFLOW_EXECUTION_STATUS_COMPLETED: "completed",
    enums.WORKFLOW_EXECUTION_STATUS_FAILED: "failed",
    enums.WORKFLOW_EXECUTION_STATUS_CANCELED: "cancelled",
    enums.WORKFLOW_EXECUTION_STATUS_TERMINATED: "terminated",
    enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW: "continued_as_new",
    enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: "timed_out",
}
_BUCKETS: dict[Status, Bucket] = {
    "running": "running",
    "completed": "completed",
    "continued_as_new": "completed",
}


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
