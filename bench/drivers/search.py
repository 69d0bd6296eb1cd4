"""A database of many runs, and how long a first page of them takes for all kinds of filter."""

import asyncio
import statistics
import time
from collections.abc import Callable
from itertools import islice
from typing import NamedTuple

import asyncpg
import msgspec
from temporalio.api.common.v1 import SearchAttributes
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

from bench.systems import Target
from bench.workloads import expect
from perdure.core import attributes, literals
from perdure.core.attributes import STATUSES, Type
from perdure.core.records import Details, Run
from perdure.core.time import SECOND
from perdure.store import attributes as registry
from perdure.store import open_database, summaries
from perdure.store.database import Plan, change

PAGE = 20
TURNS = 15
BLOCKS = 100
NAMESPACE_ID = 1  # That of the default namespace, which is the first to be registered.
CUSTOM = {"Customer": Type.Keyword, "Amount": Type.Int}
FIRST_START = literals.instant("2026-01-01")
DURATION = 90 * SECOND


class Facts(NamedTuple):
    workflow_id: str
    type: str
    status: str
    customer: str | None
    amount: int | None


def facts(number: int, runs: int) -> Facts:
    """The run that started `number` seconds after the first.

    The oldest block holds the rare values. All the others are alike, but for IDs and times.
    """
    block, place = divmod(number, runs // BLOCKS)
    workflow_id = f"{_workflow_prefix(block)}{place:06}"
    number = place + runs // BLOCKS * bool(block)
    kind = "Migration" if number < 15 else ("Order", "Refund", "Invoice")[number % 3]
    status = "Failed" if number % 47 == 0 else "Running" if number % 19 == 0 else "Completed"
    if 5 <= number < 20:
        status = "Terminated"
    if number % 4:
        return Facts(workflow_id, kind, status, None, None)
    customer = "acme" if number % 8 else f"customer-{number // 80}"
    return Facts(workflow_id, kind, status, customer, number * 7919 % 100_003)


def filters(runs: int) -> dict[str, Callable[[int, Facts], object]]:
    """Each filter, with the same question in plain Python."""
    early, late = runs // 4, runs // 2
    period = " AND ".join(
        f"'{literals.show_instant(FIRST_START + number * SECOND)}'" for number in (early, late)
    )
    one = facts(late, runs).workflow_id
    return {
        "ExecutionStatus = 'Completed'": lambda n, f: f.status == "Completed",
        "ExecutionStatus = 'Terminated'": lambda n, f: f.status == "Terminated",
        "ExecutionStatus != 'Running'": lambda n, f: f.status != "Running",
        "WorkflowType = 'Order'": lambda n, f: f.type == "Order",
        "WorkflowType = 'Migration'": lambda n, f: f.type == "Migration",
        f"StartTime BETWEEN {period}": lambda n, f: early <= n <= late,
        f"CloseTime BETWEEN {period}": lambda n, f: (
            f.status != "Running" and early <= n + DURATION // SECOND <= late
        ),
        f"WorkflowId = '{one}'": lambda n, f: n == late,
        f"RunId = '{_run_id(late, runs)}'": lambda n, f: n == late,
        "WorkflowId STARTS_WITH 'order-'": lambda n, f: f.workflow_id.startswith("order-"),
        "WorkflowId STARTS_WITH 'import-'": lambda n, f: f.workflow_id.startswith("import-"),
        f"WorkflowId STARTS_WITH '{one[:-2]}'": lambda n, f: f.workflow_id.startswith(one[:-2]),
        "Customer = 'acme'": lambda n, f: f.customer == "acme",
        "Customer = 'customer-1'": lambda n, f: f.customer == "customer-1",
        "Amount = 31676": lambda n, f: f.amount == 31676,
        "Amount > 50000": lambda n, f: (f.amount or 0) > 50000,
        "Amount > 99900": lambda n, f: (f.amount or 0) > 99900,
        "WorkflowType = 'Order' AND ExecutionStatus = 'Failed'": lambda n, f: (
            f.type == "Order" and f.status == "Failed"
        ),
        "Customer = 'acme' AND ExecutionStatus = 'Failed'": lambda n, f: (
            f.customer == "acme" and f.status == "Failed"
        ),
        "Customer = 'customer-1' AND WorkflowType = 'Order'": lambda n, f: (
            f.customer == "customer-1" and f.type == "Order"
        ),
        "WorkflowId STARTS_WITH 'import-' AND ExecutionStatus = 'Completed'": lambda n, f: (
            f.workflow_id.startswith("import-") and f.status == "Completed"
        ),
        f"Amount > 50000 AND WorkflowType = 'Refund' AND StartTime BETWEEN {period}": lambda n, f: (
            (f.amount or 0) > 50000 and f.type == "Refund" and early <= n <= late
        ),
        "Customer = 'acme' AND Amount > 80000 AND ExecutionStatus = 'Failed'": lambda n, f: (
            f.customer == "acme" and (f.amount or 0) > 80000 and f.status == "Failed"
        ),
        "Customer = 'customer-1' OR ExecutionStatus = 'Terminated'": lambda n, f: (
            f.customer == "customer-1" or f.status == "Terminated"
        ),
    }


async def fill(target: Target, runs: int) -> None:
    """Write the rows that a list reads. Running so many workflows would take a long while."""
    database = await open_database(target.address)
    blocks = iter(range(2, BLOCKS))

    async def lane() -> None:
        for block in blocks:
            await database.write(_copy(block, runs // BLOCKS))

    try:
        await database.write(registry.add(NAMESPACE_ID, CUSTOM))
        await database.write(_first_two_blocks(runs))
        await asyncio.gather(lane(), lane())
    finally:
        await database.close()
    await settle(target)


async def settle(target: Target) -> None:
    if target.database_pid:  # Or else autovacuum would do this during the measurement.
        connection = await asyncpg.connect(target.address)
        await connection.execute("VACUUM ANALYZE")
        await connection.close()


def _first_two_blocks(runs: int) -> Plan[None]:
    rows, details, projected = [], [], []
    for number in range(2 * (runs // BLOCKS)):
        workflow_id, kind, status, customer, amount = facts(number, runs)
        run_id, started_at = _run_id(number, runs), FIRST_START + number * SECOND
        run = Run(run_id, run_id, kind, "orders", started_at, started_at, 10 * SECOND)
        if status != "Running":
            run.status, run.closed_at = STATUSES[status], started_at + DURATION
        rows.append((run_id, NAMESPACE_ID, workflow_id, msgspec.msgpack.encode(run)))
        if customer:
            payloads = map(attributes.encode, CUSTOM.values(), (customer, amount), strict=True)
            held = SearchAttributes(indexed_fields=dict(zip(CUSTOM, payloads, strict=True)))
            run.details = Details(search_attributes=held.SerializeToString())
            details.append((run_id, msgspec.msgpack.encode(run.details)))
        projected.append(summaries.project(NAMESPACE_ID, workflow_id, run))
    columns = "run_id text, namespace_id bigint, workflow_id text, data bytea"
    yield from change("INSERT INTO runs SELECT * FROM given", columns=columns, given=rows)
    columns = "run_id text, data bytea"
    yield from change("INSERT INTO run_details SELECT * FROM given", columns=columns, given=details)
    yield from summaries.save(projected)


def _copy(block: int, size: int) -> Plan[None]:
    """Copy the second block. The copies' encoded records still hold its IDs and times."""
    later = (block - 1) * size * SECOND
    run_id = f"'{block:08}' || substr(run_id, 9)"
    workflow_id = f"'{_workflow_prefix(block)}' || substr(workflow_id, length(workflow_id) - 5)"
    second = f"run_id >= '{1:08}' AND run_id < '{2:08}'"
    for statement in (
        f"runs SELECT {run_id}, namespace_id, {workflow_id}, data FROM runs WHERE {second}",
        f"run_details SELECT {run_id}, data FROM run_details WHERE {second}",
        f"terms SELECT {run_id}, term, namespace_id, started_at + {later}"
        f" FROM terms WHERE {second}",
        f"summaries SELECT namespace_id, started_at + {later}, {run_id}, {workflow_id}, type,"
        f" queue, executes_at + {later}, parent_id, parent_run_id, root_id, root_run_id, status,"
        f" closed_at + {later}, duration, history_length, history_bytes, transitions"
        f" FROM summaries WHERE namespace_id = {NAMESPACE_ID}"
        f" AND started_at >= {FIRST_START + size * SECOND}"
        f" AND started_at < {FIRST_START + 2 * size * SECOND} ORDER BY started_at",
    ):
        yield from change(f"INSERT INTO {statement}")


def _workflow_prefix(block: int) -> str:
    return f"{'import' if block < 2 else 'order'}-{block:02}-"


def _run_id(number: int, runs: int) -> str:
    block, place = divmod(number, runs // BLOCKS)
    return f"{block:08}-0000-7000-8000-{place:012}"


class Timing(NamedTuple):
    page_ms: float
    describe_ms: float


async def first_pages(server: Target, runs: int) -> dict[str, Timing]:
    """Medians, taken in turns. The describe is the cheapest there is: that of a cached run."""
    client = await Client.connect(server.address)
    service = client.workflow_service
    await service.register_namespace(api.RegisterNamespaceRequest(namespace="apart"))
    apart = await Client.connect(server.address, namespace="apart")
    await apart.start_workflow("Order", id="described", task_queue="orders")
    describe = api.DescribeWorkflowExecutionRequest(
        namespace="apart", execution={"workflow_id": "described"}
    )
    everything = [facts(number, runs) for number in range(runs)]
    timings = {}
    for query, holds in filters(runs).items():
        request = api.ListWorkflowExecutionsRequest(
            namespace="default", query=query, page_size=PAGE
        )
        matches = (n for n in reversed(range(runs)) if holds(n, everything[n]))
        wanted = [everything[number].workflow_id for number in islice(matches, PAGE)]
        pages_s, describes_s = [], []
        for _ in range(TURNS):
            started_s = time.perf_counter()
            page = await service.list_workflow_executions(request)
            listed_s = time.perf_counter()
            await service.describe_workflow_execution(describe)
            describes_s.append(time.perf_counter() - listed_s)
            pages_s.append(listed_s - started_s)
            expect([run.execution.workflow_id for run in page.executions], wanted, query)
        timings[query] = Timing(*(statistics.median(s) * 1000 for s in (pages_s, describes_s)))
    return timings
