"""Which version of workers a run's tasks go to."""

import asyncio

import pytest
from temporalio.api.enums.v1 import VersioningBehavior

from perdure.api.errors import FailedPrecondition, InvalidArgument
from perdure.core.routing import bucket_of
from tests.queues.fleet import Build, describe_queue, on_queue, set_options, two_builds
from tests.workflows import commands
from tests.workflows.wire import NEVER, attributes, encode, new_id, retries

STICKY_QUEUE = {"name": "sticky", "kind": "TASK_QUEUE_KIND_STICKY"}
STICKY = {"worker_task_queue": STICKY_QUEUE, "schedule_to_start_timeout": NEVER}


def is_told(task):
    return attributes(task.history.events[-1]).target_worker_deployment_version_changed


async def test_pinned_run_waits_visibly_for_its_version(wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    await old.step(commands.activity(wire))
    await new.make_current()
    await run.signal()

    for other in (new, Build(wire)):
        assert not await other.ask("workflow")
        assert not await other.ask("activity")
    queues = (await old.describe(report_task_queue_stats=True)).version_task_queues
    assert [queue.stats.approximate_backlog_count for queue in queues] == [1, 1]
    info = (await run.info()).versioning_info
    assert info.behavior == VersioningBehavior.VERSIONING_BEHAVIOR_PINNED
    assert info.deployment_version.build_id == "1"
    assert (await run.wait("WorkflowTaskCompleted")).deployment_version.build_id == "1"
    await old.take("activity")
    await old.take("workflow")


async def test_query_of_a_pinned_run_goes_to_its_version_even_after_it_closed(wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    await old.step(commands.complete())
    await new.make_current()

    asked = asyncio.create_task(run.query())
    assert not await new.ask()
    await wire.call(
        "RespondQueryTaskCompleted",
        task_token=(await old.take()).task_token,
        completed_type="QUERY_RESULT_TYPE_ANSWERED",
        query_result=encode(1),
    )
    await asked


async def test_auto_upgrade_run_leaves_its_sticky_worker_for_the_current_version(wire):
    old, new = await two_builds(wire, "AUTO_UPGRADE")
    run = await wire.start()
    await old.step(sticky_attributes=STICKY)
    await new.make_current()
    await old.ask(task_queue=STICKY_QUEUE)
    await run.signal()

    assert not await old.ask(task_queue=STICKY_QUEUE)
    task = await new.step()

    assert task.history.events[0].event_id == 1
    assert (await run.info()).versioning_info.deployment_version.build_id == "2"


async def test_backlog_follows_a_change_made_through_another_process(wire, open_wire):
    old, new = await two_builds(wire)
    started = {(await wire.start()).id for _ in range(5)}
    first = await old.take()
    waiting = asyncio.create_task(new.take())

    await Build(await open_wire(), "2").make_current()

    tasks = [first, await waiting]
    assert not await old.ask()
    tasks += [await new.take() for _ in range(3)]
    assert {task.workflow_execution.workflow_id for task in tasks} == started


async def test_ramp_splits_a_backlog_by_workflow_id(wire):
    old, new = await two_builds(wire)
    ids = {f"order-{number}" for number in range(40)}
    await asyncio.gather(*(wire.start(workflow_id=id) for id in ids))
    ramped = {id for id in ids if bucket_of(id) < 2500}
    assert 0 < len(ramped) < 20

    await new.ramp(25)

    for build, share in ((new, ramped), (old, ids - ramped)):
        tasks = await asyncio.gather(*(build.take() for _ in share))
        assert {task.workflow_execution.workflow_id for task in tasks} == share
        assert not await build.ask()


async def test_unversioned_workers_keep_the_queue_until_a_version_is_current(wire):
    build = await Build(wire, "1").join()
    run = await wire.start()
    assert not await build.ask()
    await Build(wire).step()

    await build.make_current()
    await run.signal()

    assert not await Build(wire).ask()
    await build.step()


async def test_eager_paths_serve_only_the_right_version(wire):
    old, new = await two_builds(wire, "AUTO_UPGRADE")
    eagerly = {"request_eager_execution": True}
    for other in (new, Build(wire)):
        refused = await wire.start(**eagerly, eager_worker_deployment_options=other.options)
        assert not refused.reply.HasField("eager_workflow_task")
        await old.step()
    run = await wire.start(**eagerly, eager_worker_deployment_options=old.options)
    await run.signal()
    keep = {"return_new_workflow_task": True}

    reply = await old.respond(
        run.reply.eager_workflow_task, commands.activity(wire, "a", **eagerly), **keep
    )
    assert len(reply.activity_tasks) == 1
    await new.make_current()
    await run.signal()
    reply = await old.respond(reply.workflow_task, commands.activity(wire, "b", **eagerly), **keep)

    assert not reply.activity_tasks
    assert not reply.HasField("workflow_task")
    assert (await new.take("activity")).activity_id == "b"
    await new.take()


async def test_pinned_run_may_use_the_activities_of_another_service(wire):
    old, _ = await two_builds(wire)
    mail = on_queue(wire, "mail")
    await wire.start()
    await old.step(commands.activity(mail))

    await Build(mail).take("activity")


async def test_override_moves_waiting_tasks_and_can_be_lifted(wire):
    old, new = await two_builds(wire, "AUTO_UPGRADE")
    run = await wire.start()
    await old.step(commands.activity(wire), sticky_attributes=STICKY)
    await run.signal()

    await set_options(run, "versioning_override", versioning_override=new.override)

    assert not await old.ask("activity")
    await new.take("activity")
    await new.step()
    await set_options(run, "versioning_override")
    await run.signal()
    await old.step()
    updates = await run.all("WorkflowExecutionOptionsUpdated")
    assert [update.unset_versioning_override for update in updates] == [False, True]


async def test_one_time_override_ends_with_a_task_on_its_version(wire):
    old, new = await two_builds(wire, "AUTO_UPGRADE")
    once = {"one_time": {"target_deployment_version": new.version}}
    run = await wire.start(versioning_override=once)
    await new.step()
    await run.signal()

    await old.step()


async def test_bad_override_is_refused(wire):
    await two_builds(wire)
    run = await wire.start()
    mistyped = Build(wire, "3").override

    with pytest.raises(FailedPrecondition, match="shop:3"):
        await wire.start(versioning_override=mistyped)
    with pytest.raises(FailedPrecondition, match="shop:3"):
        await set_options(run, "versioning_override", versioning_override=mistyped)
    with pytest.raises(InvalidArgument, match="colour"):
        await set_options(run, "colour")
    assert not (await run.info()).HasField("versioning_info")


async def test_children_and_continuations_stay_on_a_pinned_version(wire):
    old, new = await two_builds(wire)
    elsewhere = on_queue(wire, "elsewhere")
    child, stranger, moved = wire.run(new_id()), elsewhere.run(new_id()), wire.run(new_id())
    run = await wire.start()
    task = await old.take()
    await new.make_current()

    abandon = {"parent_close_policy": "PARENT_CLOSE_POLICY_ABANDON"}
    await old.respond(
        task,
        commands.child(child, **abandon),
        commands.child(stranger, **abandon),
        commands.child(moved, versioning_override=new.override, **abandon),
        commands.continue_as_new(),
    )

    taken = {(await old.take()).workflow_execution.workflow_id for _ in range(2)}
    assert taken == {run.id, child.id}
    assert (await new.take()).workflow_execution.workflow_id == moved.id
    await Build(elsewhere).take()


async def test_retry_keeps_only_a_version_that_was_inherited_or_forced(wire):
    old, new = await two_builds(wire)
    await wire.start(retry_policy=retries())
    task = await old.take()
    await new.make_current()
    await old.respond(task, commands.fail())
    await new.step(commands.continue_as_new(retry_policy=retries()))
    await old.make_current()

    await new.step(commands.fail())
    await new.step(commands.complete())

    await wire.start(retry_policy=retries(), versioning_override=new.override)
    await new.step(commands.fail())
    await new.take()


async def test_pinned_run_is_told_of_a_new_version_until_it_declines(wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    assert not is_told(await old.step())
    await new.make_current()
    await run.signal()

    assert is_told(await old.step(commands.continue_as_new()))
    upgrade = "CONTINUE_AS_NEW_VERSIONING_BEHAVIOR_AUTO_UPGRADE"
    assert not is_told(
        await old.step(commands.continue_as_new(initial_versioning_behavior=upgrade))
    )
    assert not is_told(await new.step())


async def test_reset_run_stays_on_the_version_of_its_kept_history(wire):
    old, new = await two_builds(wire)
    run = await wire.start()
    await old.step()
    await run.signal()
    await old.step(commands.complete())
    await new.make_current()

    await wire.call(
        "ResetWorkflowExecution", workflow_execution=run.execution, workflow_task_finish_event_id=8
    )

    query = "TemporalWorkerDeploymentVersion = 'shop:1' AND ExecutionStatus = 'Running'"
    assert (await wire.call("CountWorkflowExecutions", query=query)).count == 1
    assert not await new.ask()
    await old.take()


async def test_versions_can_be_searched_and_seen_on_the_queue(wire):
    old, new = await two_builds(wire, "AUTO_UPGRADE")
    run = await wire.start()
    await old.step()
    await new.make_current()
    await run.signal()
    await Build(wire, "2", "PINNED").step()
    await wire.start()

    found = await wire.call(
        "ListWorkflowExecutions",
        query="TemporalWorkerDeployment = 'shop' AND TemporalWorkerDeploymentVersion = 'shop:2'"
        " AND TemporalWorkflowVersioningBehavior = 'Pinned'"
        " AND TemporalUsedWorkerDeploymentVersions = 'shop:1'",
    )

    assert [info.execution.workflow_id for info in found.executions] == [run.id]
    routing = (await describe_queue(wire, "WORKFLOW")).versioning_info
    assert routing.current_deployment_version.build_id == "2"
