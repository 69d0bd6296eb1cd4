"""Child workflows, and what becomes of them when the parent closes."""

import pytest
from temporalio.api.enums.v1 import ParentClosePolicy, StartChildWorkflowExecutionFailedCause

from tests.workflows.commands import (
    cancel_external,
    child,
    complete,
    confirm_cancel,
    continue_as_new,
    fail,
    signal_external,
)
from tests.workflows.wire import OPENING, SOON, attributes, decode, encode, memo, new_id, retries


@pytest.fixture
def shipment(wire):
    """The child, on a queue of its own."""
    return wire.other_queue().run(new_id())


async def parent_of(wire, shipment, **fields):
    parent = await wire.begin(child(shipment, **fields))
    await parent.wait("ChildWorkflowExecutionStarted")
    return parent


async def test_child_knows_its_parent_and_returns_its_result(wire, shipment):
    parent = await parent_of(wire, shipment, input=encode(1), memo=memo(a=1), header=memo(b=2))
    (pending,) = (await parent.describe()).pending_children

    task = await shipment.wire.step(complete("shipped"))

    child_run_id = task.workflow_execution.run_id
    assert (pending.workflow_id, pending.run_id) == (shipment.id, child_run_id)
    assert (pending.workflow_type_name, pending.initiated_id) == ("Shipment", 5)
    assert pending.parent_close_policy == ParentClosePolicy.PARENT_CLOSE_POLICY_TERMINATE
    started = attributes(task.history.events[0])
    assert started.parent_workflow_execution.run_id == parent.run_id
    assert (started.parent_workflow_namespace, started.parent_initiated_event_id) == ("default", 5)
    assert (decode(started.input), *started.memo.fields, *started.header.fields) == ([1], "a", "b")
    assert (await shipment.info()).parent_execution.workflow_id == parent.id
    completed = await parent.wait("ChildWorkflowExecutionCompleted")
    assert (completed.initiated_event_id, completed.started_event_id) == (5, 6)
    assert (completed.workflow_execution.run_id, completed.namespace) == (child_run_id, "default")
    assert (decode(completed.result), completed.workflow_type.name) == (["shipped"], "Shipment")
    assert not (await parent.describe()).pending_children


async def test_child_takes_its_parents_queue_by_default(wire):
    shipment = wire.run(new_id())

    await wire.begin(child(shipment, task_queue=None))

    served = {(await wire.poll()).workflow_execution.workflow_id for _ in range(2)}
    assert shipment.id in served


async def test_grandchild_knows_the_root(wire, shipment):
    root = await parent_of(wire, shipment)
    parcel = wire.other_queue().run(new_id())
    await shipment.wire.step(child(parcel))

    started = attributes((await parcel.wire.poll()).history.events[0])

    assert started.parent_workflow_execution.workflow_id == shipment.id
    assert started.root_workflow_execution.run_id == root.run_id
    assert (await parcel.info()).root_execution.run_id == root.run_id


async def test_parent_hears_of_failure(wire, shipment):
    parent = await parent_of(wire, shipment)

    await shipment.wire.step(fail("lost"))

    assert (await parent.wait("ChildWorkflowExecutionFailed")).failure.message == "lost"


async def test_parent_hears_of_termination(wire, shipment):
    parent = await parent_of(wire, shipment)

    await shipment.terminate()

    assert (await parent.wait("ChildWorkflowExecutionTerminated")).initiated_event_id == 5


async def test_parent_hears_that_a_new_start_replaced_its_child(wire, shipment):
    parent = await parent_of(wire, shipment)

    await shipment.wire.start(
        workflow_id=shipment.id,
        workflow_id_conflict_policy="WORKFLOW_ID_CONFLICT_POLICY_TERMINATE_EXISTING",
    )

    await parent.wait("ChildWorkflowExecutionTerminated")
    assert not (await shipment.info()).HasField("parent_execution")


async def test_parent_hears_of_a_timeout(wire, shipment):
    parent = await parent_of(wire, shipment, workflow_run_timeout=SOON)

    assert (await parent.wait("ChildWorkflowExecutionTimedOut")).started_event_id == 6


async def test_parent_signals_and_cancels_its_child(wire, shipment):
    parent = await parent_of(wire, shipment)

    await wire.step(
        signal_external(shipment, child_workflow_only=True),
        cancel_external(shipment, child_workflow_only=True),
    )
    await shipment.wait("WorkflowExecutionSignaled")
    await shipment.wait("WorkflowExecutionCancelRequested")
    await shipment.wire.step(confirm_cancel("returned"))

    assert decode((await parent.wait("ChildWorkflowExecutionCanceled")).details) == ["returned"]


