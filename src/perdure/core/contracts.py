"""Keeping a run's command contract. One that is empty, as most are, needs no row."""

import msgspec
from temporalio.api.workflowservice.v1 import RespondWorkflowTaskCompletedRequest

from perdure.api.contracts import CONTRACT_BYTES, DECLARATION, SDK_NAME, Contract
from perdure.core import fields
from perdure.core.records import Run
from perdure.core.workflow import Workflow

_decode = msgspec.json.Decoder(Contract).decode


def of(run: Run) -> Contract | None:
    if not run.has_contract:
        return None
    return _decode(run.details.contract) if run.details.contract else Contract()


def take_declaration(workflow: Workflow, request: RespondWorkflowTaskCompletedRequest) -> None:
    """A declaration that cannot be kept is left out, as it must not hold up the run."""
    run = workflow.run
    if DECLARATION in request.query_results:
        payloads = request.query_results[DECLARATION].answer.payloads
        data = payloads[0].data if payloads else b""
        if not data or data == run.details.contract or is_storable(data):
            record(workflow, data)
    if not run.has_contract and request.sdk_metadata.sdk_name == SDK_NAME:
        run.owes_contract = True


@fields.remembered
def is_storable(data: bytes) -> bool:
    try:
        return len(data) <= CONTRACT_BYTES and _decode(data) is not None
    except ValueError, RecursionError:
        return False


def record(workflow: Workflow, data: bytes) -> None:
    run = workflow.run
    run.has_contract, run.owes_contract = True, False
    workflow.touch_run()
    if data != run.details.contract:
        run.details = msgspec.structs.replace(run.details, contract=data)
        workflow.changes.details.add(run.run_id)


def backfill(workflow: Workflow, run_id: str, data: bytes) -> bool:
    """Return whether the run was still open and without one."""
    run = workflow.current
    if run is None or run.run_id != run_id or run.closed_at or run.has_contract:
        return False
    record(workflow, data)
    return True
