"""Signals from clients and from other workflows."""

import asyncio

import pytest
from temporalio.api.enums.v1 import SignalExternalWorkflowExecutionFailedCause as Cause

from tests.workflows.commands import complete, continue_as_new, signal_external
from tests.workflows.wire import NEVER, OPENING, decode, encode, memo, new_id, refused

NOT_FOUND = (
    Cause.SIGNAL_EXTERNAL_WORKFLOW_EXECUTION_FAILED_CAUSE_EXTERNAL_WORKFLOW_EXECUTION_NOT_FOUND
)


async def received(run):
    return [signal.signal_name for signal in await run.all("WorkflowExecutionSignaled")]


async def test_signals_wake_an_idle_run_with_one_task(wire):
    run = await wire.begin()

    await run.signal("first", input=encode(1), header=memo(trace="abc"))
    await run.signal("second")

    assert await run.names() == [
        *OPENING,
        "WorkflowExecutionSignaled",
        "WorkflowTaskScheduled",
        "WorkflowExecutionSignaled",
    ]
    signal = await run.wait("WorkflowExecutionSignaled")
    assert (signal.signal_name, decode(signal.input), signal.identity) == ("first", [1], "tester")
    assert list(signal.header.fields) == ["trace"]


async def test_concurrent_signals_each_arrive_once(wire):
    run = await wire.start()
    sent = [f"signal-{number:02}" for number in range(30)]

    await asyncio.gather(*map(run.signal, sent))

    assert sorted(await received(run)) == sent


async def test_repeated_signal_arrives_once(wire):
    run = await wire.start()
    before, buffered = new_id(), new_id()

    await run.signal("before", request_id=before)
    task = await wire.poll()
    for _ in range(2):
        await run.signal("before", request_id=before)
        await run.signal("buffered", request_id=buffered)
    await wire.respond(task)
    await run.signal("buffered", request_id=buffered)

    assert await received(run) == ["before", "buffered"]


async def test_signals_without_a_request_id_are_all_distinct(wire):
    run = await wire.start()

    await run.signal(request_id="")
    await run.signal(request_id="")

    assert await received(run) == ["go", "go"]


async def test_repeat_of_the_signal_that_ended_a_run_succeeds(wire):
    run = await wire.start()
    request_id = new_id()
    await run.signal(request_id=request_id)
    await wire.step(complete())

    await run.current.signal(request_id=request_id)

    assert await received(run) == ["go"]


@pytest.mark.perdure_only
async def test_repeated_signal_is_recognised_after_continue_as_new(wire):
    run = await wire.start()
    request_id = new_id()
    await run.signal(request_id=request_id)
    await wire.step(continue_as_new())

    await run.current.signal(request_id=request_id)

    assert await received(await run.successor()) == []


async def test_signal_needs_an_open_run(wire):
    closed = await wire.begin(complete())
    await wire.start(workflow_id=closed.id)

    for target in [closed, wire.run(new_id()), wire.run(closed.id, new_id())]:
        with refused("NOT_FOUND"):
            await target.signal()

    assert await received(closed.current) == []


async def test_signal_with_start_puts_the_signal_before_the_first_task(wire):
    run = await wire.signal_with_start(input=encode("order"), signal_input=encode("item"))

    assert run.reply.started
    assert await run.names() == [
        "WorkflowExecutionStarted",
        "WorkflowExecutionSignaled",
        "WorkflowTaskScheduled",
    ]
    assert decode((await run.wait("WorkflowExecutionStarted")).input) == ["order"]
    assert decode((await run.wait("WorkflowExecutionSignaled")).input) == ["item"]


async def test_signal_with_start_only_signals_a_running_run(wire):
    run = await wire.begin()

    again = await wire.signal_with_start(
        workflow_id=run.id, workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE"
    )

    assert (again.run_id, again.reply.started) == (run.run_id, False)
    assert await run.names() == [*OPENING, "WorkflowExecutionSignaled", "WorkflowTaskScheduled"]