@pytest.mark.parametrize("first_ending", [fail(), continue_as_new()], ids=["retry", "continue"])
async def test_parent_hears_only_of_the_childs_last_run(wire, shipment, first_ending):
    parent = await parent_of(wire, shipment, retry_policy=retries())
    await shipment.wire.step(first_ending)

    last = await shipment.wire.step(complete("shipped"))

    completed = await parent.wait("ChildWorkflowExecutionCompleted")
    assert completed.workflow_execution.run_id == last.workflow_execution.run_id
    assert attributes(last.history.events[0]).parent_workflow_execution.run_id == parent.run_id
    assert [each for each in await parent.names() if each.startswith("Child")] == [
        "ChildWorkflowExecutionStarted",
        "ChildWorkflowExecutionCompleted",
    ]


@pytest.mark.parametrize("holder", ["running", "closed", "parent", "sibling"])
async def test_child_whose_id_is_taken_fails_to_start(wire, shipment, holder):
    parent = await wire.start()
    commands = [
        child(shipment, workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE")
    ]
    match holder:
        case "running":
            await shipment.wire.start(workflow_id=shipment.id)
        case "closed":
            await shipment.wire.begin(complete(), workflow_id=shipment.id)
        case "parent":
            commands = [child(parent)]
        case "sibling":
            commands *= 2

    await wire.step(*commands)

    failed = await parent.wait("StartChildWorkflowExecutionFailed")
    assert StartChildWorkflowExecutionFailedCause.Name(failed.cause).endswith("ALREADY_EXISTS")
    assert failed.workflow_type.name == "Shipment"
    assert len((await parent.describe()).pending_children) == (1 if holder == "sibling" else 0)


@pytest.mark.parametrize("parent_ending", ["complete", "continue", "terminate"])
async def test_parent_close_policies(wire, parent_ending):
    children = {
        policy: wire.other_queue().run(new_id())
        for policy in ["ABANDON", "REQUEST_CANCEL", "TERMINATE", "UNSPECIFIED"]
    }
    parent = await wire.begin(
        *(
            child(run, parent_close_policy=f"PARENT_CLOSE_POLICY_{policy}")
            for policy, run in children.items()
        )
    )
    await parent.wait_for_all("ChildWorkflowExecutionStarted", len(children))

    if parent_ending == "terminate":
        await parent.terminate()
    else:
        await wire.step(complete() if parent_ending == "complete" else continue_as_new())

    await children["TERMINATE"].wait("WorkflowExecutionTerminated")
    await children["UNSPECIFIED"].wait("WorkflowExecutionTerminated")
    await children["REQUEST_CANCEL"].wait("WorkflowExecutionCancelRequested")
    await children["ABANDON"].wire.step(complete())
    assert await children["ABANDON"].names() == [*OPENING, "WorkflowExecutionCompleted"]


async def test_parent_close_policy_follows_a_child_that_continued_as_new(wire, shipment):
    parent = await parent_of(wire, shipment)
    await shipment.wire.step(continue_as_new())

    await parent.terminate()

    await shipment.wait("WorkflowExecutionTerminated")
    assert (await shipment.wait("WorkflowExecutionStarted")).continued_execution_run_id


async def test_closing_parent_takes_its_grandchildren_along(wire, shipment):
    root = await parent_of(wire, shipment)
    parcel = wire.other_queue().run(new_id())
    await shipment.wire.step(child(parcel))
    await shipment.wait("ChildWorkflowExecutionStarted")

    await root.terminate()

    await parcel.wait("WorkflowExecutionTerminated")
    assert await shipment.status() == "TERMINATED"


async def test_closing_parent_spares_the_stranger_who_holds_its_childs_id(wire, shipment):
    stranger = await shipment.wire.start(workflow_id=shipment.id)
    witness = wire.other_queue().run(new_id())
    parent = await wire.begin(child(shipment), child(witness))
    await parent.wait("ChildWorkflowExecutionStarted")

    await parent.terminate()

    await witness.wait("WorkflowExecutionTerminated")
    assert await stranger.status() == "RUNNING"


async def test_abandoned_child_does_not_report_to_its_parents_next_run(wire, shipment):
    first = await parent_of(wire, shipment, parent_close_policy="PARENT_CLOSE_POLICY_ABANDON")
    # The next run's own child has the same event ID as the abandoned one had.
    own = wire.other_queue().run(new_id())
    await wire.step(continue_as_new())
    await wire.step(child(own))

    await shipment.wire.step(complete("abandoned"))
    await own.wire.step(complete("own"))

    completed = await (await first.successor()).wait("ChildWorkflowExecutionCompleted")
    assert decode(completed.result) == ["own"]


async def test_parent_signals_and_cancels_a_child_that_continued_as_new(wire, shipment):
    await parent_of(wire, shipment)
    await shipment.wire.step(continue_as_new())

    await wire.step(
        signal_external(shipment, child_workflow_only=True),
        cancel_external(shipment, child_workflow_only=True),
    )

    await shipment.wait("WorkflowExecutionSignaled")
    await shipment.wait("WorkflowExecutionCancelRequested")
    assert (await shipment.wait("WorkflowExecutionStarted")).continued_execution_run_id


async def test_cron_child_waits_for_its_turn(wire, shipment):
    await parent_of(wire, shipment, cron_schedule="0 0 29 2 *")

    assert await shipment.names() == ["WorkflowExecutionStarted"]
