"""An order's activity in the drill's own hands, so that it decides who answers, and when."""

import asyncio
from collections.abc import Awaitable
from dataclasses import dataclass, replace

from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse
from temporalio.service import RPCError

from drills.live.drill import Drill
from drills.live.site import Node
from drills.orders import Order
from tests.harness import eventually
from tests.workflows.wire import Run, failure


async def status_of(call: Awaitable) -> str:
    try:
        await call
    except RPCError as error:
        return error.status.name
    return "OK"


@dataclass
class Lease:
    run: Run
    task: PollActivityTaskQueueResponse | None = None

    @classmethod
    async def of_new_order(
        cls, drill: Drill, node: Node, sdk="perdure", endings=("COMPLETED",), **fields
    ) -> Lease:
        run = await drill.order(node, sdk, Order(["by hand"], 0), list(endings), **fields)
        return await cls(run).next(node)

    async def next(self, node: Node) -> Lease:
        """Wait for the activity's next attempt."""
        wire = await node.wire(self.run.id)

        async def poll() -> PollActivityTaskQueueResponse | None:
            try:
                task = await wire.call("PollActivityTaskQueue", task_queue={"name": wire.queue})
            except RPCError:  # A node's loss may hold up the others for a while.
                return await asyncio.sleep(0.1)
            return task if task.task_token else None

        return replace(self, task=await eventually(poll, 60))

    async def complete(self, node: Node) -> str:
        return await status_of((await node.wire()).complete_activity(self.task, self.task.attempt))

    async def fail(self, node: Node, *, non_retryable: bool = False) -> None:
        await (await node.wire()).fail_activity(self.task, failure(non_retryable=non_retryable))

    async def beat(self, node: Node, *details: object):
        return await (await node.wire()).heartbeat(self.task, *details)


async def take_over(drill: Drill, lease: Lease, node: Node) -> None:
    """Once `lease` has run out, only the next attempt may answer, and only once."""
    heir = await lease.next(node)
    answers = [await each.complete(node) for each in (lease, heir, heir)]
    assert answers == ["NOT_FOUND", "OK", "NOT_FOUND"], answers
    drill.prove(heir.task.attempt > 1, "a lease ran out, and only the next attempt could answer")
