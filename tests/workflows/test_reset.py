"""A reset makes a new run that goes on from an earlier workflow task."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import workflow
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.harness import Server, eventually
from tests.workflows import updating
from tests.workflows.commands import (
    activity,
    cancel_activity,
    child,
    command,
    complete,
    continue_as_new,
    marker,
    signal_external,
    timer,
)
from tests.workflows.wire import (
    OPENING,
    SOON,
    TASK,
    Wire,
    cause,
    decode,
    encode,
    memo,
    name,
    names,
    new_id,
    refused,
)

FIRST_TASK = 4


async def reset(run, point=FIRST_TASK, **fields):
    reply = await run.wire.call(
        "ResetWorkflowExecution",
        workflow_execution=run.execution,
        workflow_task_finish_event_id=point,
        **{"reason": "a bad release", **fields},
    )
    return run.wire.run(run.id, reply.run_id)


async def checkpoint(run):
    """Complete one more workflow task, and return the point that resets to it."""
    await run.signal("checkpoint")
    return (await run.wire.step()).started_event_id + 1


async def signals(run):
    return [each.signal_name for each in await run.all("WorkflowExecutionSignaled")]


async def parent_with_child(wire, **fields):
    shipment = wire.other_queue().run(new_id())
    parent = await wire.begin(child(shipment, **fields))
    await parent.wait("ChildWorkflowExecutionStarted")
    return parent, shipment, (await wire.step()).started_event_id + 1


async def test_new_run_copies_history_and_the_open_run_is_terminated(wire):
    old = await wire.begin(timer(), input=encode("order"))

    new = await reset(old)

    assert await new.names() == [*OPENING[:3], "WorkflowTaskFailed", "WorkflowTaskScheduled"]
    failed = await new.wait("WorkflowTaskFailed")
    assert (cause(failed), failed.failure.message) == ("RESET_WORKFLOW", "a bad release")
    assert (failed.base_run_id, failed.new_run_id) == (old.run_id, new.run_id)
    started = await new.wait("WorkflowExecutionStarted")
    assert (decode(started.input), started.original_execution_run_id) == (["order"], old.run_id)
    assert (await old.wait("WorkflowExecutionTerminated")).reason == "a bad release"
    assert (await old.describe()).workflow_extended_info.reset_run_id == new.run_id
    assert (await new.info()).first_run_id == old.run_id
    task = await wire.step(complete())
    assert (task.workflow_execution.run_id, task.previous_started_event_id) == (new.run_id, 0)
    assert await old.current.status() == "COMPLETED"


async def test_closed_run_is_reset_and_stays_as_it_was(wire):
    old = await wire.begin(complete())
    before = await old.events()

    new = await reset(old.current)

    assert (await new.status(), await old.events()) == ("RUNNING", before)


async def test_task_that_was_only_scheduled_is_started_and_failed(wire):
    old = await wire.start()
    await old.signal()

    new = await reset(old, 3)

    assert (await new.names())[:4] == [*OPENING[:3], "WorkflowTaskFailed"]
    assert await signals(new) == ["go"]


@pytest.mark.parametrize("point", [-1, 0, 1, 2, 5, 99])
async def test_point_that_ends_no_workflow_task_is_refused(wire, point):
    run = await wire.begin(timer())

    with refused("INVALID_ARGUMENT"):
        await reset(run, point)

    assert (await run.current.info()).execution.run_id == run.run_id
    assert await run.status() == "RUNNING"


@pytest.mark.perdure_only
async def test_request_id_resets_once(wire):
    old = await wire.begin()

    first, twin = await asyncio.gather(reset(old, request_id="r"), reset(old, request_id="r"))
    await wire.step(continue_as_new())
    late = await reset(old, request_id="r")

    assert first.run_id == twin.run_id == late.run_id
    assert await first.status() == "CONTINUED_AS_NEW"


async def test_tasks_of_the_old_run_are_void(wire):
    old = await wire.begin(activity(wire))
    attempt = await wire.poll_activity()
    point = await checkpoint(old)
    await old.signal()
    task = await wire.poll()

    await reset(old, point)

    with refused("NOT_FOUND"):
        await wire.complete_activity(attempt)
    with refused("NOT_FOUND"):
        await wire.respond(task, complete())


async def test_what_was_pending_at_the_point_is_pending_again(wire):
    large = "x" * 5000
    old = await wire.begin(activity(wire, "done"), timer(SOON, "fired"))
    await wire.complete_activity(await wire.poll_activity())
    await old.wait("TimerFired")
    await wire.step(
        activity(wire, "open", input=encode(large), heartbeat_timeout=timedelta(minutes=5)),
        timer(timedelta(seconds=1), "waiting"),
    )
    point = await checkpoint(old)
    await wire.complete_activity(await wire.poll_activity())

    new = await reset(old, point)

    assert [each.activity_id for each in (await new.describe()).pending_activities] == ["open"]
    attempt = await wire.poll_activity()
    assert (attempt.workflow_execution.run_id, attempt.attempt) == (new.run_id, 1)
    assert (decode(attempt.input), attempt.heartbeat_timeout.seconds) == ([large], 300)
    await wire.complete_activity(attempt)
    fired = await new.wait_for_all("TimerFired", 2)
    assert [each.timer_id for each in fired] == ["fired", "waiting"]


@pytest.mark.perdure_only
async def test_activity_that_was_being_cancelled_is_not_run_again(wire):
    old = await wire.begin(activity(wire))
    await wire.poll_activity()
    await old.signal()
    await wire.step(cancel_activity(5))

    new = await reset(old, await checkpoint(old))

    assert (await new.wait("ActivityTaskCanceled")).scheduled_event_id == 5
    assert not (await new.describe()).pending_activities


async def test_memo_and_attributes_are_those_of_the_point(wire):
    def stamp(value):
        change = memo(BinaryChecksums=[value])["fields"]
        return (
            command("ModifyWorkflowProperties", upserted_memo=memo(stage=value)),
            command("UpsertWorkflowSearchAttributes", search_attributes={"indexed_fields": change}),
        )

    old = await wire.begin(*stamp("packed"), memo=memo(customer="Ada"))
    await old.signal()
    point = (await wire.step(*stamp("shipped"))).started_event_id + 1

    info = await (await reset(old, point)).info()

    assert {key: value.data for key, value in info.memo.fields.items()} == {
        "customer": b'"Ada"',
        "stage": b'"packed"',
    }
    assert info.search_attributes.indexed_fields["BinaryChecksums"].data == b'["packed"]'


async def test_timeouts_count_from_the_reset(wire):
    old = await wire.begin(workflow_execution_timeout=timedelta(seconds=2))
    await old.wait("WorkflowExecutionTimedOut")

    new = await reset(old)

    await new.wait("WorkflowExecutionTimedOut")
    ended_at, reset_at = (await new.info()).close_time, (await new.events())[3].event_time
    assert ended_at.ToDatetime() - reset_at.ToDatetime() > timedelta(seconds=1.5)


async def test_signals_are_applied_again_along_the_chain(wire):
    old = await wire.begin()
    await old.signal("first", input=encode(1))
    await wire.step(continue_as_new())
    await old.current.signal("second")
    await wire.step(continue_as_new())
    await wire.poll()
    await old.current.signal("buffered")

    new = await reset(old)

    assert await signals(new) == ["first", "second", "buffered"]
    assert decode((await new.wait("WorkflowExecutionSignaled")).input) == [1]
    assert await signals(await reset(new)) == ["first", "second", "buffered"]


@pytest.mark.parametrize(
    "choice",
    [
        {"reset_reapply_exclude_types": ["RESET_REAPPLY_EXCLUDE_TYPE_SIGNAL"]},
        {"reset_reapply_type": "RESET_REAPPLY_TYPE_NONE"},
    ],
)
async def test_signals_can_be_left_out(wire, choice):
    old = await wire.begin()
    await old.signal()

    assert await signals(await reset(old, **choice)) == []


async def test_no_signal_is_lost_while_a_busy_run_is_reset(database, queue):
    with Server(database) as one, Server(database) as other:
        here, there = Wire(await one.connect(), queue), Wire(await other.connect(), queue)
        old = await here.begin(*(marker() for _ in range(1500)))
        sent = []

        async def keep_signalling():
            while len(sent) < 60:
                await there.run(old.id).signal(str(len(sent)))
                sent.append(str(len(sent)))

        sender = asyncio.create_task(keep_signalling())
        await eventually(lambda: sent)
        new = await reset(old)
        await sender

        assert await signals(new) == sent


async def test_workflow_id_alone_resets_the_run_that_another_server_began(database, queue):
    with Server(database) as one, Server(database) as other:
        here, there = Wire(await one.connect(), queue), Wire(await other.connect(), queue)
        old = await here.begin(complete())
        latest = await there.begin(workflow_id=old.id)

        new = await reset(old.current)

        assert (await new.wait("WorkflowTaskFailed")).base_run_id == latest.run_id


async def test_accepted_update_is_admitted_again_and_answered_by_the_new_run(wire):
    old = await wire.begin()
    call = updating.send(old, "u", 7)
    task = await wire.poll()
    await updating.respond(wire, task, updating.accept(task), updating.answer("old"))
    await call
    excluded = await reset(old, reset_reapply_exclude_types=["RESET_REAPPLY_EXCLUDE_TYPE_UPDATE"])
    assert not await excluded.all("WorkflowExecutionUpdateAdmitted")

    new = await reset(old)

    admitted = await new.wait("WorkflowExecutionUpdateAdmitted")
    assert decode(admitted.request.input.args) == [7]
    task = await wire.poll()
    assert not task.messages
    await updating.respond(wire, task, updating.accept(task), updating.answer("new"))
    assert not (await new.wait("WorkflowExecutionUpdateAccepted")).HasField("accepted_request")
    assert decode((await updating.poll_update(new)).outcome.success) == ["new"]
    assert len(await (await reset(new)).all("WorkflowExecutionUpdateAdmitted")) == 1


async def test_update_accepted_before_the_point_can_still_be_answered(wire):
    old = await wire.begin()
    call = updating.send(old, wait="ACCEPTED")
    task = await wire.poll()
    await updating.respond(wire, task, updating.accept(task))
    await call

    new = await reset(old, await checkpoint(old))
    await updating.respond(wire, await wire.poll(), updating.answer("after"))

    assert decode((await updating.poll_update(new)).outcome.success) == ["after"]


async def test_parent_reset_after_its_child_finished_gets_the_result(wire):
    parent, shipment, point = await parent_with_child(wire)
    await shipment.wire.step(complete("delivered"))
    await parent.wait("ChildWorkflowExecutionCompleted")
    await wire.step(complete())

    new = await reset(parent, point)

    assert decode((await new.wait("ChildWorkflowExecutionCompleted")).result) == ["delivered"]
    assert not (await new.describe()).pending_children


@pytest.mark.perdure_only
@pytest.mark.parametrize("since", ["nothing", "id reused", "deleted"])
async def test_parent_learns_of_a_child_that_finished_while_it_was_closed(wire, since):
    abandon = "PARENT_CLOSE_POLICY_ABANDON"
    parent, shipment, point = await parent_with_child(wire, parent_close_policy=abandon)
    await parent.terminate()
    await shipment.wire.step(continue_as_new())
    await shipment.wire.step(complete("delivered"))
    if since == "id reused":
        await shipment.wire.begin(complete("another"), workflow_id=shipment.id)
    elif since == "deleted":
        await wire.call("DeleteWorkflowExecution", workflow_execution=shipment.execution)

    new = await reset(parent, point)

    if since == "deleted":
        await new.wait("ChildWorkflowExecutionTerminated")
    else:
        assert decode((await new.wait("ChildWorkflowExecutionCompleted")).result) == ["delivered"]


async def test_running_child_reports_to_the_new_run(wire):
    parent, shipment, point = await parent_with_child(wire)

    new = await reset(parent, point)
    await shipment.wire.step(complete("delivered"))

    assert decode((await new.wait("ChildWorkflowExecutionCompleted")).result) == ["delivered"]


@pytest.mark.perdure_only
async def test_running_child_belongs_to_the_new_run(wire):
    parent, shipment, point = await parent_with_child(wire)

    new = await reset(parent, point)
    await wire.step(signal_external(shipment, child_workflow_only=True))

    await new.wait("ExternalWorkflowExecutionSignaled")
    assert (await shipment.info()).parent_execution.run_id == new.run_id
    await new.terminate()
    await shipment.wait("WorkflowExecutionTerminated")


@pytest.mark.perdure_only
async def test_child_started_after_the_point_meets_its_close_policy(wire):
    parent, shipment, _ = await parent_with_child(wire)
    first = shipment.wire.run(shipment.id, (await shipment.info()).execution.run_id)

    new = await reset(parent)
    await wire.step(child(shipment))

    started = await new.wait("ChildWorkflowExecutionStarted")
    assert started.workflow_execution.run_id != first.run_id
    assert await first.status() == "TERMINATED"


@pytest.mark.perdure_only
async def test_requests_in_flight_at_the_point_take_effect_once(wire):
    target = await wire.other_queue().start()
    shipment = wire.other_queue().run(new_id())
    old = await wire.start()
    # The forced task starts in the same commit, so no answer can come before it.
    reply = await wire.respond(
        await wire.poll(),
        signal_external(target),
        child(shipment, parent_close_policy="PARENT_CLOSE_POLICY_ABANDON"),
        force_create_new_workflow_task=True,
        return_new_workflow_task=True,
    )
    point = reply.workflow_task.started_event_id + 1
    await old.terminate()
    await eventually(lambda: signals(target))

    for _ in range(2):
        new = await reset(old, point)
        await new.wait("ExternalWorkflowExecutionSignaled")
        await new.wait("ChildWorkflowExecutionStarted")
    await shipment.wire.step(complete())

    completed = await new.wait("ChildWorkflowExecutionCompleted")
    assert name((await new.events())[completed.started_event_id - 1]).endswith("ExecutionStarted")
    assert await signals(target) == ["go"]


async def test_reset_child_reports_to_its_parent_only_from_the_new_run(wire):
    parent, shipment, _ = await parent_with_child(wire)
    await shipment.wire.step()

    await reset(shipment)
    await shipment.wire.step(complete("second try"))

    assert decode((await parent.wait("ChildWorkflowExecutionCompleted")).result) == ["second try"]


@pytest.mark.perdure_only
async def test_new_run_can_be_given_other_options(wire):
    def setting(options, path):
        change = {"workflow_execution_options": options, "update_mask": {"paths": [path]}}
        return {"post_reset_operations": [{"update_workflow_options": change}]}

    old = await wire.begin()
    nowhere = {"version": {"deployment_name": "shop", "build_id": "misspelt"}, "behavior": 1}
    with refused("FAILED_PRECONDITION"):
        await reset(
            old, **setting({"versioning_override": {"pinned": nowhere}}, "versioning_override")
        )
    assert await old.status() == "RUNNING"

    new = await reset(old, **setting({"priority": {"priority_key": 1}}, "priority"))

    assert (await new.info()).priority.priority_key == 1
    assert (await (await reset(new)).info()).priority.priority_key == 1


async def test_history_is_read_backwards_in_pages(wire):
    run = await wire.begin(*(marker() for _ in range(150)))
    events, token = [], b""

    while token or not events:
        page = await wire.call(
            "GetWorkflowExecutionHistoryReverse",
            execution=run.execution,
            maximum_page_size=40,
            next_page_token=token,
        )
        events += page.history.events
        token = page.next_page_token

    assert [event.event_id for event in events] == list(range(154, 0, -1))
    assert names(events[-4:-1]) == TASK[::-1]


@workflow.defn
class Basket:
    def __init__(self):
        self.items = []

    @workflow.run
    async def run(self):
        await workflow.wait_condition(lambda: "pay" in self.items)
        return self.items

    @workflow.signal
    def put(self, item):
        self.items.append(item)

    @workflow.update
    def add(self, item):
        self.items.append(item)


async def test_sdk_replays_a_reset_run_with_its_signals_and_updates(client, wire):
    options = {"workflow_runner": UnsandboxedWorkflowRunner(), "max_cached_workflows": 0}
    async with Worker(client, task_queue=wire.queue, workflows=[Basket], **options):
        handle = await client.start_workflow(Basket.run, id=new_id(), task_queue=wire.queue)
        await wire.run(handle.id).wait("WorkflowTaskCompleted")
        await handle.execute_update(Basket.add, "tea")
        await handle.signal(Basket.put, "milk")

        new = await reset(wire.run(handle.id))

        await new.wait("WorkflowExecutionUpdateCompleted")
        handle = client.get_workflow_handle(new.id)
        await handle.signal(Basket.put, "pay")
        assert sorted(await handle.result()) == ["milk", "pay", "tea"]
