"""Every stated limit admits what Temporal admits, and refuses what is past it."""

import secrets
from contextlib import suppress

import pytest
from temporalio.api.common.v1 import Payloads
from temporalio.service import RPCError

from tests.workflows.commands import activity, command, complete, continue_as_new, marker, timer
from tests.workflows.wire import Wire, attributes, names, refused

MIB = 1024 * 1024


def blob(size_bytes):
    """Payloads whose encoded size is exactly this, for sizes from 32 KiB to 2 MiB and a little."""
    framing_bytes = 8
    payloads = Payloads(payloads=[{"data": b"x" * (size_bytes - framing_bytes)}])
    assert payloads.ByteSize() == size_bytes
    return payloads


LARGEST = blob(2 * MIB)
TOO_LARGE = blob(2 * MIB + 1)


async def test_ids_may_have_1000_bytes(wire):
    # Random, because PostgreSQL compresses what it indexes and has a limit of its own there.
    def longest():
        return secrets.token_hex(500)

    elsewhere = Wire(wire.client, longest())

    run = await elsewhere.start(
        workflow_id=longest(), workflow_type={"name": longest()}, request_id=longest()
    )
    await run.signal(longest(), request_id=longest())
    await elsewhere.step(activity(elsewhere, longest()), timer(timer_id=longest()))
    await elsewhere.complete_activity(await elsewhere.poll_activity())
    await elsewhere.step(complete())

    assert await run.status() == "COMPLETED"


@pytest.mark.parametrize("text", ["x" * 1001, "ž" * 501], ids=["ASCII", "two bytes a letter"])
async def test_longer_ids_are_refused(wire, text):
    run = await wire.start()

    for fields in [
        {"workflow_id": text},
        {"workflow_type": {"name": text}},
        {"task_queue": {"name": text}},
        {"request_id": text},
    ]:
        with refused("INVALID_ARGUMENT"):
            await wire.start(**fields)
    with refused("INVALID_ARGUMENT"):
        await run.signal(text)


async def test_payloads_may_have_2_mib(wire):
    run = await wire.start(input=LARGEST)

    task = await wire.step(command("CompleteWorkflowExecution", result=LARGEST))

    assert attributes(task.history.events[0]).input == LARGEST
    assert (await run.wait("WorkflowExecutionCompleted")).result == LARGEST


async def test_larger_input_is_refused(wire):
    run = await wire.start()

    for call in [
        lambda: wire.start(input=TOO_LARGE),
        lambda: wire.start(memo={"fields": {"a": TOO_LARGE.payloads[0]}}),
        lambda: wire.signal_with_start(workflow_id=run.id, signal_input=TOO_LARGE),
        lambda: run.signal(input=TOO_LARGE),
    ]:
        with refused("INVALID_ARGUMENT", "(?i)limit"):
            await call()

    assert len(await run.events()) == 2


@pytest.mark.parametrize(
    "oversized",
    [
        command("CompleteWorkflowExecution", result=TOO_LARGE),
        activity(Wire(None, "somewhere"), input=TOO_LARGE),
        continue_as_new(input=TOO_LARGE),
        marker(details={"data": TOO_LARGE}),
    ],
    ids=["result", "activity", "continue", "marker"],
)
async def test_command_with_a_larger_payload_is_not_recorded(wire, oversized):
    run = await wire.start()

    with refused("INVALID_ARGUMENT", "(?i)limit"):
        await wire.step(oversized)

    assert "limit" in (await run.wait("WorkflowTaskFailed")).failure.message
    assert (await run.info()).history_size_bytes < MIB


async def test_larger_activity_result_fails_the_activity_for_good(wire):
    run = await wire.begin(activity(wire))
    task = await wire.poll_activity()

    await wire.call("RespondActivityTaskCompleted", task_token=task.task_token, result=TOO_LARGE)

    assert "limit" in (await run.wait("ActivityTaskFailed")).failure.message


async def test_request_over_4_mib_is_refused_however_well_it_compresses(wire):
    run = await wire.start()

    with refused("RESOURCE_EXHAUSTED"):
        await wire.step(*[marker(details={"data": blob(MIB)})] * 5)

    assert await run.all("MarkerRecorded") == []


@pytest.mark.perdure_only
async def test_full_history_refuses_signals_and_ends_a_run_that_adds_to_it(wire):
    run = await wire.start()
    for _ in range(25):
        await run.signal(input=LARGEST)

    with refused("INVALID_ARGUMENT", "limit"):
        await run.signal()
    assert await run.status() == "RUNNING"
    with refused("INVALID_ARGUMENT", "limit"):
        await wire.step(timer())

    closing = await run.page(history_event_filter_type="HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT")
    assert names(closing.history.events) == ["WorkflowExecutionTerminated"]
    assert "limit" in attributes(closing.history.events[0]).reason


async def test_run_whose_history_outgrows_51200_events_is_terminated(wire):
    run = await wire.start()
    for _ in range(5):
        await wire.step(*[marker()] * 10_000, force_create_new_workflow_task=True)
    assert await run.status() == "RUNNING"

    with suppress(RPCError):
        await wire.step(*[marker()] * 1200)
        await run.signal()

    assert await run.status() == "TERMINATED"
