"""Closed runs are deleted once their namespace's retention has passed, and nothing else is."""

import re
from datetime import timedelta

import pytest
from temporalio.api.operatorservice.v1 import DeleteNamespaceRequest

from perdure.api.errors import NotFound
from perdure.core.time import DAY, SECOND
from perdure.engine import Caller, retention
from perdure.store import schema
from perdure.store.database import fetch
from perdure.store.retention import NAMESPACE_TABLES
from tests.harness import eventually
from tests.workflows.commands import complete, continue_as_new, timer
from tests.workflows.wire import memo

HOUR = 3600 * SECOND
OF_WORKFLOWS = (
    *("workflows", "runs", "run_details", "events", "pending", "receipts"),
    *("summaries", "terms"),
)


async def count_rows(wire, tables=OF_WORKFLOWS):
    read = wire.node.database.search
    return {table: (await read(fetch(f"SELECT count(*) FROM {table}")))[0][0] for table in tables}


async def keep_for(wire, **span):
    await wire.call(
        "UpdateNamespace", config={"workflow_execution_retention_ttl": timedelta(**span)}
    )


async def purge(wire, after=0):
    while await wire.node.retention.purge_once(wire.node.clock.now() + after):
        pass


async def fill_every_table(wire):
    attributes = {"indexed_fields": memo(BinaryChecksums=["b"])["fields"]}
    run = await wire.start(memo=memo(note="kept"), search_attributes=attributes)
    await run.signal()
    await wire.step(continue_as_new())
    await wire.step(complete())
    return run


async def test_nothing_is_deleted_until_a_retention_is_set(wire):
    run = await wire.begin(complete())

    await purge(wire, after=10_000 * DAY)

    assert await run.status() == "COMPLETED"


async def test_closed_runs_go_with_all_that_is_theirs(wire):
    await keep_for(wire, days=1)
    await fill_every_table(wire)
    before = await count_rows(wire)
    assert [table for table in before if not before[table]] == ["pending"]

    await purge(wire, after=DAY - HOUR)
    assert await count_rows(wire) == before
    await purge(wire, after=DAY + HOUR)

    assert not any((await count_rows(wire)).values())


async def test_open_run_stays_while_its_predecessors_go(wire):
    await keep_for(wire, days=1)
    first = await wire.begin(continue_as_new())
    await wire.step(timer(timedelta(days=30)))

    await purge(wire, after=2 * DAY)

    with pytest.raises(NotFound):
        await first.describe()
    await first.current.signal()
    await wire.step(complete())
    assert await first.current.status() == "COMPLETED"


async def test_retention_made_longer_by_another_process_is_honoured(wire, open_wire):
    await keep_for(wire, days=1)
    run = await wire.begin(complete())
    await keep_for(await open_wire(), days=30)

    await purge(wire, after=2 * DAY)

    assert await run.status() == "COMPLETED"


async def test_service_works_by_itself_in_pages_and_takes_old_batches(open_wire, monkeypatch):
    monkeypatch.setattr(retention, "REST_S", 0.02)
    monkeypatch.setattr(retention, "PAGE", 2)
    wire = await open_wire()
    await keep_for(wire, hours=1)
    runs = [await wire.start() for _ in range(5)]
    await wire.call(
        "StartBatchOperation",
        job_id="j",
        reason="over",
        executions=[run.execution for run in runs],
        termination_operation={},
    )

    async def batch_has_ended():
        return (await wire.call("DescribeBatchOperation", job_id="j")).HasField("close_time")

    async def all_is_gone():
        return not any((await count_rows(wire, [*OF_WORKFLOWS, "batches"])).values())

    await eventually(batch_has_ended)
    wire.node.clock.advance(2 * HOUR)
    await eventually(all_is_gone)


async def test_database_stops_growing_under_a_schedule(wire):
    await keep_for(wire, hours=3)
    job = {
        "workflow_id": "job",
        "workflow_type": {"name": "Job"},
        "task_queue": {"name": wire.queue},
    }
    hourly = {"interval": [{"interval": timedelta(hours=1)}]}
    schedule = {"spec": hourly, "action": {"start_workflow": job}}
    await wire.call("CreateSchedule", schedule_id="s", schedule=schedule)
    sizes = []

    for _ in range(40):
        wire.node.clock.advance(HOUR)
        await wire.step(complete("done"))
        await wire.engine.next_deadline()  # The schedule has heard of the end by then.
        await purge(wire, after=HOUR // 2)
        [(schedule_bytes,)] = await wire.node.database.search(
            fetch("SELECT length(data) + length(cargo) FROM schedules")
        )
        sizes.append((sum((await count_rows(wire)).values()), schedule_bytes))

    (rows_before, bytes_before), (rows, schedule_bytes) = sizes[19], sizes[39]
    assert 0 < rows <= rows_before + 3  # A run's events take a row more or less.
    assert schedule_bytes <= bytes_before + 16
    assert (await wire.call("CountWorkflowExecutions")).count == 3


async def test_deleted_namespace_is_emptied_and_its_name_is_free_again(wire):
    kept = await wire.start()
    before = await count_rows(wire, [*OF_WORKFLOWS, "batches"])
    wire.namespace = "doomed"
    await wire.call("RegisterNamespace")
    await fill_every_table(wire)
    run = await wire.begin(timer())
    await wire.call(
        "StartBatchOperation",
        job_id="j",
        reason="none",
        visibility_query="WorkflowId = 'nobody'",
        termination_operation={},
    )

    await wire.engine.answer(DeleteNamespaceRequest(namespace="doomed"), Caller())
    await purge(wire, after=retention.NOTICE)

    assert await count_rows(wire, before) == before
    await wire.call("RegisterNamespace")
    with pytest.raises(NotFound):
        await run.describe()
    wire.namespace = "default"
    assert await kept.status() == "RUNNING"


def test_deleting_a_namespace_knows_every_table():
    tables = re.findall(r"CREATE TABLE (\w+) \((.*?)\n\)", "".join(schema.migrations()), re.DOTALL)
    of_a_namespace = {name for name, columns in tables if "namespace_id" in columns}

    assert of_a_namespace - set(OF_WORKFLOWS) == set(NAMESPACE_TABLES)
