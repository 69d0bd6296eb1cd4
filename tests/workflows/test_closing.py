"""How a run ends: by its own command, by cancellation, by termination or by a timeout."""

import pytest
from temporalio.api.enums.v1 import RetryState

from tests.workflows.commands import (
    cancel_external,
    complete,
    confirm_cancel,
    continue_as_new,
    fail,
)
from tests.workflows.wire import OPENING, SOON, TASK, decode, encode, new_id, refused


async def test_completed_run_keeps_its_result(wire):
    run = await wire.begin(complete("published"))

    completed = await run.wait("WorkflowExecutionCompleted")

    assert (decode(completed.result), completed.workflow_task_completed_event_id) == (
        ["published"],
        4,
    )
    assert await run.status() == "COMPLETED"


async def test_failed_run_is_not_retried_without_a_policy(wire):
    run = await wire.begin(fail("no slot"))

    failed = await run.wait("WorkflowExecutionFailed")

    assert (failed.failure.message, failed.new_execution_run_id) == ("no slot", "")
    assert failed.retry_state == RetryState.RETRY_STATE_RETRY_POLICY_NOT_SET


async def test_cancel_is_a_request_that_the_workflow_answers(wire):
    run = await wire.begin()

    await run.cancel(reason="withdrawn")
    await run.cancel(reason="again")

    assert await run.names() == [*OPENING, "WorkflowExecutionCancelRequested", TASK[0]]
    requested = await run.wait("WorkflowExecutionCancelRequested")
    assert (requested.cause, requested.identity) == ("withdrawn", "tester")
    assert await run.status() == "RUNNING"
    assert (await run.describe()).workflow_extended_info.cancel_requested
    await wire.step(confirm_cancel("slot released"))
    assert decode((await run.wait("WorkflowExecutionCanceled")).details) == ["slot released"]
    assert await run.status() == "CANCELED"


async def test_cancelling_a_closed_run_succeeds_and_changes_nothing(wire):
    run = await wire.begin(complete())

    await run.cancel()

    assert await run.names() == [*OPENING, "WorkflowExecutionCompleted"]


async def test_terminate_needs_no_worker_and_withdraws_the_task(wire):
    run = await wire.start()

    await run.terminate(reason="fraud", details=encode("case 9"))

    assert await run.names() == [*OPENING[:2], "WorkflowExecutionTerminated"]
    terminated = await run.wait("WorkflowExecutionTerminated")
    assert (terminated.reason, terminated.identity) == ("fraud", "tester")
    assert decode(terminated.details) == ["case 9"]
    with refused("NOT_FOUND"):
        await run.terminate()
    other = await wire.start()
    assert (await wire.poll()).workflow_execution.run_id == other.run_id


@pytest.mark.parametrize("action", ["cancel", "terminate"])
async def test_unknown_workflow_cannot_be_stopped(wire, action):
    with refused("NOT_FOUND"):
        await getattr(wire.run(new_id()), action)()


@pytest.mark.parametrize("action", ["cancel", "terminate"])
async def test_first_run_id_keeps_a_stop_from_reaching_a_later_holder_of_the_id(wire, action):
    earlier = await wire.begin(complete())
    later = await wire.begin(continue_as_new(), workflow_id=earlier.id)
    stop = getattr(later.current, action)
    before = await later.current.events()

    with refused("NOT_FOUND"):
        await stop(first_execution_run_id=earlier.run_id)
    assert await later.current.events() == before

    await stop(first_execution_run_id=later.run_id)
    assert await later.current.events() != before


@pytest.mark.parametrize("timeout", ["workflow_run_timeout", "workflow_execution_timeout"])
async def test_run_times_out_with_no_worker(wire, timeout):
    run = await wire.start(**{timeout: SOON})

    await run.wait("WorkflowExecutionTimedOut")

    assert await run.names() == [*OPENING[:2], "WorkflowExecutionTimedOut"]
    assert await run.status() == "TIMED_OUT"


async def test_timeout_takes_the_task_from_its_worker(wire):
    run = await wire.start(workflow_run_timeout=SOON, request_eager_execution=True)

    await run.wait("WorkflowExecutionTimedOut")

    with refused("NOT_FOUND"):
        await wire.respond(run.reply.eager_workflow_task, complete())
    assert (await run.names())[3] in ("WorkflowTaskFailed", "WorkflowTaskTimedOut")


async def test_workflow_cancels_another(wire):
    target = await wire.other_queue().begin()

    sender = await wire.begin(cancel_external(target.current, reason="superseded"))

    delivered = await sender.wait("ExternalWorkflowExecutionCancelRequested")
    assert (delivered.initiated_event_id, delivered.workflow_execution.workflow_id) == (
        5,
        target.id,
    )
    assert (await sender.names())[4:] == [
        "RequestCancelExternalWorkflowExecutionInitiated",
        "ExternalWorkflowExecutionCancelRequested",
        "WorkflowTaskScheduled",
    ]
    (requested,) = await target.all("WorkflowExecutionCancelRequested")
    assert (requested.cause, requested.external_initiated_event_id) == ("superseded", 5)
    assert requested.external_workflow_execution.run_id == sender.run_id


async def test_external_cancel_of_a_closed_run_succeeds(wire):
    target = await wire.other_queue().begin(complete())

    sender = await wire.begin(cancel_external(target))

    assert (await sender.wait("ExternalWorkflowExecutionCancelRequested")).initiated_event_id == 5
    assert await target.status() == "COMPLETED"


async def test_external_cancel_fails_without_a_target(wire):
    stranger = await wire.other_queue().start()

    for cancel in [
        cancel_external(wire.run(new_id())),
        cancel_external(stranger, child_workflow_only=True),
    ]:
        sender = await wire.other_queue().begin(cancel)
        failed = await sender.wait("RequestCancelExternalWorkflowExecutionFailed")
        assert failed.initiated_event_id == 5
    assert len(await stranger.events()) == 2


@pytest.mark.parametrize("action", ["cancel", "terminate"])
async def test_stop_that_names_the_first_run_as_both_reaches_the_latest(wire, action):
    first = await wire.begin(continue_as_new())
    second = await first.successor()
    before = await second.events()

    await getattr(first, action)(first_execution_run_id=first.run_id)

    assert await second.events() != before
