"""A workflow that hands over to a fresh run of itself."""

from tests.harness import Server
from tests.workflows.commands import activity, continue_as_new, timer
from tests.workflows.wire import LATER, NEVER, Wire, attributes, decode, encode, memo, refused


async def test_next_run_starts_afresh_and_names_its_ancestors(wire):
    first = await wire.begin(
        timer(), activity(wire), continue_as_new(input=encode(2)), input=encode(1)
    )
    await wire.step(continue_as_new(input=encode(3), memo=memo(page=3), header=memo(trace="abc")))

    second = await first.successor()
    third = await second.successor()

    assert [await run.status() for run in (first, second, third)] == [
        "CONTINUED_AS_NEW",
        "CONTINUED_AS_NEW",
        "RUNNING",
    ]
    started = attributes((await wire.poll()).history.events[0])
    assert (decode(started.input), started.attempt) == ([3], 1)
    assert (list(started.memo.fields), list(started.header.fields)) == (["page"], ["trace"])
    assert started.first_execution_run_id == first.run_id
    assert started.continued_execution_run_id == second.run_id
    assert started.original_execution_run_id == third.run_id
    assert (started.workflow_type.name, started.task_queue.name) == ("Order", wire.queue)
    assert started.workflow_task_timeout.seconds == 60
    description = await first.current.describe()
    assert description.workflow_execution_info.execution.run_id == third.run_id
    assert description.workflow_execution_info.first_run_id == first.run_id
    assert not description.pending_activities


async def test_next_run_may_change_type_queue_and_timeouts(wire):
    elsewhere = wire.other_queue()

    await wire.begin(
        continue_as_new(
            workflow_type={"name": "Refund"},
            task_queue={"name": elsewhere.queue},
            workflow_run_timeout=NEVER,
            workflow_task_timeout={"seconds": 45},
            retry_policy={"maximum_attempts": 3},
        )
    )

    task = await elsewhere.poll()
    started = attributes(task.history.events[0])
    assert (task.workflow_type.name, started.retry_policy.maximum_attempts) == ("Refund", 3)
    assert started.workflow_run_timeout.ToTimedelta() == NEVER
    assert started.workflow_task_timeout.seconds == 45


async def test_backoff_holds_back_the_next_run(wire):
    first = await wire.begin(continue_as_new(backoff_start_interval=NEVER))

    second = await first.successor()

    assert await second.names() == ["WorkflowExecutionStarted"]


async def test_signal_to_the_workflow_reaches_its_latest_run(wire):
    first = await wire.begin(continue_as_new())

    await first.current.signal()
    with refused("NOT_FOUND"):
        await first.signal()

    assert len(await (await first.successor()).all("WorkflowExecutionSignaled")) == 1


async def test_execution_timeout_spans_runs(wire):
    first = await wire.start(workflow_execution_timeout=LATER, request_eager_execution=True)
    await wire.respond(first.reply.eager_workflow_task, continue_as_new())
    second = await first.successor()

    await second.wait("WorkflowExecutionTimedOut")

    starts = [await run.wait("WorkflowExecutionStarted") for run in (first, second)]
    assert (
        starts[0].workflow_execution_expiration_time == starts[1].workflow_execution_expiration_time
    )


async def test_id_stays_taken_from_run_to_run(wire):
    first = await wire.begin(continue_as_new())

    with refused("ALREADY_EXISTS"):
        await wire.start(workflow_id=first.id)


async def test_server_suggests_it_once_history_is_long(database, queue):
    with Server(database, "--suggest-continue-as-new-events", "10") as server:
        wire = Wire(await server.connect(), queue)
        run = await wire.begin()
        for _ in range(2):
            await run.signal()
            await wire.step()

        started = await run.all("WorkflowTaskStarted")

    assert [task.suggest_continue_as_new for task in started] == [False, False, True]
