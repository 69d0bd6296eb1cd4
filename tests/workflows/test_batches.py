"""One operation on many runs, chosen by a filter or a list."""

import time

import pytest
from temporalio.api.enums.v1 import BatchOperationState as State

from tests.harness import Server, eventually
from tests.workflows.commands import activity, complete, continue_as_new
from tests.workflows.wire import Wire, decode, encode, new_id, refused

SIGNAL = {"signal_operation": {"signal": "go", "input": encode(1), "identity": "operator"}}
TERMINATE = {"termination_operation": {"identity": "operator"}}


async def start_runs(wire, count):
    runs = [await wire.start() for _ in range(count)]

    async def all_visible():
        reply = await wire.call("CountWorkflowExecutions", query=f"TaskQueue = '{wire.queue}'")
        return reply.count >= count

    await eventually(all_visible)
    return runs


async def start_batch(wire, **fields):
    targets = {} if "executions" in fields else {"visibility_query": f"TaskQueue = '{wire.queue}'"}
    fields = {"job_id": new_id(), "reason": "clean-up", **targets, **fields}
    await wire.call("StartBatchOperation", **fields)
    return fields["job_id"]


async def reaches(wire, job_id, condition):
    async def check():
        batch = await wire.call("DescribeBatchOperation", job_id=job_id)
        return batch if condition(batch) else None

    return await eventually(check)


async def ended(wire, job_id):
    return await reaches(wire, job_id, lambda b: b.state != State.BATCH_OPERATION_STATE_RUNNING)


async def run_batch(wire, **fields):
    return await ended(wire, await start_batch(wire, **fields))


def counts(batch):
    return batch.complete_operation_count, batch.failure_operation_count


async def signal_counts(runs):
    return [len(await run.all("WorkflowExecutionSignaled")) for run in runs]


async def test_filter_terminates_just_the_matching_runs(wire):
    runs, bystander = await start_runs(wire, 25), await wire.other_queue().start()

    batch = await run_batch(wire, **TERMINATE)

    assert batch.state == State.BATCH_OPERATION_STATE_COMPLETED
    assert (batch.total_operation_count, counts(batch)) == (25, (25, 0))
    assert (batch.identity, batch.reason) == ("operator", "clean-up")
    assert {(await run.wait("WorkflowExecutionTerminated")).reason for run in runs} == {"clean-up"}
    assert await bystander.status() == "RUNNING"


async def test_list_is_signalled_and_cancelled(wire):
    *chosen, bystander = await start_runs(wire, 3)
    executions = [chosen[0].execution, chosen[1].current.execution]

    await run_batch(wire, executions=executions, **SIGNAL)
    await run_batch(wire, executions=executions, cancellation_operation={"identity": "operator"})

    for run in chosen:
        assert decode((await run.wait("WorkflowExecutionSignaled")).input) == [1]
        await run.wait("WorkflowExecutionCancelRequested")
    assert len(await bystander.events()) == 2


@pytest.mark.perdure_only
async def test_unknown_workflow_fails_alone_and_a_repeated_one_is_signalled_once(wire):
    run = await wire.start()
    executions = [run.execution, {"workflow_id": "misspelt"}, run.current.execution]

    batch = await run_batch(wire, executions=executions, **SIGNAL)

    assert (counts(batch), await signal_counts([run])) == ((2, 1), [1])


@pytest.mark.perdure_only
async def test_delete_takes_closed_runs_too(wire):
    await wire.begin(complete())
    await wire.begin(continue_as_new())

    batch = await run_batch(wire, deletion_operation={})

    left = await wire.call("CountWorkflowExecutions", query=f"TaskQueue = '{wire.queue}'")
    assert (counts(batch), left.count) == ((3, 0), 0)


@pytest.mark.perdure_only
@pytest.mark.parametrize(
    ("target", "point"), [("first_workflow_task", 4), ("last_workflow_task", 8)]
)
async def test_reset_does_not_chase_the_runs_that_it_makes(wire, target, point):
    runs = []
    for _ in range(3):
        runs.append(await wire.begin())
        await runs[-1].signal()
        await wire.step(complete())

    batch = await run_batch(
        wire, reset_operation={"options": {target: {}}}, max_operations_per_second=19
    )

    assert counts(batch) == (3, 0)
    for run in runs:
        failed = await run.current.wait("WorkflowTaskFailed")
        assert (failed.base_run_id, failed.started_event_id) == (run.run_id, point - 1)


