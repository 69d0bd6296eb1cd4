"""Text that databases and URLs treat specially: PostgreSQL's `text`, for one, cannot hold NUL."""

from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError
from temporalio.service import RPCError, RPCStatusCode

from tests.faults.processes import worker
from tests.workflows import commands
from tests.workflows.wire import SOON, Wire, decode, failure, new_id, refused, retries

TEXTS = {"nul": "a\0b", "emoji": "🧾 👩‍👩‍👧", "slash": "/a/../b/", "empty": ""}

each_text = pytest.mark.parametrize("text", TEXTS.values(), ids=TEXTS)


@workflow.defn
class Echo:
    @workflow.run
    async def run(self, text: str, fails: bool) -> str:
        return await workflow.execute_activity(
            echo,
            args=[text, fails],
            start_to_close_timeout=timedelta(seconds=30),
            retry_policy=RetryPolicy(timedelta(milliseconds=10), maximum_attempts=2),
        )


@activity.defn
async def echo(text: str, fails: bool) -> str:
    if fails:
        raise ApplicationError(text, text.encode(), type=text)
    return text


@each_text
async def test_results_and_errors_reach_the_client_unchanged(client, queue, text):
    async with worker(client, queue, [Echo], [echo]):
        result = await client.execute_workflow(
            Echo.run, args=[text, False], id=new_id(), task_queue=queue
        )
        with pytest.raises(WorkflowFailureError) as caught:
            await client.execute_workflow(
                Echo.run, args=[text, True], id=new_id(), task_queue=queue
            )

    assert result == text
    error = caught.value.cause.cause
    # Raw bytes go as they are, where JSON would have escaped a NUL.
    assert error.details == (text.encode(),)
    assert (error.failure.message, error.failure.application_failure_info.type) == (text, text)


@each_text
async def test_messages_kept_outside_history_come_back_unchanged(wire, text):
    run = await wire.begin(commands.activity(wire, retry_policy=retries()))
    task = await wire.poll_activity(identity=text)
    await wire.heartbeat(task, text.encode())
    await wire.fail_activity(task, failure(text), identity=text)

    [pending] = (await run.describe()).pending_activities
    await run.terminate(reason=text, identity=text)

    assert pending.HasField("last_failure")
    assert pending.last_failure.message == text
    assert decode(pending.heartbeat_details) == [text.encode()]
    terminated = await run.wait("WorkflowExecutionTerminated")
    assert (terminated.reason, terminated.identity) == (text, text)


class Refused(Exception):
    """The server turned the ID down, and is known to have written nothing for it."""


async def start(wire, **fields):
    try:
        return await wire.start(**fields)
    except RPCError as error:
        assert error.status == RPCStatusCode.INVALID_ARGUMENT, error.message
    # Had anything been queued, it would be ahead of this.
    other = await wire.start()
    assert (await wire.poll()).workflow_execution.workflow_id == other.id
    raise Refused


async def begin(wire, command):
    run = await wire.start()
    try:
        await wire.step(command)
    except RPCError as error:
        assert error.status == RPCStatusCode.INVALID_ARGUMENT, error.message
    if "WorkflowTaskCompleted" not in await run.names():
        raise Refused
    return run


async def as_workflow_id(wire, text):
    run = await start(wire, workflow_id=text)
    await run.current.signal()
    assert (await wire.step(commands.complete())).workflow_execution.workflow_id == text
    assert (await run.current.info()).execution.workflow_id == text
    assert await run.status() == "COMPLETED"
    with refused("NOT_FOUND"):
        await wire.run(text[:1]).describe()


async def as_workflow_type(wire, text):
    run = await start(wire, workflow_type={"name": text})
    assert (await wire.step(commands.complete())).workflow_type.name == text
    assert (await run.info()).type.name == text


async def as_task_queue(wire, text):
    run = await start(wire, task_queue={"name": text})
    await Wire(wire.client, text, wire.namespace).step(commands.complete())
    assert (await run.info()).task_queue == text


async def as_request_id(wire, text):
    run = await start(wire, request_id=text)
    if text:  # An empty one asks for no deduplication.
        assert (await wire.start(workflow_id=run.id, request_id=text)).run_id == run.run_id
    await wire.step(commands.complete())


async def as_signal_name(wire, text):
    run = await start(wire, method="SignalWithStartWorkflowExecution", signal_name=text)
    assert (await run.wait("WorkflowExecutionSignaled")).signal_name == text


async def as_activity_id(wire, text):
    run = await begin(wire, commands.activity(wire, activity_id=text))
    assert (await wire.poll_activity()).activity_id == text
    await wire.call("RespondActivityTaskCompletedById", workflow_id=run.id, activity_id=text)
    await run.wait("ActivityTaskCompleted")


async def as_timer_id(wire, text):
    run = await begin(wire, commands.timer(SOON / 10, text))
    assert (await run.wait("TimerFired")).timer_id == text


async def as_child_id(wire, text):
    parent = await begin(wire, commands.child(wire.other_queue().run(text)))
    started = await parent.wait("ChildWorkflowExecutionStarted")
    assert started.workflow_execution.workflow_id == text
    await wire.run(text).terminate()
    await parent.wait("ChildWorkflowExecutionTerminated")


async def as_signal_target(wire, text):
    sender = await begin(wire, commands.signal_external(wire.run(text)))
    failed = await sender.wait("SignalExternalWorkflowExecutionFailed")
    assert failed.workflow_execution.workflow_id == text


@each_text
@pytest.mark.parametrize(
    "use",
    [
        as_workflow_id,
        as_workflow_type,
        as_task_queue,
        as_request_id,
        as_signal_name,
        as_activity_id,
        as_timer_id,
        as_child_id,
        as_signal_target,
    ],
)
async def test_an_id_works_or_is_refused_alike_on_both_databases(
    sqlite_server, postgres_server, queue, use, text
):
    works = []
    for server in (sqlite_server, postgres_server):
        wire = await Wire(await server.connect(), queue).other_namespace()
        try:
            await use(wire, text)
            works.append(True)
        except Refused:
            works.append(False)

    assert works[0] == works[1]
    assert works[0] or text in (TEXTS["nul"], TEXTS["empty"])


@pytest.mark.parametrize("field", ["namespace", "workflow_id", "run_id"])
async def test_looking_for_an_id_with_nul_is_not_a_database_error(wire, field):
    run = await wire.start()
    names = {"namespace": wire.namespace, **run.execution}
    names[field] += "\0"

    with pytest.raises(RPCError) as caught:
        await wire.call(
            "DescribeWorkflowExecution", namespace=names.pop("namespace"), execution=names
        )

    assert caught.value.status in (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.NOT_FOUND)
