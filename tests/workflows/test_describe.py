"""What describe says about a run."""

from temporalio.api.enums.v1 import PendingWorkflowTaskState

from tests.workflows.commands import command, complete
from tests.workflows.wire import NEVER, OPENING, memo, new_id, refused


async def test_open_run(wire):
    run = await wire.start(workflow_execution_timeout=2 * NEVER, workflow_run_timeout=NEVER)

    description = await run.current.describe()

    info, config = description.workflow_execution_info, description.execution_config
    assert (info.execution.workflow_id, info.execution.run_id) == (run.id, run.run_id)
    assert (info.type.name, info.task_queue, info.history_length) == ("Order", wire.queue, 2)
    assert info.start_time == info.execution_time == (await run.events())[0].event_time
    assert (info.root_execution, info.first_run_id) == (info.execution, run.run_id)
    assert not info.HasField("close_time")
    assert not info.HasField("parent_execution")
    assert (config.task_queue.name, config.default_workflow_task_timeout.seconds) == (
        wire.queue,
        60,
    )
    assert config.workflow_run_timeout.ToTimedelta() == NEVER
    assert config.workflow_execution_timeout.ToTimedelta() == 2 * NEVER
    assert description.workflow_extended_info.HasField("run_expiration_time")
    assert description.workflow_extended_info.HasField("execution_expiration_time")


async def test_closed_run_even_after_its_id_is_reused(wire):
    run = await wire.begin(complete("x" * 5000), memo=memo(customer="Ada"))
    await wire.start(workflow_id=run.id)

    info = await run.info()

    assert await run.status() == "COMPLETED"
    assert info.close_time == (await run.events())[-1].event_time
    lasted_ns = info.close_time.ToNanoseconds() - info.execution_time.ToNanoseconds()
    assert info.execution_duration.ToNanoseconds() == lasted_ns
    assert (info.history_length, list(info.memo.fields)) == (5, ["customer"])
    assert 5000 < info.history_size_bytes < 10_000


async def test_pending_workflow_task(wire):
    run = await wire.start()

    scheduled = (await run.describe()).pending_workflow_task
    task = await wire.poll()
    started = (await run.describe()).pending_workflow_task
    await wire.respond(task)

    assert scheduled.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_SCHEDULED
    assert started.state == PendingWorkflowTaskState.PENDING_WORKFLOW_TASK_STATE_STARTED
    assert (started.attempt, started.started_time) == (1, task.started_time)
    assert not (await run.describe()).HasField("pending_workflow_task")


async def test_memo_is_merged_and_a_null_removes_a_key(wire):
    upsert = command("ModifyWorkflowProperties", upserted_memo=memo(changed=2, added=3, gone=None))

    run = await wire.begin(upsert, memo=memo(kept=0, changed=1, gone=1))

    assert dict((await run.info()).memo.fields) == memo(kept=0, changed=2, added=3)["fields"]
    assert await run.names() == [*OPENING, "WorkflowPropertiesModified"]


async def test_unknown_run(wire):
    run = await wire.start()

    for unknown in [wire.run(new_id()), wire.run(run.id, new_id()), wire.run(new_id(), run.run_id)]:
        with refused("NOT_FOUND"):
            await unknown.describe()