async def test_racing_signals_with_start_share_one_run(wire):
    workflow_id = new_id()

    runs = await asyncio.gather(
        *(wire.signal_with_start(letter, workflow_id=workflow_id) for letter in "abcdef")
    )

    assert len({run.run_id for run in runs}) == 1
    assert sorted(await received(runs[0])) == list("abcdef")


async def test_repeated_signal_with_start_signals_once(wire):
    request = {"workflow_id": new_id(), "request_id": new_id()}
    run = await wire.signal_with_start(**request)

    again = await wire.signal_with_start(**request)

    assert again.run_id == run.run_id
    assert await received(run) == ["go"]


@pytest.mark.perdure_only
async def test_repeated_signal_with_start_does_not_run_a_finished_workflow_again(wire):
    request = {"workflow_id": new_id(), "request_id": new_id()}
    run = await wire.signal_with_start(**request)
    await wire.step(complete())

    again = await wire.signal_with_start(**request)

    assert again.run_id == run.run_id
    assert await run.current.status() == "COMPLETED"


async def test_signal_with_start_keeps_the_start_delay(wire):
    run = await wire.signal_with_start(workflow_start_delay=NEVER)

    assert await run.names() == ["WorkflowExecutionStarted", "WorkflowExecutionSignaled"]


async def test_signal_with_start_cannot_be_told_to_fail_on_conflict(wire):
    with refused("INVALID_ARGUMENT"):
        await wire.signal_with_start(workflow_id_conflict_policy="WORKFLOW_ID_CONFLICT_POLICY_FAIL")


async def test_workflow_signals_another(wire):
    target = await wire.other_queue().begin()

    sender = await wire.begin(signal_external(target.current, input=encode(7), header=memo(a=1)))

    delivered = await sender.wait("ExternalWorkflowExecutionSignaled")
    assert (delivered.initiated_event_id, delivered.workflow_execution.workflow_id) == (
        5,
        target.id,
    )
    assert await sender.names() == [
        *OPENING,
        "SignalExternalWorkflowExecutionInitiated",
        "ExternalWorkflowExecutionSignaled",
        "WorkflowTaskScheduled",
    ]
    (signal,) = await target.all("WorkflowExecutionSignaled")
    assert (decode(signal.input), list(signal.header.fields)) == ([7], ["a"])
    assert signal.external_workflow_execution.run_id == sender.run_id


@pytest.mark.perdure_only
async def test_external_signals_arrive_in_the_order_sent(wire):
    target = await wire.other_queue().start()
    sent = [f"signal-{number}" for number in range(40)]
    signals = [signal_external(target, signal_name) for signal_name in sent]

    await wire.begin(*signals[:20])
    task = await wire.poll()
    await wire.respond(task, *signals[20:])

    await target.wait_for_all("WorkflowExecutionSignaled", len(sent))
    assert await received(target) == sent


async def test_external_signal_fails_without_an_open_target(wire):
    elsewhere = wire.other_queue()
    closed = await elsewhere.begin(complete())
    stranger = await elsewhere.start()

    for signal in [
        signal_external(closed),
        signal_external(wire.run(new_id())),
        signal_external(wire.run(stranger.id, new_id())),
        signal_external(stranger, child_workflow_only=True),
    ]:
        sender = await wire.other_queue().begin(signal)
        failed = await sender.wait("SignalExternalWorkflowExecutionFailed")
        assert (failed.cause, failed.initiated_event_id) == (NOT_FOUND, 5)
    assert await received(stranger) == []


@pytest.mark.perdure_only
async def test_workflow_can_signal_itself(wire):
    run = await wire.start()

    await wire.step(signal_external(run))

    await run.wait("ExternalWorkflowExecutionSignaled")
    assert await received(run) == ["go"]


async def test_request_id_of_a_signal_is_free_again_for_a_later_holder_of_the_workflow_id(wire):
    request_id = new_id()
    earlier = await wire.start()
    await earlier.signal(request_id=request_id)
    await earlier.terminate()
    later = await wire.start(workflow_id=earlier.id)

    await later.signal(request_id=request_id)

    assert await received(later) == ["go"]
