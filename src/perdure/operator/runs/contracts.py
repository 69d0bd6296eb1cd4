"""Command contracts: reading one, and asking workers for those that no SDK has recorded.

Temporal's SDKs record none, and their workers tell one when asked. So a run of theirs without a
contract is in good health, and only one that the embedded SDK should have recorded is *owed*.
"""

import asyncio
from collections import Counter
from typing import Annotated

import msgspec
from google.protobuf import json_format
from temporalio.api.sdk.v1 import WorkflowMetadata

from perdure.api.contracts import METADATA_QUERY, Command, Contract
from perdure.api.errors import DeadlineExceeded, FailedPrecondition, NotFound
from perdure.core import contracts
from perdure.core.conditions import RUNNING, START_TIME, Filter, Order
from perdure.core.records import QueueKind, Run
from perdure.engine import search
from perdure.engine.crews import crews_of
from perdure.operator.desk import Desk
from perdure.operator.page_tokens import token_bytes, token_text
from perdure.operator.reports.commands import Backfill, Backfilled, ContractReport, Result
from perdure.operator.reports.health import Check
from perdure.operator.reports.metrics import ContractMetrics
from perdure.operator.runs.commands import Patience, query_run
from perdure.operator.runs.lookup import find_run
from perdure.store.search.pages import Found

# Health looks at this many open runs. The oldest are taken, as those come from older workers.
INSPECTED_RUNS = 100
ASKED_AT_ONCE = 10

_OPEN_OLDEST_FIRST = Filter(RUNNING, (Order(START_TIME),))


async def measure(desk: Desk) -> ContractMetrics:
    database, namespace = desk.node.database, desk.namespace
    found, more = await search.page(database, namespace, _OPEN_OLDEST_FIRST, INSPECTED_RUNS)
    states = Counter(_state_of(run) for _, run in found)
    counts = (states[state] for state in ("recorded", "owed", "on_demand", "not_started"))
    return ContractMetrics(len(found), not more, *counts)


def check(metrics: ContractMetrics) -> Check:
    data, name = msgspec.structs.asdict(metrics), "command_contract_snapshots"
    if owed := metrics.backfill_needed_runs:
        message = (
            f"{owed} of the {metrics.inspected_runs} oldest open runs lack their command contract."
            " Run `perdure backfill-command-contracts` while their workers are up."
        )
        return Check(name, "warning", "correctness", message, data)
    message = "None of the oldest open runs needs a contract backfilled."
    return Check(name, "ok", "correctness", message, data)


async def read_contract(
    desk: Desk, workflow_id: str, run_id: str = "", wait_timeout_seconds: Patience = 3
) -> ContractReport:
    """List a run's signals, queries and updates. If none are recorded, a worker is asked."""
    run = await find_run(desk, workflow_id, run_id)
    if (recorded := contracts.of(run)) is not None:
        return ContractReport(workflow_id, run.run_id, "recorded", recorded)
    if run.queue not in await _served(desk):
        return ContractReport(workflow_id, run.run_id, "unavailable", None, _unserved(run))
    told = await _ask(desk, workflow_id, run, wait_timeout_seconds)
    if isinstance(told, str):
        return ContractReport(workflow_id, run.run_id, "unavailable", None, told)
    return ContractReport(workflow_id, run.run_id, "worker", told)


async def backfill_contracts(
    desk: Desk,
    dry_run: bool = False,
    page_size: Annotated[int, msgspec.Meta(ge=1, le=100)] = 100,
    next_page_token: str | None = None,
) -> Backfill:
    """Ask live workers for the contracts that a page of open runs lacks, and record them."""
    node, token = desk.node, token_bytes(next_page_token)
    found, token = await search.page(
        node.database, desk.namespace, _OPEN_OLDEST_FIRST, page_size, token
    )
    served, turns = await _served(desk), asyncio.Semaphore(ASKED_AT_ONCE)

    async def fill(workflow_id: str, run: Run) -> tuple[Result, str | None]:
        if run.queue not in served:
            return "no_worker", _unserved(run)
        if dry_run:
            return "would_backfill", None
        async with turns:
            told = await _ask(desk, workflow_id, run, 5)
        if isinstance(told, str):
            return "failed", told
        if not contracts.is_storable(data := msgspec.json.encode(told)):
            return "failed", "its contract is too large to keep"
        was_wanted = await node.writer.run(
            desk.namespace, workflow_id, lambda w: contracts.backfill(w, run.run_id, data)
        )
        return "backfilled", None if was_wanted else "it closed or got its contract meanwhile"

    async def report(each: Found) -> Backfilled:
        return Backfilled(each.workflow_id, each.run.run_id, each.run.type, *await fill(*each))

    lacking = [each for each in found if _state_of(each.run) in ("owed", "on_demand")]
    return Backfill(len(found), await asyncio.gather(*map(report, lacking)), token_text(token))


def _state_of(run: Run) -> str:
    if run.has_contract:
        return "recorded"
    return "owed" if run.owes_contract else "on_demand" if run.seen_event_id else "not_started"


async def _served(desk: Desk) -> set[str]:
    return {
        queue
        for queue, crew in (await crews_of(desk.node, desk.namespace.id)).items()
        if any(member.is_active and QueueKind.WORKFLOW in member.slots for member in crew)
    }


def _unserved(run: Run) -> str:
    return f"no worker of queue {run.queue!r} is there to ask"


async def _ask(desk: Desk, workflow_id: str, run: Run, timeout_s: float) -> Contract | str:
    """The contract, or why the worker did not tell it."""
    try:
        answer = await query_run(desk, workflow_id, METADATA_QUERY, None, run.run_id, timeout_s)
        told = WorkflowMetadata()
        json_format.ParseDict(answer.result, told, ignore_unknown_fields=True)
    except (DeadlineExceeded, FailedPrecondition, NotFound) as error:
        return str(error)
    except json_format.ParseError, TypeError, AttributeError:
        told = WorkflowMetadata()
    if not told.HasField("definition"):
        return "the worker's answer cannot be read: a payload codec may have encrypted it"
    found = told.definition
    return Contract(
        *(
            # A nameless handler takes any name, and those with two underscores are the SDK's own.
            [Command(d.name, d.description) for d in each if d.name and d.name[:2] != "__"]
            for each in (
                found.signal_definitions,
                found.query_definitions,
                found.update_definitions,
            )
        )
    )
