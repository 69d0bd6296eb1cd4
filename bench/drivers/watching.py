"""What health and stats cost beside many stored runs and a long backlog."""

import asyncio
import statistics
import time
from typing import NamedTuple

import httpx
import msgspec
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

import perdure
from bench.drivers import perdure_sdk, search
from bench.drivers.protocol import NAMESPACE, Run
from bench.load import Window, on_tasks
from bench.processes import cpu_s
from bench.systems import Target
from bench.workloads import WORKLOADS, expect, numbers
from perdure.core.time import SECOND
from perdure.engine import Engine
from perdure.operator.desk import LocalOperator
from perdure.operator.routes import read_health, read_stats
from perdure.store import summaries, workflows
from perdure.store.database import Plan, change, fetch

HEALTH, STATS = "/api/system/health", "/api/system/operator-metrics"
BATCH = 10_000
LANES = 200
TURNS = 25
QUEUES = 10


async def fill(target: Target, runs: int, backlog: int) -> None:
    """The closed runs are whole copies of a real one, so that health finds nothing amiss."""
    engine = await Engine.open(target.address)

    async def start(share: range) -> None:
        for number in share:
            request = api.StartWorkflowExecutionRequest(
                namespace=NAMESPACE,
                workflow_id=f"waiting-{number}",
                workflow_type={"name": "Order"},
                task_queue={"name": f"unserved-{number % QUEUES}"},
            )
            await engine.call(request, api.StartWorkflowExecutionResponse)

    try:
        original = await Run.start(engine, "Order", "orders")
        await original.complete()
        run_id = original.task.workflow_execution.run_id
        for first in range(1, runs, BATCH):
            await engine.node.database.write(_copy(run_id, range(first, min(first + BATCH, runs))))
        await asyncio.gather(*(start(range(lane, backlog, LANES)) for lane in range(LANES)))
    finally:
        await engine.close()
    await search.settle(target)


def _copy(original: str, copies: range) -> Plan[None]:
    [(namespace_id, data)] = yield from fetch(
        "SELECT namespace_id, data FROM runs WHERE run_id = $1", original
    )
    run = workflows.decode_run(data, None)
    rows, projected = [], []
    for number in copies:
        run_id, workflow_id = f"00000000-0000-7000-8000-{number:012}", f"order-{number:09}"
        at = search.FIRST_START + number * SECOND
        times = {"started_at": at, "executes_at": at, "closed_at": at + SECOND}
        copy = msgspec.structs.replace(run, run_id=run_id, first_run_id=run_id, **times)
        rows.append((run_id, namespace_id, workflow_id, msgspec.msgpack.encode(copy)))
        projected.append(summaries.project(namespace_id, workflow_id, copy))
    columns = "run_id text, namespace_id bigint, workflow_id text, data bytea"
    yield from change("INSERT INTO runs SELECT * FROM given", columns=columns, given=rows)
    ends, copied = (rows[0][0], rows[-1][0]), "WHERE r.run_id >= $1 AND r.run_id <= $2"
    yield from change(
        f"INSERT INTO workflows SELECT namespace_id, workflow_id, 1, run_id FROM runs r {copied}",
        *ends,
    )
    yield from change(
        "INSERT INTO events SELECT r.run_id, e.last_id, e.data FROM runs r CROSS JOIN events e"
        f" {copied} AND e.run_id = $3",
        *(*ends, original),
    )
    yield from summaries.save(projected)


class Answers(NamedTuple):
    # By route: the very first answer, and the median of the later ones.
    first_ms: dict[str, float]
    usual_ms: dict[str, float]
    describe_ms: float
    # Of one core, for the server and its database, while both routes are read every second.
    cpu_percent: float


async def answers(server: Target, runs: int, backlog: int, seconds: int) -> Answers:
    """The describe is the cheapest there is: that of a cached run, over gRPC."""
    service = (await Client.connect(server.address)).workflow_service
    describe = api.DescribeWorkflowExecutionRequest(
        namespace=NAMESPACE, execution={"workflow_id": "waiting-0"}
    )
    took_ms: dict[str, list[float]] = {HEALTH: [], STATS: [], "describe": []}
    async with httpx.AsyncClient(base_url=f"http://{server.address}", trust_env=False) as http:

        async def read_both() -> None:
            replies = {}
            for path in (HEALTH, STATS):
                started_s = time.perf_counter()
                reply = await http.get(path, timeout=60)
                took_ms[path].append((time.perf_counter() - started_s) * 1000)
                expect(reply.status_code, 200, f"{path} ({reply.text[:500]})")
                replies[path] = reply.json()
            metrics = replies[STATS]["operator_metrics"]
            counted = metrics["runs"]["completed"], metrics["backlog"]["runnable_tasks"]
            expect(counted, (runs, backlog), "stats")
            amiss = [each["name"] for each in replies[HEALTH]["checks"] if each["status"] != "ok"]
            expect(amiss, ["worker_compatibility"], "health")

        await read_both()
        first_ms = {path: took_ms[path].pop() for path in (HEALTH, STATS)}
        before_s, began_s = cpu_s(server.pids), time.monotonic()
        for second in range(1, seconds + 1):
            await read_both()
            await asyncio.sleep(began_s + second - time.monotonic())
        cpu_percent = (cpu_s(server.pids) - before_s) / (time.monotonic() - began_s) * 100
    for _ in range(TURNS):
        started_s = time.perf_counter()
        await service.describe_workflow_execution(describe)
        took_ms["describe"].append((time.perf_counter() - started_s) * 1000)
    usual_ms = {name: statistics.median(each) for name, each in took_ms.items()}
    return Answers(first_ms, usual_ms, usual_ms.pop("describe"), cpu_percent)


async def throughput(database: Target, window: Window, watched: bool) -> float:
    """Short workflows per second, with the engine, the worker and the readings on one loop."""
    short, definitions = WORKLOADS["short"], [perdure_sdk.chain, perdure_sdk.add_one]
    async with (
        perdure.connect(database.address) as client,
        perdure.Worker(client, perdure_sdk.QUEUE, definitions),
    ):
        operator = LocalOperator(client.connection.service, NAMESPACE, in_process=True)

        async def read_both() -> None:
            for operation in (read_health, read_stats):
                msgspec.json.encode(await operator(operation))

        async def watch() -> None:
            while watched:
                await asyncio.gather(read_both(), asyncio.sleep(1))

        async def run_one() -> None:
            number = next(numbers)
            name = f"short-{time.time_ns()}-{number}"
            run = await client.start(perdure_sdk.chain, number, 1, id=name, queue=perdure_sdk.QUEUE)
            short.check(number, await run.result())

        if watched:
            await read_both()  # The first reading's cost is reported apart.
        async with asyncio.TaskGroup() as group:
            watcher = group.create_task(watch())
            sample = await on_tasks(run_one, short.in_flight, window)
            watcher.cancel()
        return sample.per_s