@pytest.mark.perdure_only
async def test_activities_are_unpaused(wire):
    run = await wire.begin(activity(wire))
    await wire.begin()
    await wire.call("PauseActivity", execution=run.execution, id="a")

    batch = await run_batch(wire, unpause_activities_operation={"match_all": True})

    assert (counts(batch), (await wire.poll_activity()).activity_id) == ((2, 0), "a")


@pytest.mark.perdure_only
async def test_options_are_changed(wire):
    run = await wire.start()
    urgent = {"priority": {"priority_key": 1}}
    change = {"workflow_execution_options": urgent, "update_mask": {"paths": ["priority"]}}

    await run_batch(wire, update_workflow_options_operation=change)

    assert (await run.info()).priority.priority_key == 1


@pytest.mark.perdure_only
async def test_rate_is_kept(wire):
    await start_runs(wire, 6)
    began = time.monotonic()

    await run_batch(wire, max_operations_per_second=10, **SIGNAL)

    assert time.monotonic() - began >= 0.45


@pytest.mark.perdure_only
async def test_stopped_batch_leaves_the_rest_alone(wire):
    runs = await start_runs(wire, 3)
    job_id = await start_batch(wire, max_operations_per_second=0.001, **SIGNAL)
    await reaches(wire, job_id, lambda batch: batch.complete_operation_count)

    await wire.call("StopBatchOperation", job_id=job_id, reason="wrong filter")

    batch = await ended(wire, job_id)
    assert (batch.state, counts(batch)) == (State.BATCH_OPERATION_STATE_FAILED, (1, 0))
    assert batch.reason == "clean-up (stopped by tester: wrong filter)"
    assert sum(await signal_counts(runs)) == 1


@pytest.mark.perdure_only
async def test_job_id_is_used_once(wire):
    runs = await start_runs(wire, 1)
    job_id = (await run_batch(wire, **SIGNAL)).job_id

    await run_batch(wire, job_id=job_id, **SIGNAL)
    with refused("ALREADY_EXISTS"):
        await start_batch(wire, job_id=job_id, **TERMINATE)

    assert await signal_counts(runs) == [1]


@pytest.mark.perdure_only
async def test_batches_are_listed_newest_first(wire):
    wire = await wire.other_namespace()
    job_ids = [(await run_batch(wire, **TERMINATE)).job_id for _ in range(3)]

    first = await wire.call("ListBatchOperations", page_size=2)
    second = await wire.call("ListBatchOperations", next_page_token=first.next_page_token)

    listed = [each.job_id for each in [*first.operation_info, *second.operation_info]]
    assert (listed, len(first.operation_info), second.next_page_token) == (job_ids[::-1], 2, b"")


@pytest.mark.perdure_only
@pytest.mark.parametrize(
    ("fields", "message"),
    [
        ({"visibility_query": " ", **TERMINATE}, "either a filter or a list"),
        ({"visibility_query": "Colour = 'red'", **TERMINATE}, "Colour"),
        ({"executions": [{"workflow_id": "w"}] * 1001, **TERMINATE}, "limit"),
        ({"reason": "", **TERMINATE}, "reason"),
        ({"max_operations_per_second": -1, **TERMINATE}, "max_operations_per_second"),
        ({"signal_operation": {}}, "signal_name"),
        ({"reset_operation": {}}, "which workflow task"),
        ({}, "operation"),
    ],
)
async def test_bad_batch_is_refused_and_not_recorded(wire, fields, message):
    job_id = new_id()

    with refused("INVALID_ARGUMENT", message):
        await start_batch(wire, job_id=job_id, **fields)

    with refused("NOT_FOUND"):
        await wire.call("DescribeBatchOperation", job_id=job_id)


async def test_batch_goes_on_after_a_crash_and_signals_each_run_once(database, queue):
    with Server(database) as server:
        wire = Wire(await server.connect(), queue)
        runs = await start_runs(wire, 40)
        job_id = await start_batch(wire, max_operations_per_second=30, **SIGNAL)
        await reaches(wire, job_id, lambda batch: batch.complete_operation_count)

        server.restart()

        wire.client = await server.connect()
        assert counts(await ended(wire, job_id)) == (40, 0)
        assert await signal_counts(runs) == [1] * 40
