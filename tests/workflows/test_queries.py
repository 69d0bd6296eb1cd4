"""Queries: answered by a worker, never recorded, and never from stale state."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.errordetails.v1 import QueryFailedFailure
from temporalio.service import RPCError

from tests.workflows.commands import complete, continue_as_new, fail
from tests.workflows.wire import (
    NEVER,
    OPENING,
    TASK,
    decode,
    detail,
    encode,
    failure,
    names,
    new_id,
    refused,
)

ANSWERED = "QUERY_RESULT_TYPE_ANSWERED"


async def answer_query(wire, reply):
    """Act as a worker until a query comes, by itself or on a task, and answer `reply(task)`."""
    while True:
        task = await wire.poll()
        if task.HasField("query"):
            return await wire.call(
                "RespondQueryTaskCompleted",
                task_token=task.task_token,
                completed_type=ANSWERED,
                query_result=encode(reply(task)),
            )
        result = {"result_type": ANSWERED, "answer": encode(reply(task))}
        await wire.respond(task, query_results=dict.fromkeys(task.queries, result))
        if task.queries:
            return None


async def ask(run, reply, **fields):
    answer, _ = await asyncio.gather(run.query(**fields), answer_query(run.wire, reply))
    return decode(answer.query_result)[0]


def seen(task):
    return names(task.history.events)


async def test_query_leaves_no_trace(wire):
    run = await wire.begin()

    answer = await ask(run, lambda task: task.query.query_type, query_type="balance")

    assert answer == "balance"
    assert await run.names() == OPENING


async def test_query_waits_for_the_first_task(wire):
    run = await wire.start()

    assert "WorkflowTaskStarted" in await ask(run, seen)


async def test_query_sees_a_signal_that_was_acknowledged_before_it(wire):
    run = await wire.begin()
    await run.signal()

    assert (await ask(run, seen))[4:7] == ["WorkflowExecutionSignaled", *TASK[:2]]


async def test_query_sees_a_signal_that_is_still_buffered(wire):
    run = await wire.start()
    task = await wire.poll()
    await run.signal()

    asking = asyncio.create_task(ask(run, seen))
    await run.describe()
    await wire.respond(task)

    assert (await asking)[4:7] == ["WorkflowExecutionSignaled", *TASK[:2]]


async def test_closed_and_older_runs_answer_queries(wire):
    first = await wire.begin(continue_as_new())
    await wire.step(complete())

    assert (await ask(first, seen))[-1] == "WorkflowExecutionContinuedAsNew"
    assert (await ask(first.current, seen))[-1] == "WorkflowExecutionCompleted"


async def test_concurrent_queries_get_their_own_answers(wire):
    run = await wire.begin()

    answers = await asyncio.gather(
        *(ask(run, lambda task: task.query.query_type, query_type=letter) for letter in "abcde")
    )

    assert answers == list("abcde")


@pytest.mark.parametrize(
    ("condition", "ending", "status"),
    [
        ("NOT_OPEN", complete(), "COMPLETED"),
        ("NOT_COMPLETED_CLEANLY", fail(), "FAILED"),
    ],
)
async def test_reject_condition_needs_no_worker(wire, condition, ending, status):
    run = await wire.begin(ending)

    reply = await run.query(query_reject_condition=f"QUERY_REJECT_CONDITION_{condition}")

    assert WorkflowExecutionStatus.Name(reply.query_rejected.status).endswith(status)


async def test_clean_completion_passes_its_reject_condition(wire):
    run = await wire.begin(complete())

    condition = "QUERY_REJECT_CONDITION_NOT_COMPLETED_CLEANLY"
    assert await ask(run, lambda _: "done", query_reject_condition=condition) == "done"


async def test_failure_of_the_handler_reaches_the_caller(wire):
    run = await wire.begin()
    asking = asyncio.create_task(run.query())

    await wire.call(
        "RespondQueryTaskCompleted",
        task_token=(await wire.poll()).task_token,
        completed_type="QUERY_RESULT_TYPE_FAILED",
        error_message="no such query",
        failure=failure("no such query"),
    )

    with refused("INVALID_ARGUMENT", "no such query") as caught:
        await asking
    assert detail(caught, QueryFailedFailure).failure.message == "no such query"


async def test_query_of_a_run_that_no_worker_ever_saw_is_refused_at_once(wire):
    delayed = await wire.start(workflow_start_delay=NEVER)
    terminated = await wire.start()
    await terminated.terminate()

    for run in (delayed, terminated):
        with refused("FAILED_PRECONDITION"):
            await run.query()


async def test_query_of_a_run_whose_task_keeps_failing_is_refused(wire):
    run = await wire.start()
    for _ in range(2):
        await wire.fail_task(await wire.poll())

    with refused("FAILED_PRECONDITION"):
        await run.query()


async def test_query_of_an_unknown_workflow(wire):
    with refused("NOT_FOUND"):
        await wire.run(new_id()).query()


@pytest.mark.perdure_only
async def test_query_that_no_worker_takes_ends_at_its_deadline(wire):
    run = await wire.begin()

    with pytest.raises(RPCError) as caught:
        await run.query(timeout=timedelta(seconds=1))

    # Which of the two it is depends on whose clock, the client's or the server's, runs out first.
    assert caught.value.status.name in ("DEADLINE_EXCEEDED", "CANCELLED")
    assert await run.names() == OPENING
