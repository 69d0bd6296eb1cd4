"""Updates: requests that a workflow may reject, or accept and answer."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.api.enums.v1 import UpdateWorkflowExecutionLifecycleStage as Stage
from temporalio.api.errordetails.v1 import MultiOperationExecutionFailure
from temporalio.client import WorkflowUpdateFailedError
from temporalio.service import RPCError, RPCStatusCode
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.harness import Server, eventually
from tests.workflows.commands import complete, continue_as_new
from tests.workflows.updating import (
    accept,
    answer,
    poll_update,
    reject,
    requests_in,
    respond,
    send,
    update_request,
)
from tests.workflows.wire import OPENING, TASK, Wire, decode, detail, names, new_id, refused

ADMITTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ADMITTED
ACCEPTED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_ACCEPTED
COMPLETED = Stage.UPDATE_WORKFLOW_EXECUTION_LIFECYCLE_STAGE_COMPLETED
ANSWERED = ["WorkflowExecutionUpdateAccepted", "WorkflowExecutionUpdateCompleted"]


def result(reply):
    assert reply.outcome.HasField("success"), reply
    return decode(reply.outcome.success)[0]


async def serve(wire, value, *commands, update_id="u"):
    while not (task := await wire.poll()).messages:  # A new run's first task may come too soon.
        await wire.respond(task)
    await respond(wire, task, accept(task, update_id), answer(value, update_id), *commands)
    return task


async def is_known(run, update_id="u"):
    try:
        return await poll_update(run, update_id, "UNSPECIFIED")
    except RPCError as error:
        assert error.status == RPCStatusCode.NOT_FOUND


def start_with_update(wire, workflow_id, update_id="u", policy="USE_EXISTING"):
    start = {
        "namespace": wire.namespace,
        "workflow_id": workflow_id,
        "workflow_type": {"name": "Order"},
        "task_queue": {"name": wire.queue},
        "request_id": new_id(),
        "workflow_id_conflict_policy": f"WORKFLOW_ID_CONFLICT_POLICY_{policy}",
    }
    update = {"namespace": wire.namespace, **update_request(wire.run(workflow_id), update_id)}
    operations = [{"start_workflow": start}, {"update_workflow": update}]
    return asyncio.create_task(wire.call("ExecuteMultiOperation", operations=operations))


async def test_accepted_update_is_recorded_with_its_outcome(wire):
    run = await wire.begin()

    call = send(run, "u", 2, 3)
    task = await serve(wire, 5)

    assert [decode(request.input.args) for request in requests_in(task)] == [[2, 3]]
    reply = await call
    assert (reply.stage, result(reply)) == (COMPLETED, 5)
    assert reply.update_ref.workflow_execution.run_id == run.run_id
    assert await run.names() == [*OPENING, *TASK, *ANSWERED]
    completed = await run.wait("WorkflowExecutionUpdateCompleted")
    assert (completed.accepted_event_id, decode(completed.outcome.success)) == (8, [5])


async def test_rejected_update_leaves_no_history(wire):
    run = await wire.begin()

    call = send(run)
    reply = await respond(wire, await wire.poll(), reject("too much"))

    assert (await call).outcome.failure.message == "too much"
    assert reply.reset_history_event_id == 3
    assert await run.names() == OPENING
    await run.signal()
    assert names((await wire.poll()).history.events)[4:] == ["WorkflowExecutionSignaled", *TASK[:2]]


async def test_rejected_id_may_be_sent_again(wire):
    run = await wire.begin()
    call = send(run)
    await respond(wire, await wire.poll(), reject("not yet"))
    await call

    call = send(run)
    await serve(wire, "now")

    assert result(await call) == "now"


async def test_signal_during_a_rejection_is_kept(wire):
    run = await wire.begin()
    call = send(run)
    task = await wire.poll()

    await run.signal()
    await respond(wire, task, reject("no"))

    assert (await call).outcome.failure.message == "no"
    assert "WorkflowExecutionSignaled" in names((await wire.poll()).history.events)


async def test_caller_may_wait_only_for_acceptance_and_poll_for_the_rest(wire):
    run = await wire.begin()

    call = send(run, wait="ACCEPTED")
    task = await wire.poll()
    assert (await poll_update(run, wait="UNSPECIFIED")).stage == ADMITTED
    await respond(wire, task, accept(task))

    reply = await call
    assert (reply.stage, reply.HasField("outcome")) == (ACCEPTED, False)
    polling = asyncio.create_task(poll_update(run))
    await run.signal()
    await respond(wire, await wire.poll(), answer("late"))
    assert result(await polling) == "late"


async def test_update_id_is_delivered_once_and_answers_every_caller(wire):
    run = await wire.begin()
    first = send(run, wait="ACCEPTED")
    task = await wire.poll()
    while_sent = send(run)
    await respond(wire, task, accept(task))
    await first
    while_running = send(run)
    await run.signal()

    task = await wire.poll()
    await respond(wire, task, answer(1))

    assert not task.messages
    assert [result(await call) for call in (while_sent, while_running, send(run))] == [1, 1, 1]
    assert len(await run.all("WorkflowExecutionUpdateAccepted")) == 1


async def test_updates_reach_the_worker_in_order(wire):
    run = await wire.begin()
    calls = []
    for update_id in "cab":
        calls.append(send(run, update_id))
        await eventually(lambda update_id=update_id: is_known(run, update_id))

    task = await wire.poll()
    await respond(
        wire, task, accept(task, "c"), answer(1, "c"), reject("no", "a"), reject("nor", "b")
    )

    assert [request.meta.update_id for request in requests_in(task)] == list("cab")
    assert [(await call).outcome.failure.message for call in calls] == ["", "no", "nor"]


async def test_result_can_be_read_after_the_run_has_closed(wire):
    run = await wire.begin()
    call = send(run)
    await serve(wire, "kept", complete())

    assert result(await call) == "kept"
    assert result(await poll_update(run)) == "kept"
    assert result(await send(run)) == "kept"
    with refused("NOT_FOUND"):
        await send(run, "another")
    with refused("NOT_FOUND"):
        await poll_update(run, "another")


async def test_accepted_update_fails_when_its_run_ends_first(wire):
    run = await wire.begin()
    call = send(run)
    task = await wire.poll()

    await respond(wire, task, accept(task), complete())

    info = (await call).outcome.failure.application_failure_info
    assert info.type == "AcceptedUpdateCompletedWorkflow"


async def test_update_that_no_worker_took_is_not_found_once_the_run_ends(wire):
    run = await wire.begin()
    call = send(run)
    await eventually(lambda: is_known(run))

    await run.terminate()

    with refused("NOT_FOUND"):
        await call


async def test_update_that_a_worker_ignores_is_rejected(wire):
    run = await wire.begin()
    call = send(run)

    await wire.step()

    assert (await call).outcome.failure.application_failure_info.type == "UnprocessedUpdate"


async def test_update_is_sent_again_after_its_task_fails(wire):
    run = await wire.begin()
    call = send(run)
    await wire.fail_task(await wire.poll())

    await serve(wire, "second time")

    assert result(await call) == "second time"


async def test_answer_to_an_unknown_update_fails_the_task(wire):
    run = await wire.start()
    task = await wire.poll()

    with pytest.raises(RPCError):
        await respond(wire, task, answer(1, "unknown"))

    await run.wait("WorkflowTaskFailed")


@pytest.mark.parametrize("field", ["name", "update_id"])
async def test_malformed_update_is_refused(wire, field):
    request = update_request(await wire.begin(), "u" * 2000 if field == "update_id" else "u")
    if field == "name":
        request["request"]["input"]["name"] = ""

    with refused("INVALID_ARGUMENT"):
        await wire.call("UpdateWorkflowExecution", **request)


async def test_update_with_start_begins_a_run_or_uses_the_open_one(wire):
    workflow_id = new_id()
    replies = []
    for update_id in ("first", "second"):
        call = start_with_update(wire, workflow_id, update_id)
        await serve(wire, update_id, update_id=update_id)
        replies.append((await call).responses)

    assert [start.start_workflow.started for start, _ in replies] == [True, False]
    assert len({start.start_workflow.run_id for start, _ in replies}) == 1
    assert [result(update.update_workflow) for _, update in replies] == ["first", "second"]


async def test_update_with_start_blames_a_refused_start_and_sends_nothing(wire):
    run = await wire.begin()

    with refused("ALREADY_EXISTS") as caught:
        await start_with_update(wire, run.id, policy="FAIL")

    statuses = detail(caught, MultiOperationExecutionFailure).statuses
    assert [each.code for each in statuses] == [RPCStatusCode.ALREADY_EXISTS, RPCStatusCode.ABORTED]
    assert not await is_known(run)


async def test_update_with_start_again_after_the_close_gives_the_same_result(wire):
    workflow_id = new_id()
    call = start_with_update(wire, workflow_id)
    await serve(wire, "once", complete())
    first = (await call).responses[0].start_workflow

    start, update = (await start_with_update(wire, workflow_id)).responses

    assert (start.start_workflow.run_id, result(update.update_workflow)) == (first.run_id, "once")


@pytest.mark.perdure_only
async def test_update_that_continues_as_new_is_answered_and_not_seen_again(wire):
    run = (await wire.start()).current
    await wire.step()

    for number in range(200):
        update_id = f"u{number}"
        call = send(run, update_id)
        task = await serve(wire, number, continue_as_new(), update_id=update_id)

        assert [request.meta.update_id for request in requests_in(task)] == [update_id]
        assert result(await call) == number
        assert result(await send(run, update_id)) == number  # As if that reply had been lost.


@pytest.mark.perdure_only
async def test_update_that_arrives_as_the_run_continues_goes_to_the_new_run(wire):
    run = await wire.start()
    task = await wire.poll()
    call = send(run.current)
    await eventually(lambda: is_known(run))

    await wire.respond(task, continue_as_new())
    task = await serve(wire, "new")

    assert result(await call) == "new"
    assert task.workflow_execution.run_id != run.run_id


async def test_caller_and_worker_may_reach_different_servers(database, queue):
    with Server(database) as one, Server(database) as other:
        caller, worker = Wire(await one.connect(), queue), Wire(await other.connect(), queue)
        run = await caller.begin()

        call = send(run, "rejected")
        await respond(worker, await worker.poll(), reject("no", "rejected"))
        assert (await call).outcome.failure.message == "no"
        assert await run.names() == OPENING

        call = send(run)
        await serve(worker, "across")
        assert result(await call) == "across"
        one.kill()
        assert result(await poll_update(worker.run(run.id))) == "across"


@workflow.defn
class Account:
    def __init__(self):
        self.balance = 0

    @workflow.run
    async def run(self):
        await workflow.wait_condition(lambda: self.balance >= 100)

    @workflow.update
    async def deposit(self, amount):
        self.balance += amount
        return self.balance

    @deposit.validator
    def check(self, amount):
        if amount <= 0:
            raise ValueError("the amount must be positive")


async def test_validator_of_the_sdk_keeps_an_update_out_of_history(client, wire):
    runner = UnsandboxedWorkflowRunner()
    async with Worker(client, task_queue=wire.queue, workflows=[Account], workflow_runner=runner):
        handle = await client.start_workflow(
            Account.run, id=new_id(), task_queue=wire.queue, task_timeout=timedelta(seconds=60)
        )
        assert await handle.execute_update(Account.deposit, 40) == 40
        before = await wire.run(handle.id).names()

        with pytest.raises(WorkflowUpdateFailedError) as caught:
            await handle.execute_update(Account.deposit, -1)

        assert caught.value.cause.message == "the amount must be positive"
        assert await wire.run(handle.id).names() == before
        assert await handle.execute_update(Account.deposit, 60) == 100
        await handle.result()
