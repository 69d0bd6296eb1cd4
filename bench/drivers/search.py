"""A database of many runs, and how long a first page of them takes for all kinds of filter."""

import asyncio
import functools
import gc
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
BATCH = 5_000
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
    """The run that started `number` seconds after the first. Rare values are among the oldest."""
    workflow_id = f"{'import' if number < runs // 50 else 'order'}-{number:07}"
    kind = "Migration" if number < 30 else ("Order", "Refund", "Invoice")[number % 3]
    status = "Failed" if number % 47 == 0 else "Running" if number % 19 == 0 else "Completed"
    if 10 <= number < 40:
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
        f"RunId = '{_run_id(late)}'": lambda n, f: n == late,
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
        "Customer = 'customer-1' OR ExecutionStatus = 'Terminated'": lambda n, f: (
            f.customer == "customer-1" or f.status == "Terminated"
        ),
    }


async def fill(target: Target, runs: int) -> None:
    """Write the rows that a list reads. Running so many workflows would take a long while."""
    database = await open_database(target.address)
    firsts = iter(range(0, runs, BATCH))

    async def lane() -> None:
        for first in firsts:
            await database.write(_batch(range(first, min(first + BATCH, runs)), runs))

    gc.disable()  # This process only fills, and makes no cycles.
    try:
        await database.write(registry.add(NAMESPACE_ID, CUSTOM))
        await asyncio.gather(lane(), lane(), lane())
    finally:
        await database.close()
    if target.database_pid:  # Or else autovacuum would do this during the measurement.
        connection = await asyncpg.connect(target.address)
        await connection.execute("VACUUM ANALYZE")
        await connection.close()


def _batch(numbers: range, runs: int) -> Plan[None]:
    rows, details, projected = [], [], []
    for number in numbers:
        workflow_id, kind, status, customer, amount = facts(number, runs)
        run_id, started_at = _run_id(number), FIRST_START + number * SECOND
        run = Run(run_id, run_id, kind, "orders", started_at, started_at, 10 * SECOND)
        if status != "Running":
            run.status, run.closed_at = STATUSES[status], started_at + DURATION
        rows.append((run_id, NAMESPACE_ID, workflow_id, msgspec.msgpack.encode(run)))
        if customer:
            run.details = Details(
                search_attributes=_attribute("Customer", customer) + _attribute("Amount", amount)
            )
            details.append((run_id, msgspec.msgpack.encode(run.details)))
        projected.append(summaries.project(NAMESPACE_ID, workflow_id, run)._replace(replaces=False))

    def plan() -> Plan[None]:
        columns = "run_id text, namespace_id bigint, workflow_id text, data bytea"
        yield from change("INSERT INTO runs SELECT * FROM given", columns=columns, given=rows)
        columns = "run_id text, data bytea"
        yield from change(
            "INSERT INTO run_details SELECT * FROM given", columns=columns, given=details
        )
        yield from summaries.save(projected)

    return plan()


@functools.cache
def _attribute(name: str, value: str | int) -> bytes:
    payload = attributes.encode(CUSTOM[name], value)
    return SearchAttributes(indexed_fields={name: payload}).SerializeToString()


def _run_id(number: int) -> str:
    return f"{number:08x}-0000-7000-8000-000000000000"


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
        wanted = [_run_id(number) for number in islice(matches, PAGE)]
        pages_s, describes_s = [], []
        for _ in range(TURNS):
            started_s = time.perf_counter()
            page = await service.list_workflow_executions(request)
            listed_s = time.perf_counter()
            await service.describe_workflow_execution(describe)
            describes_s.append(time.perf_counter() - listed_s)
            pages_s.append(listed_s - started_s)
            expect([run.execution.run_id for run in page.executions], wanted, query)
        timings[query] = Timing(*(statistics.median(s) * 1000 for s in (pages_s, describes_s)))
    return timings
