"""Deleting one run. Temporal does it a while after the call, so most of this is Perdure's own."""

import asyncio

import pytest

from tests.harness import Server, eventually
from tests.workflows.commands import activity, child, complete, continue_as_new, signal_external
from tests.workflows.wire import OPENING, Wire, new_id, refused

pytestmark = pytest.mark.perdure_only


async def delete(run):
    await run.wire.call("DeleteWorkflowExecution", workflow_execution=run.execution)


async def assert_gone(run):
    for call in (run.describe, run.events, run.signal, lambda: delete(run)):
        with refused("NOT_FOUND"):
            await call()


async def listed(run):
    reply = await run.wire.call("ListWorkflowExecutions", query=f"WorkflowId = '{run.id}'")
    return [each.execution.run_id for each in reply.executions]


async def test_closed_run_is_gone_and_its_id_is_free(wire):
    run = await wire.begin(complete(), request_id="start")

    await delete(run.current)

    await assert_gone(run)
    await assert_gone(run.current)
    assert await listed(run) == []
    policy = "WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE"
    again = await wire.start(
        workflow_id=run.id, request_id="start", workflow_id_reuse_policy=policy
    )
    assert await listed(run) == [again.run_id]


async def test_open_run_takes_its_tasks_with_it(wire):
    run = await wire.begin(activity(wire, "running"), activity(wire, "queued"))
    attempt = await wire.poll_activity()
    await run.signal()

    await delete(run)

    await assert_gone(run)
    with refused("NOT_FOUND"):
        await wire.complete_activity(attempt)
    other = await wire.begin(activity(wire))
    assert (await wire.poll_activity()).workflow_execution.workflow_id == other.id


async def test_older_run_goes_alone(wire):
    old = await wire.begin(continue_as_new())
    new = await old.successor()

    await delete(old)

    await assert_gone(old)
    await wire.step(complete())
    assert (await old.current.status(), await listed(old)) == ("COMPLETED", [new.run_id])


async def test_older_run_outlives_the_current_one_and_can_be_reset(wire):
    old = await wire.begin(continue_as_new())

    await delete(old.current)

    await assert_gone(old.current)
    assert await old.names() == [*OPENING, "WorkflowExecutionContinuedAsNew"]
    await wire.call(
        "ResetWorkflowExecution", workflow_execution=old.execution, workflow_task_finish_event_id=4
    )
    assert await old.current.status() == "RUNNING"


async def test_parent_and_children_hear_of_the_end(wire):
    middle, youngest = wire.other_queue().run(new_id()), wire.other_queue().run(new_id())
    parent = await wire.begin(child(middle))
    await middle.wire.step(child(youngest))
    await middle.wait("ChildWorkflowExecutionStarted")

    await delete(middle)

    await parent.wait("ChildWorkflowExecutionTerminated")
    await youngest.wait("WorkflowExecutionTerminated")


async def test_letter_that_was_held_up_is_still_delivered(wire):
    target = await wire.other_queue().start()
    task = await target.wire.poll()
    await target.signal("first")
    with refused("INVALID_ARGUMENT"):
        await target.wire.respond(task, complete())
    task = await target.wire.poll()  # A run that has tried to close takes no signal during this.
    sender = await wire.begin(signal_external(target, "second"))

    await delete(sender)
    await target.wire.respond(task)

    assert (await target.wait_for_all("WorkflowExecutionSignaled", 2))[1].signal_name == "second"


async def test_waiting_query_is_answered(wire):
    run = await wire.begin()
    await run.signal()
    query = asyncio.create_task(run.query())

    async def carries_query():
        task = await wire.poll()
        if not task.queries:
            await run.signal()
            await wire.respond(task)
        return task.queries

    await eventually(carries_query)
    await delete(run)

    with refused("INVALID_ARGUMENT", "deleted"):
        await query


async def test_another_server_does_not_serve_it_from_memory(database, queue):
    with Server(database) as one, Server(database) as other:
        here, there = Wire(await one.connect(), queue), Wire(await other.connect(), queue)
        old = await here.begin(continue_as_new())
        await old.describe()
        task = await here.poll()

        await delete(there.run(old.id, old.run_id))
        await assert_gone(old)
        await delete(there.run(old.id))

        with refused("NOT_FOUND"):
            await here.respond(task, complete())
        await assert_gone(old.current)
