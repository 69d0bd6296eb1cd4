"""Starting a run: what is recorded, and who gets an ID that is or was in use."""

import asyncio
from datetime import timedelta

import pytest
from temporalio.api.enums.v1 import WorkflowExecutionStatus
from temporalio.api.errordetails.v1 import WorkflowExecutionAlreadyStartedFailure

from tests.workflows.commands import complete, confirm_cancel, continue_as_new, fail
from tests.workflows.wire import (
    NEVER,
    OPENING,
    SOON,
    attributes,
    decode,
    detail,
    encode,
    memo,
    name,
    names,
    new_id,
    refused,
)

REUSE = "WORKFLOW_ID_REUSE_POLICY_"
CONFLICT = "WORKFLOW_ID_CONFLICT_POLICY_"
REUSE_POLICIES = [
    "UNSPECIFIED",
    "ALLOW_DUPLICATE",
    "ALLOW_DUPLICATE_FAILED_ONLY",
    "REJECT_DUPLICATE",
]


def policies(reuse="UNSPECIFIED", conflict="UNSPECIFIED"):
    return {
        "workflow_id_reuse_policy": REUSE + reuse,
        "workflow_id_conflict_policy": CONFLICT + conflict,
    }


@pytest.fixture(params=["start", "signal_with_start"])
def start(request, wire):
    """Both ways to start, which share their rules."""
    return getattr(wire, request.param)


async def closed_run(wire, status):
    if status == "TIMED_OUT":
        run = await wire.other_queue().start(workflow_run_timeout=SOON)
        await run.wait("WorkflowExecutionTimedOut")
    elif status == "TERMINATED":
        run = await wire.other_queue().start()
        await run.terminate()
    else:
        closing = {"COMPLETED": complete(), "FAILED": fail(), "CANCELED": confirm_cancel()}
        run = await wire.other_queue().begin(closing[status])
    assert await run.status() == status
    return run


async def test_start_with_no_worker_records_the_request_and_waits(wire):
    run = await wire.start(
        input=encode("A-17", 3),
        memo=memo(customer="Ada"),
        header=memo(trace="abc"),
        workflow_execution_timeout=2 * NEVER,
        workflow_run_timeout=NEVER,
        user_metadata={"summary": encode("An order").payloads[0]},
    )

    assert run.reply.started
    assert run.reply.status == WorkflowExecutionStatus.WORKFLOW_EXECUTION_STATUS_RUNNING
    first, second = await run.events()
    assert names([first, second]) == ["WorkflowExecutionStarted", "WorkflowTaskScheduled"]
    assert first.user_metadata.summary == encode("An order").payloads[0]
    started = attributes(first)
    assert started.workflow_id == run.id
    assert started.workflow_type.name == "Order"
    assert started.task_queue.name == wire.queue
    assert decode(started.input) == ["A-17", 3]
    assert dict(started.memo.fields) == memo(customer="Ada")["fields"]
    assert dict(started.header.fields) == memo(trace="abc")["fields"]
    assert started.identity == "tester"
    assert started.attempt == 1
    assert started.original_execution_run_id == started.first_execution_run_id == run.run_id
    assert started.workflow_execution_timeout.ToTimedelta() == 2 * NEVER
    assert started.workflow_run_timeout.ToTimedelta() == NEVER
    assert started.HasField("workflow_execution_expiration_time")


@pytest.mark.parametrize(
    ("execution_s", "run_s", "task_s", "expected"),
    [
        (0, 0, 0, (0, 0, 10)),
        (600, 0, 0, (600, 600, 10)),
        (600, 900, 0, (600, 600, 10)),
        (0, 30, 60, (0, 30, 30)),
        (0, 0, 3600, (0, 0, 120)),
    ],
)
async def test_timeouts_default_and_cap_one_another(wire, execution_s, run_s, task_s, expected):
    run = await wire.start(
        workflow_execution_timeout=timedelta(seconds=execution_s),
        workflow_run_timeout=timedelta(seconds=run_s),
        workflow_task_timeout=timedelta(seconds=task_s),
    )

    started = await run.wait("WorkflowExecutionStarted")
    assert expected == (
        started.workflow_execution_timeout.seconds,
        started.workflow_run_timeout.seconds,
        started.workflow_task_timeout.seconds,
    )


