"""A batch whose process dies, or whose runs move on, while it works."""

import asyncio

import pytest

from perdure.api.errors import Unavailable
from perdure.core.time import SECOND
from perdure.engine.batches import LEASE
from tests.harness import eventually
from tests.workflows.commands import continue_as_new, fail


async def test_page_done_twice_signals_once_even_after_continue_as_new(open_wire):
    dying = await open_wire()
    run = await dying.start()
    acted = asyncio.Event()

    async def lose_progress(write, plan):
        if plan.__name__ == "advance":
            acted.set()
            raise Unavailable("the process has died")
        return await write(plan)

    dying.intercept_writes(lose_progress)
    await dying.call(
        "StartBatchOperation",
        job_id="j",
        reason="wake up",
        executions=[run.execution],
        signal_operation={"signal": "go"},
    )
    await acted.wait()
    await dying.engine.close()
    survivor = await open_wire()
    await survivor.step(continue_as_new())

    survivor.node.clock.advance(LEASE)

    async def completed():
        return (await survivor.call("DescribeBatchOperation", job_id="j")).complete_operation_count

    assert await eventually(completed) == 1
    assert len(await survivor.run(run.id, run.run_id).all("WorkflowExecutionSignaled")) == 1
    assert not await survivor.run(run.id).all("WorkflowExecutionSignaled")


async def pause_after_one(wire, query, operation):
    """Begin a batch that rests for an hour after each run. It has then read the next one."""
    slow = {"job_id": "j", "reason": "test", "max_operations_per_second": 1 / 3600}
    await wire.call("StartBatchOperation", visibility_query=query, **slow, **operation)

    async def has_done_one():
        return (await wire.call("DescribeBatchOperation", job_id="j")).complete_operation_count

    await eventually(has_done_one)


async def finish(wire):
    async def ended():
        wire.node.clock.advance(3600 * SECOND)
        batch = await wire.call("DescribeBatchOperation", job_id="j")
        return batch.HasField("close_time") and batch

    batch = await eventually(ended)
    return batch.total_operation_count, batch.complete_operation_count


async def count(wire, query):
    return (await wire.call("CountWorkflowExecutions", query=query)).count


@pytest.mark.parametrize(
    ("query", "operation", "ending"),
    [
        ("ExecutionStatus = 'Running'", "termination_operation", continue_as_new()),
        ("CloseTime IS NULL OR WorkflowId = 'other'", "termination_operation", fail()),
        ("ExecutionStatus != 'Failed'", "deletion_operation", continue_as_new()),
    ],
)
async def test_run_that_hands_over_before_its_page_is_reached(wire, query, operation, ending):
    await wire.start(retry_policy={"maximum_attempts": 2})
    for _ in range(2):
        await wire.start(task_queue={"name": "idle"})
    await pause_after_one(wire, query, {operation: {}})

    await wire.step(ending)
    newcomer = await wire.start()

    assert await finish(wire) == (3, 3)
    assert (await count(wire, "CloseTime IS NULL"), await newcomer.status()) == (1, "RUNNING")


async def test_reset_reaches_a_run_that_has_left_its_filter_by_continuing(wire):
    run, *_ = [await wire.begin() for _ in range(3)]
    await run.signal()
    task = await wire.poll()
    first_task = {"reset_operation": {"options": {"first_workflow_task": {}}}}
    await pause_after_one(wire, "CloseTime IS NULL", first_task)

    await wire.respond(task, continue_as_new())

    assert await finish(wire) == (3, 3)
    assert (await run.current.wait("WorkflowTaskFailed")).base_run_id == run.run_id


async def test_run_that_hands_over_after_its_turn_has_no_second(wire):
    await wire.start(task_queue={"name": "idle"})
    run = await wire.start()
    await pause_after_one(wire, "CloseTime IS NULL", {"signal_operation": {"signal": "go"}})

    await wire.step(continue_as_new())

    assert await finish(wire) == (2, 2)
    assert not await wire.run(run.id).all("WorkflowExecutionSignaled")


async def test_successor_whose_start_was_committing_as_the_batch_began_is_reached(wire):
    await wire.start()
    await wire.start(task_queue={"name": "idle"})
    task = await wire.poll()
    decided, may_commit = asyncio.Event(), asyncio.Event()

    async def hold(write, plan):
        wire.restore_writes()
        decided.set()
        await may_commit.wait()
        return await write(plan)

    wire.intercept_writes(hold)
    continuing = asyncio.create_task(wire.respond(task, continue_as_new()))
    await decided.wait()
    slow = {"job_id": "j", "reason": "test", "max_operations_per_second": 1 / 3600}
    await wire.call(
        "StartBatchOperation",
        visibility_query="CloseTime IS NULL",
        termination_operation={},
        **slow,
    )
    may_commit.set()
    await continuing

    assert (await finish(wire), await count(wire, "CloseTime IS NULL")) == ((2, 2), 0)


async def test_deletion_follows_a_listed_run_that_another_process_has_continued(wire, open_wire):
    run = await wire.start()
    await wire.start(task_queue={"name": "idle"})
    await pause_after_one(wire, "CloseTime IS NULL", {"deletion_operation": {}})

    other = await open_wire()
    await other.step(continue_as_new())
    await other.engine.close()
    await run.current.signal()  # This loads the successor alone.

    assert (await finish(wire), await count(wire, "")) == ((2, 2), 0)


async def test_deletion_reaches_a_successor_that_is_newer_than_the_cache(wire, open_wire):
    await wire.start()
    other = await open_wire()
    await other.step(continue_as_new())
    await other.engine.close()

    await pause_after_one(wire, "CloseTime IS NULL", {"deletion_operation": {}})

    assert (await finish(wire), await count(wire, "CloseTime IS NULL")) == ((1, 1), 0)


async def test_deleting_old_runs_spares_their_successors(wire):
    await wire.begin(continue_as_new())
    await wire.step(continue_as_new())
    await pause_after_one(wire, "ExecutionStatus = 'ContinuedAsNew'", {"deletion_operation": {}})

    await wire.step(continue_as_new())

    await finish(wire)
    assert await count(wire, "CloseTime IS NULL") == 1
