"""Drills of the rules themselves, across two nodes and under load."""

import asyncio
from datetime import timedelta

from temporalio.api.enums.v1 import TimeoutType

from drills.live.drill import Drill
from drills.live.leases import Lease, status_of
from drills.live.site import SDKS, Node
from drills.orders import HAND_RETRY, Order
from tests.harness import eventually
from tests.workflows.wire import decode, retries

RACES, RIVALS = 3, 4


async def cross_node_completion(drill: Drill) -> None:
    """No fault, so its times are those of a healthy site."""
    await drill.begin()
    drill.start_stopwatch()
    for sdk in SDKS:
        for one, other in drill.site.nodes, drill.site.nodes[::-1]:
            lease = await Lease.of_new_order(drill, one, sdk)
            assert await lease.complete(other) == "OK"
            await lease.run.wait("WorkflowExecutionCompleted")
    drill.note("each node completed tasks that the other had leased")


async def duplicate_completion(drill: Drill) -> None:
    await drill.begin()
    drill.start_stopwatch()
    nodes = drill.site.nodes
    for sdk in SDKS * RACES:
        lease = await Lease.of_new_order(drill, nodes[0], sdk)
        answers = await asyncio.gather(*(lease.complete(node) for node in nodes * RIVALS))
        assert sorted(answers) == ["NOT_FOUND"] * (len(answers) - 1) + ["OK"], answers
    drill.note(f"of {len(answers)} completions sent at once to both nodes, one was taken")


async def activity_matrix(drill: Drill) -> None:
    await drill.begin()
    drill.start_stopwatch()
    cases = [_retried, _exhausted, _hopeless, _silent, _endless, _cancelled]
    await _for_both_sdks(drill, cases)


async def lifecycle_matrix(drill: Drill) -> None:
    await drill.begin()
    drill.start_stopwatch()
    cases = [_hopeless, _cancelled, _terminated, _timed_out, _run_again, _continued, _id_reused]
    await _for_both_sdks(drill, cases)
    for entry in [entry for entry in drill.load.ledger if entry.endings]:
        for node in drill.site.nodes:

            async def agrees(node=node, entry=entry) -> bool:
                shown = await node.ask(f"/api/workflows/{entry.id}/runs/{entry.run_id}")
                status = shown.raise_for_status().json()["status"]
                return status.upper().replace("LL", "L") == entry.endings[0]

            await eventually(agrees)
    drill.note("both nodes show each of those endings over HTTP")


async def _for_both_sdks(drill: Drill, cases: list) -> None:
    one, other = drill.site.nodes
    await asyncio.gather(*(case(drill, sdk, one, other) for case in cases for sdk in SDKS))
    for case in cases:
        drill.note(case.__doc__)


async def _retried(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a failed activity was tried again"""
    first = await Lease.of_new_order(drill, one, sdk)
    await first.fail(other)
    second = await first.next(one)
    assert (second.task.attempt, await second.complete(other)) == (2, "OK")


async def _exhausted(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """the last attempt's failure failed the workflow"""
    lease = await Lease.of_new_order(drill, one, sdk, ["FAILED"])
    while lease.task.attempt < HAND_RETRY.attempts:
        await lease.fail(other)
        lease = await lease.next(one)
    await lease.fail(other)


async def _hopeless(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a failure that may not be retried failed the workflow"""
    lease = await Lease.of_new_order(drill, one, sdk, ["FAILED"])
    await lease.fail(other, non_retryable=True)


async def _silent(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """an attempt without heartbeats timed out, and its progress reached the next"""
    first = await Lease.of_new_order(drill, one, sdk)
    await first.beat(other, "halfway")
    second = await first.next(one)
    assert decode(second.task.heartbeat_details) == ["halfway"]
    await _ends_after(TimeoutType.TIMEOUT_TYPE_HEARTBEAT, second, other)


async def _endless(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """heartbeats kept an attempt alive until its own timeout, and no longer"""
    first = await Lease.of_new_order(drill, one, sdk)
    while await status_of(first.beat(other)) == "OK":
        await asyncio.sleep(0.5)
    await _ends_after(TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE, await first.next(one), other)


async def _ends_after(timeout: int, lease: Lease, node: Node) -> None:
    assert await lease.complete(node) == "OK"
    started = await lease.run.wait("ActivityTaskStarted")
    assert started.last_failure.timeout_failure_info.timeout_type == timeout, started


async def _cancelled(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a cancellation reached the activity by its heartbeat, and then ended the workflow"""
    lease = await Lease.of_new_order(drill, one, sdk, ["CANCELED"])
    await lease.run.cancel()
    while not (await lease.beat(other)).cancel_requested:
        await asyncio.sleep(0.1)
    wire = await other.wire()
    await wire.call("RespondActivityTaskCanceled", task_token=lease.task.task_token)


async def _terminated(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a terminated workflow took no further answer"""
    lease = await Lease.of_new_order(drill, one, sdk, ["TERMINATED"])
    await lease.run.terminate()
    assert await lease.complete(other) == "NOT_FOUND"


async def _timed_out(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a workflow timed out"""
    limit = {"workflow_execution_timeout": timedelta(seconds=2)}
    run = await drill.order(other, sdk, Order(["timer"], 3600), ["TIMED_OUT"], **limit)
    await run.wait("WorkflowExecutionTimedOut")


async def _run_again(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a failed workflow was retried as a new run"""
    policy = retries(maximum_attempts=2)
    first = await Lease.of_new_order(drill, one, sdk, ["FAILED", "COMPLETED"], retry_policy=policy)
    for _ in range(HAND_RETRY.attempts):
        await first.fail(other)
        first = await first.next(one)
    assert await first.complete(other) == "OK"


async def _continued(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """a workflow continued as new"""
    state = Order(["activity", "continue", "child"], 0)
    await drill.order(one, sdk, state, ["CONTINUED_AS_NEW", "COMPLETED"])


async def _id_reused(drill: Drill, sdk: str, one: Node, other: Node) -> None:
    """an ID was refused while in use, and afterwards by its reuse policy"""
    lease = await Lease.of_new_order(drill, one, sdk)
    wire, same = await other.wire(sdk), {"workflow_id": lease.run.id}
    assert await status_of(wire.start(**same)) == "ALREADY_EXISTS"
    assert await lease.complete(other) == "OK"
    await lease.run.wait("WorkflowExecutionCompleted")
    once = {"workflow_id_reuse_policy": "WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE"}
    assert await status_of(wire.start(**same, **once)) == "ALREADY_EXISTS"
    await drill.order(other, sdk, Order([], 0), ["COMPLETED"], **same)
