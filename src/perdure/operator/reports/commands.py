"""How a command to a run came out, and which commands a run takes."""

from typing import Any, Literal

from perdure.api.contracts import Contract
from perdure.operator.reports import Report
from perdure.operator.reports.runs import FailureReport

Result = Literal["backfilled", "would_backfill", "no_worker", "failed"]


class Outcome(Report, frozen=True):
    workflow_id: str
    run_id: str
    outcome: str
    command_status: str = "accepted"


class Started(Outcome, frozen=True, kw_only=True):
    workflow_type: str


class Answer(Report, frozen=True):
    workflow_id: str
    run_id: str
    query_name: str
    result: Any


class Updated(Report, frozen=True):
    workflow_id: str
    run_id: str
    update_name: str
    # Sending it again as `request_id` waits for this same update.
    update_id: str
    update_status: Literal["admitted", "accepted", "completed", "failed"]
    result: Any = None
    failure_message: str | None = None
    failure: FailureReport | None = None


class ContractReport(Report, frozen=True):
    workflow_id: str
    run_id: str
    source: Literal["recorded", "worker", "unavailable"]
    contract: Contract | None
    # Why it is unavailable.
    reason: str | None = None


class Backfilled(Report, frozen=True):
    workflow_id: str
    run_id: str
    workflow_type: str
    result: Result
    reason: str | None = None


class Backfill(Report, frozen=True):
    inspected_runs: int
    # Those of them that had no contract.
    runs: list[Backfilled]
    next_page_token: str | None
