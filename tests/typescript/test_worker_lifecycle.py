"""A workflow belongs to the server and not to any worker, told with Temporal's TypeScript SDK.

Node processes do all the starting, working and reading. The Python client only looks on.
"""

import asyncio

from temporalio.api.enums.v1 import EventType, PendingActivityState
from temporalio.client import WorkflowExecutionStatus

from tests.harness import eventually

RESULT = ["reserve ok", "publish ok"]


async def test_a_workflow_outlives_its_clients_and_workers(typescript, gateway, client, queue):
    article, stray, wrong_queue = f"{queue}-article", f"{queue}-stray", f"{queue}-new"

    # With no worker anywhere, starts are accepted and wait. The clients that made them exit.
    await typescript.client("start", queue, article)
    await typescript.client("start", wrong_queue, stray)
    await assert_untouched(client, article)

    # The first worker gets SIGTERM. It finishes the reservation, and leaves before publishing.
    first = await typescript.worker("first", queue)
    await eventually(lambda: gateway.calls)
    first.terminate()
    await typescript.enters(first, "DRAINING")
    gateway.open.set()
    assert await asyncio.wait_for(first.wait(), 30) == 0
    assert gateway.calls == [("first", "reserve", article)]

    # That cancelled nothing, and the reservation is on record.
    assert await status(client, article) == WorkflowExecutionStatus.RUNNING
    events = await event_types(client, article)
    assert events.count(EventType.EVENT_TYPE_ACTIVITY_TASK_COMPLETED) == 1
    assert EventType.EVENT_TYPE_WORKFLOW_EXECUTION_CANCEL_REQUESTED not in events

    # A second worker takes over from the history, and another client reads the result by ID.
    await typescript.worker("second", queue)
    assert await typescript.client("result", article) == [RESULT]
    assert gateway.calls == [("first", "reserve", article), ("second", "publish", article)]

    # The worker runs four activities at once. The rest wait in the server, not yet started.
    gateway.open.clear()
    gateway.calls.clear()
    batch = [f"{queue}-{number}" for number in range(12)]
    await typescript.client("start", queue, *batch)

    async def all_scheduled():
        states = await activity_states(client, batch)
        return len(states) == len(batch) and len(gateway.calls) >= 4

    await eventually(all_scheduled)
    states = await activity_states(client, batch)
    assert states.count(PendingActivityState.PENDING_ACTIVITY_STATE_STARTED) == 4
    assert len(gateway.calls) == 4
    gateway.open.set()
    assert await typescript.client("result", *batch) == [RESULT] * len(batch)
    assert sorted(gateway.calls) == sorted(
        ("second", step, each) for step in ("reserve", "publish") for each in batch
    )

    # All this while, the start with the wrong queue name has waited. It is not lost.
    await assert_untouched(client, stray)
    await typescript.worker("third", wrong_queue)
    assert await typescript.client("result", stray) == [RESULT]


async def assert_untouched(client, workflow_id):
    assert await status(client, workflow_id) == WorkflowExecutionStatus.RUNNING
    assert await event_types(client, workflow_id) == [
        EventType.EVENT_TYPE_WORKFLOW_EXECUTION_STARTED,
        EventType.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED,
    ]


async def status(client, workflow_id):
    return (await client.get_workflow_handle(workflow_id).describe()).status


async def event_types(client, workflow_id):
    history = await client.get_workflow_handle(workflow_id).fetch_history()
    return [event.event_type for event in history.events]


async def activity_states(client, workflow_ids):
    runs = [await client.get_workflow_handle(each).describe() for each in workflow_ids]
    return [activity.state for run in runs for activity in run.raw_description.pending_activities]
