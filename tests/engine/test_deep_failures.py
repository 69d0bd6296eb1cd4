"""Protobuf parses 100 levels, and history nests a failure more deeply than a request does."""

import pytest
from temporalio.api.failure.v1 import Failure
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryResponse

from perdure.core import limits
from tests.workflows import commands, updating
from tests.workflows.wire import attributes


def chain(length):
    failure = link = Failure(message="outermost", application_failure_info={"non_retryable": True})
    for _ in range(length - 1):
        link = link.cause
        link.message = "between"
    link.message = "root"
    return failure


def messages_in(failure):
    return [failure.message, *(messages_in(failure.cause) if failure.HasField("cause") else ())]


async def of_activity(wire, failure):
    run = await wire.begin(commands.activity(wire))
    await wire.fail_activity(await wire.poll_activity(), failure)
    return run


async def of_workflow_task(wire, failure):
    run = await wire.start()
    await wire.fail_task(await wire.poll(), failure=failure)
    return run


async def of_workflow(wire, failure):
    return await wire.begin(commands.command("FailWorkflowExecution", failure=failure))


async def of_local_activity(wire, failure):
    return await wire.begin(commands.marker(failure=failure))


async def of_earlier_run(wire, failure):
    return (await wire.begin(commands.continue_as_new(failure=failure))).current


async def of_earlier_start(wire, failure):
    return await wire.start(continued_failure=failure)


async def of_update(wire, failure):
    run = await wire.begin()
    call = updating.send(run)
    task = await wire.poll()
    answer = updating.answer(None)
    answer.body.Pack(updating.Response(outcome={"failure": failure}))
    await updating.respond(wire, task, updating.accept(task), answer)
    await call
    return run


@pytest.mark.parametrize(
    "fail",
    [
        of_activity,
        of_workflow_task,
        of_workflow,
        of_local_activity,
        of_earlier_run,
        of_earlier_start,
        of_update,
    ],
)
async def test_long_chain_of_causes_keeps_its_ends_and_leaves_history_readable(wire, fail):
    run = await fail(wire, chain(97))

    page = GetWorkflowExecutionHistoryResponse.FromString((await run.page()).SerializeToString())

    [recorded] = [
        getattr(value, "failure", value)
        for event in page.history.events
        for field, value in attributes(event).ListFields()
        if field.name in ("failure", "continued_failure", "outcome")
    ]
    between = ["between"] * (limits.FAILURE_DEPTH - 2)
    assert messages_in(recorded) == ["outermost", *between, "root"]
