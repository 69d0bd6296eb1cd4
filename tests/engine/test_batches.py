"""A batch whose process dies between acting on a page and recording that."""

import asyncio

from perdure.api.errors import Unavailable
from perdure.engine.batches import LEASE
from tests.harness import eventually
from tests.workflows.commands import continue_as_new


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