@pytest.mark.parametrize("reuse", REUSE_POLICIES)
async def test_running_id_is_refused(wire, reuse):
    request_id = new_id()
    run = await wire.start(request_id=request_id)

    for conflict in ["UNSPECIFIED", "FAIL"]:
        with refused("ALREADY_EXISTS") as caught:
            await wire.start(workflow_id=run.id, **policies(reuse, conflict))
        holder = detail(caught, WorkflowExecutionAlreadyStartedFailure)
        assert (holder.run_id, holder.start_request_id) == (run.run_id, request_id)
    assert len(await run.events()) == 2


@pytest.mark.parametrize("reuse", REUSE_POLICIES)
async def test_use_existing_returns_the_running_run_untouched(wire, reuse):
    run = await wire.start()

    again = await wire.start(workflow_id=run.id, **policies(reuse, "USE_EXISTING"))

    assert (again.run_id, again.reply.started) == (run.run_id, False)
    assert len(await run.events()) == 2


@pytest.mark.parametrize(
    ("reuse", "conflict"),
    [
        ("UNSPECIFIED", "TERMINATE_EXISTING"),
        ("ALLOW_DUPLICATE", "TERMINATE_EXISTING"),
        ("ALLOW_DUPLICATE_FAILED_ONLY", "TERMINATE_EXISTING"),
        ("TERMINATE_IF_RUNNING", "UNSPECIFIED"),
    ],
)
async def test_terminate_existing_replaces_the_running_run(start, wire, reuse, conflict):
    old = await wire.start()

    new = await start(workflow_id=old.id, **policies(reuse, conflict))

    assert new.reply.started
    assert await old.status() == "TERMINATED"
    assert (await old.current.info()).execution.run_id == new.run_id != old.run_id
    assert (await wire.poll()).workflow_execution.run_id == new.run_id


@pytest.mark.parametrize(
    ("reuse", "conflict"),
    [
        ("TERMINATE_IF_RUNNING", "USE_EXISTING"),
        ("TERMINATE_IF_RUNNING", "TERMINATE_EXISTING"),
        ("REJECT_DUPLICATE", "TERMINATE_EXISTING"),
    ],
)
async def test_contradictory_policies_are_refused(start, wire, reuse, conflict):
    run = await wire.start()

    with refused("INVALID_ARGUMENT"):
        await start(workflow_id=run.id, **policies(reuse, conflict))

    assert len(await run.events()) == 2


@pytest.mark.parametrize("status", ["COMPLETED", "FAILED", "CANCELED", "TERMINATED", "TIMED_OUT"])
async def test_reuse_policy_alone_decides_about_a_closed_id(start, wire, status):
    cases = [
        (reuse, conflict)
        for reuse in REUSE_POLICIES
        for conflict in ["UNSPECIFIED", "USE_EXISTING", "TERMINATE_EXISTING"]
        if (reuse, conflict) != ("REJECT_DUPLICATE", "TERMINATE_EXISTING")
    ]
    closed = await asyncio.gather(*(closed_run(wire, status) for _ in cases))

    for old, (reuse, conflict) in zip(closed, cases, strict=True):
        attempt = start(workflow_id=old.id, **policies(reuse, conflict))
        if reuse == "REJECT_DUPLICATE" or (reuse.endswith("FAILED_ONLY") and status == "COMPLETED"):
            with refused("ALREADY_EXISTS") as caught:
                await attempt
            assert detail(caught, WorkflowExecutionAlreadyStartedFailure).run_id == old.run_id
        else:
            assert (await attempt).run_id != old.run_id
        assert await old.status() == status


async def test_racing_starts_of_one_id_have_one_winner(wire):
    workflow_id = new_id()

    runs = await asyncio.gather(
        *(
            wire.start(workflow_id=workflow_id, **policies(conflict="USE_EXISTING"))
            for _ in range(8)
        )
    )

    assert len({run.run_id for run in runs}) == 1
    assert sum(run.reply.started for run in runs) == 1


