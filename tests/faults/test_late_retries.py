"""A signal-with-start's reply is lost, and its retry arrives after the workflow has finished."""

import asyncio

import pytest

from tests.workflows.commands import complete, continue_as_new
from tests.workflows.wire import Wire, new_id

pytestmark = pytest.mark.perdure_only


@pytest.fixture
def request_fields():
    return {"workflow_id": new_id(), "request_id": new_id()}


async def assert_retry_changes_nothing(wire, request_fields, first, latest=None):
    latest = latest or first
    before = await latest.events()

    retry = await wire.signal_with_start(**request_fields)

    assert retry.run_id == first.run_id
    assert (await first.current.info()).execution.run_id == latest.run_id
    assert await latest.events() == before
    assert len(await first.all("WorkflowExecutionSignaled")) == 1


async def test_retry_names_the_run_that_it_started(wire, request_fields):
    first = await wire.signal_with_start(**request_fields)
    await wire.step(complete())

    await assert_retry_changes_nothing(wire, request_fields, first)


async def test_retry_names_the_run_that_it_only_signalled(wire, request_fields):
    first = await wire.start(workflow_id=request_fields["workflow_id"])
    await wire.signal_with_start(**request_fields)
    await wire.step(complete())

    await assert_retry_changes_nothing(wire, request_fields, first)


async def test_retry_is_recognised_after_continue_as_new(wire, request_fields):
    first = await wire.signal_with_start(**request_fields)
    await wire.step(continue_as_new())
    await wire.step(complete())

    await assert_retry_changes_nothing(wire, request_fields, first, await first.successor())


async def test_retry_does_not_signal_a_later_run_of_the_same_id(wire, request_fields):
    first = await wire.signal_with_start(**request_fields)
    await wire.step(complete())
    later = await wire.start(workflow_id=first.id)

    await assert_retry_changes_nothing(wire, request_fields, first, later)


async def test_retry_is_recognised_after_a_crash(own_server, queue, request_fields):
    wire = Wire(await own_server.connect(), queue)
    first = await wire.signal_with_start(**request_fields)
    await wire.step(complete())

    await asyncio.to_thread(own_server.restart)
    wire.client = await own_server.connect()

    await assert_retry_changes_nothing(wire, request_fields, first)


async def test_a_new_request_does_start_a_new_run(wire):
    first = await wire.signal_with_start()
    await wire.step(complete())

    second = await wire.signal_with_start(workflow_id=first.id)

    assert second.run_id != first.run_id
    assert len(await second.all("WorkflowExecutionSignaled")) == 1