@pytest.mark.parametrize("conflict", ["FAIL", "USE_EXISTING", "TERMINATE_EXISTING"])
async def test_repeated_request_gets_the_same_run(wire, conflict):
    request = {"workflow_id": new_id(), "request_id": new_id(), **policies(conflict=conflict)}
    run = await wire.start(**request)

    again = await wire.start(**request)

    assert (again.run_id, again.reply.started) == (run.run_id, True)
    assert len(await run.events()) == 2


async def test_repeated_request_does_not_run_a_finished_workflow_again(wire):
    request = {"workflow_id": new_id(), "request_id": new_id()}
    run = await wire.begin(complete(), **request)

    again = await wire.start(**request)

    assert again.run_id == run.run_id
    assert await run.current.status() == "COMPLETED"


@pytest.mark.perdure_only
async def test_repeated_request_is_recognised_after_continue_as_new(wire):
    request = {"workflow_id": new_id(), "request_id": new_id()}
    run = await wire.begin(continue_as_new(), **request)
    second = await run.successor()

    while_running = await wire.start(**request)
    await wire.step(complete())
    once_closed = await wire.start(**request)

    assert {while_running.run_id, once_closed.run_id} <= {run.run_id, second.run_id}
    assert await run.current.status() == "COMPLETED"


async def test_start_delay_holds_back_the_first_task(wire):
    run = await wire.start(workflow_start_delay=SOON)

    first, scheduled, _ = (await wire.poll()).history.events

    assert attributes(first).first_workflow_task_backoff.ToTimedelta() == SOON
    assert scheduled.event_time.ToDatetime() - first.event_time.ToDatetime() >= SOON
    info = await run.info()
    assert info.execution_time.ToDatetime() - info.start_time.ToDatetime() == SOON


async def test_signal_waits_for_the_start_delay(wire):
    run = await wire.start(workflow_start_delay=NEVER)

    await run.signal()

    assert await run.names() == ["WorkflowExecutionStarted", "WorkflowExecutionSignaled"]


async def test_cancel_does_not_wait_for_the_start_delay(wire):
    run = await wire.start(workflow_start_delay=NEVER)

    await run.cancel()

    await wire.step(confirm_cancel())
    assert await run.status() == "CANCELED"


async def test_run_timeout_counts_from_the_end_of_the_start_delay(wire):
    run = await wire.start(workflow_start_delay=2 * SOON, workflow_run_timeout=SOON)

    await run.wait("WorkflowExecutionTimedOut")

    info = await run.info()
    assert info.close_time.ToDatetime() - info.start_time.ToDatetime() >= 3 * SOON


async def test_eager_start_returns_the_first_task(wire):
    run = await wire.start(request_eager_execution=True)

    task = run.reply.eager_workflow_task
    assert names(task.history.events) == OPENING[:3]
    assert (task.started_event_id, task.attempt) == (3, 1)
    assert task.workflow_execution.run_id == run.run_id
    assert task.workflow_execution_task_queue.name == wire.queue
    await wire.respond(task, complete())
    assert await run.names() == [*OPENING, "WorkflowExecutionCompleted"]


async def test_dropped_eager_task_goes_to_the_queue(wire):
    run = await wire.start(request_eager_execution=True, workflow_task_timeout=SOON)

    task = await wire.poll()

    assert task.workflow_execution.run_id == run.run_id
    assert name(task.history.events[3]) == "WorkflowTaskTimedOut"


async def test_delayed_start_is_not_eager(wire):
    run = await wire.start(request_eager_execution=True, workflow_start_delay=NEVER)

    assert not run.reply.HasField("eager_workflow_task")
    assert await run.names() == ["WorkflowExecutionStarted"]


async def test_execution_timeout_counts_from_the_request_in_spite_of_a_start_delay(wire):
    run = await wire.start(workflow_start_delay=NEVER, workflow_execution_timeout=2 * NEVER)

    first = (await run.events())[0]

    expires_at = attributes(first).workflow_execution_expiration_time.ToDatetime()
    assert abs(expires_at - first.event_time.ToDatetime() - 2 * NEVER) < timedelta(minutes=1)
