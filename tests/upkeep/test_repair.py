"""A run that has lost a row is found, and really goes on after a repair."""

import asyncio
import random
from datetime import timedelta

import pytest

from perdure.api.errors import FailedPrecondition, InvalidArgument, NotFound, Unavailable
from perdure.cli import upkeep
from perdure.cli.targets import Target
from perdure.core.gaps import Lost
from perdure.core.time import DAY, SECOND
from perdure.core.workflow import FIRST_FREE_ID
from perdure.operator import integrity, repair, walks
from perdure.operator.routes import repair_pass, repair_status, repair_workflow
from tests.harness import eventually
from tests.workflows import updating
from tests.workflows.commands import (
    activity,
    cancel_activity,
    child,
    complete,
    signal_external,
    timer,
)
from tests.workflows.wire import decode, encode, names, new_id

HOUR = timedelta(hours=1)


async def mend(bench, *lost):
    """See that exactly this is found lost, and that one pass leaves nothing."""
    assert await bench.warnings() == {"durable_resume_paths"}
    report = await bench.operator(repair_pass)
    assert not report.missing_run_failures
    [repaired] = report.repairs
    assert [each.partition(" (")[0] for each in repaired.restored] == list(lost)
    assert not await bench.warnings()


async def test_lost_first_task_shows_in_every_figure_and_comes_back(bench):
    run, sound = await bench.start(), await bench.sibling().start()
    await bench.lose("pending", run)
    bench.node.clock.advance(SECOND)

    status = await bench.operator(repair_status)
    found = status.candidates
    assert (found.missing_task_candidates, found.selected_total_candidates) == (1, 1)
    assert found.oldest_missing_run_started_at and found.max_missing_run_age_ms >= 1000
    assert [(each.workflow_id, each.problem) for each in status.runs] == [
        (run.id, "it has lost: workflow task")
    ]
    version = await bench.rows("SELECT version FROM workflows WHERE workflow_id = $1", sound.id)
    await mend(bench, Lost.WORKFLOW_TASK)

    await bench.step(complete())
    assert (await run.names()).count("WorkflowTaskScheduled") == 1
    assert await run.status() == "COMPLETED"
    assert version == await bench.rows(
        "SELECT version FROM workflows WHERE workflow_id = $1", sound.id
    )


async def test_lost_timer_and_activity_are_rebuilt_from_history(bench):
    run = await bench.begin(timer(HOUR), activity(bench, input=encode("card")))
    stale = await bench.poll_activity()
    await bench.lose("pending", run)

    await mend(bench, Lost.TIMER, Lost.ACTIVITY)

    fresh = await bench.poll_activity()
    assert decode(fresh.input) == ["card"]
    with pytest.raises(NotFound):
        await bench.complete_activity(stale)
    await bench.complete_activity(fresh)
    assert not await run.all("TimerFired")
    bench.node.clock.advance(3600 * SECOND)
    await run.wait("TimerFired")


async def test_row_that_the_cache_still_has_is_written_back_with_its_attempts(memory_bench):
    bench = memory_bench
    run = await bench.begin(activity(bench))
    task = await bench.poll_activity()
    await bench.execute("DELETE FROM pending")

    await mend(bench, Lost.ACTIVITY)

    await bench.complete_activity(task)
    await run.wait("ActivityTaskCompleted")


async def test_lost_started_task_is_failed_and_its_buffer_kept(memory_bench):
    bench = memory_bench
    run = await bench.start()
    stale = await bench.poll()
    await run.signal()
    await bench.lose("pending", run, "id = 0")

    await mend(bench, Lost.WORKFLOW_TASK)

    with pytest.raises(NotFound):
        await bench.respond(stale, complete())
    assert names((await bench.step(complete())).history.events)[3:] == [
        *("WorkflowTaskFailed", "WorkflowExecutionSignaled"),
        *("WorkflowTaskScheduled", "WorkflowTaskStarted"),
    ]


async def test_lost_retry_of_a_failing_task_comes_back(memory_bench):
    run = await memory_bench.start()
    await memory_bench.fail_task(await memory_bench.poll())
    await memory_bench.lose("pending", run)

    await mend(memory_bench, Lost.WORKFLOW_TASK)

    await memory_bench.step(complete())


async def test_lost_start_delay_and_timeout_keep_their_times(memory_bench):
    bench = memory_bench
    run = await bench.start(workflow_start_delay=HOUR, workflow_run_timeout=2 * HOUR)
    before = await bench.rows("SELECT due_at FROM pending ORDER BY due_at")
    await bench.lose("pending", run)

    await mend(bench, Lost.WORKFLOW_TASK, Lost.TIMEOUT)

    assert await bench.rows("SELECT due_at FROM pending ORDER BY due_at") == before
    bench.node.clock.advance(DAY)
    await run.wait("WorkflowExecutionTimedOut")


@pytest.mark.parametrize("loses_row", [True, False])
async def test_parent_learns_the_result_of_a_child_that_it_missed(memory_bench, loses_row):
    bench, below = memory_bench, memory_bench.sibling()
    kid = below.run(new_id())
    parent = await bench.begin(child(kid))
    await parent.wait("ChildWorkflowExecutionStarted")
    await bench.step()
    if loses_row:
        await bench.lose("pending", parent)
        await below.step(complete("paid"))
        await bench.engine.next_deadline()
    else:
        send, bench.node.courier.send = bench.node.courier.send, lambda *_: None
        await below.step(complete("paid"))
        assert not await bench.warnings()  # The letter is only late.
        await bench.lose("pending", kid)
        bench.node.courier.send = send

    await mend(bench, Lost.CHILD if loses_row else Lost.CHILD_RESULT)

    assert decode((await parent.wait("ChildWorkflowExecutionCompleted")).result) == ["paid"]


async def test_lost_letters_are_sent_again(memory_bench):
    bench, below = memory_bench, memory_bench.sibling()
    other, kid = await below.start(), below.run(new_id())
    send, bench.node.courier.send = bench.node.courier.send, lambda *_: None
    run = await bench.begin(signal_external(other), child(kid))
    await bench.lose("pending", run, f"id >= {FIRST_FREE_ID}")
    bench.node.courier.send = send

    await mend(bench, Lost.REQUEST, Lost.REQUEST)

    await run.wait("ExternalWorkflowExecutionSignaled")
    await run.wait("ChildWorkflowExecutionStarted")
    assert len(await other.all("WorkflowExecutionSignaled")) == 1


async def test_lost_update_can_still_be_answered(memory_bench):
    bench = memory_bench
    run = await bench.begin()
    accepted = updating.send(run, wait="ACCEPTED")
    task = await bench.poll()
    await updating.respond(bench, task, updating.accept(task))
    await accepted
    assert not await bench.warnings()
    await bench.lose("pending", run)

    await mend(bench, Lost.UPDATE)

    await run.signal()
    await updating.respond(bench, await bench.poll(), updating.answer("done"))
    assert decode((await updating.poll_update(run)).outcome.success) == ["done"]
    assert not await bench.warnings()


async def test_task_that_fell_out_of_its_queue_and_run_cut_from_its_id(bench):
    run = await bench.start()
    await bench.execute("UPDATE pending SET queue = NULL")
    await mend(bench, Lost.PLACE)
    await bench.execute("DELETE FROM workflows")
    await mend(bench, Lost.WORKFLOW_ID)

    await bench.step(complete())
    assert await run.current.status() == "COMPLETED"


async def test_overdue_deadlines_are_candidates_up_to_the_scan_limit(memory_bench, monkeypatch):
    bench = memory_bench
    for module in (integrity, repair):
        monkeypatch.setattr(module, "SCAN_LIMIT", 2)
    await bench.begin(*(timer(HOUR, name) for name in "abc"))
    await bench.execute("UPDATE pending SET due_at = $1", bench.node.clock.now() - 60 * SECOND)

    found = (await bench.operator(repair_status)).candidates
    assert (found.existing_task_candidates, found.selected_existing_task_candidates) == (3, 2)
    assert found.scan_pressure and found.oldest_task_candidate_due_at
    assert found.max_task_candidate_age_ms >= 60_000
    assert (await bench.operator(repair_pass)).repaired_existing_tasks == 2

    after = (await bench.operator(repair_status)).candidates
    assert (after.total_candidates, after.scan_pressure) == (0, False)


async def test_one_run_is_repaired_alone_and_mistakes_are_refused(memory_bench):
    bench = memory_bench
    closed = await bench.begin(complete())
    cut = await bench.begin(timer())
    first, second, third = [await bench.start() for _ in range(3)]
    for run in (first, second, third):
        await bench.lose("pending", run)
    await bench.lose("events", cut, "last_id < 4")

    assert (await bench.operator(repair_workflow, first.id)).outcome == "repair_dispatched"
    assert (await bench.operator(repair_workflow, first.id)).outcome == "repair_not_needed"
    assert (await bench.operator(repair_pass, instance_id=second.id)).repaired_missing_tasks == 1
    assert (await bench.operator(repair_pass, run_ids=[])).examined_runs == 0
    assert (await bench.integrity()).repair_needed_runs == 1
    [failure] = (await bench.operator(repair_pass, run_ids=[cut.run_id])).missing_run_failures
    assert "restore a backup" in failure.message
    for error, operation, given in [
        (FailedPrecondition, repair_workflow, {"workflow_id": closed.id}),
        (FailedPrecondition, repair_workflow, {"workflow_id": cut.id}),
        (NotFound, repair_workflow, {"workflow_id": "nobody"}),
        (NotFound, repair_pass, {"run_ids": [new_id()]}),
        (InvalidArgument, repair_pass, {"run_ids": [""]}),
        (InvalidArgument, repair_pass, {"cursor": "é"}),
    ]:
        with pytest.raises(error):
            await bench.operator(operation, **given)
    bench.namespace = "other"
    await bench.call("RegisterNamespace")
    with pytest.raises(NotFound):
        await bench.operator(repair_pass, run_ids=[third.run_id])


async def test_command_walks_every_open_run_in_several_calls(bench, database, cli, monkeypatch):
    monkeypatch.setattr(repair, "PAGE", 2)
    monkeypatch.setattr(walks, "CALL_S", 0)
    monkeypatch.setattr("perdure.engine.survey.RUNS", 1)
    monkeypatch.setattr("perdure.engine.survey.OPEN_RUNS", 1)
    await asyncio.gather(*(bench.start() for _ in range(7)))
    await bench.execute("DELETE FROM pending")

    report = await cli("repair-pass", "--db", database, "--json")

    assert (report["repaired_missing_tasks"], report["cursor"]) == (7, None)
    assert "Repaired: 0." in await cli("repair-pass", "--db", database)
    await bench.step(complete())


async def test_loop_outlasts_an_outage_and_goes_on_repairing(memory_bench, monkeypatch, capsys):
    bench, loops = memory_bench, []
    outages = [Unavailable("the database is down")]

    async def operator(*args, **options):
        if outages:
            raise outages.pop()
        return await bench.operator(*args, **options)

    class Stopped(Exception):
        pass

    class Here(Target):
        def work(self, job):
            loops.append(asyncio.ensure_future(job(operator)))
            raise Stopped

    with pytest.raises(Stopped):
        upkeep.repair_pass(loop=True, every=0.001, target=Here())
    for _ in range(2):
        await bench.lose("pending", await bench.start())

        async def is_back():
            return await bench.rows("SELECT 1 FROM pending")

        await eventually(is_back)
        await bench.step(complete())
    loops[0].cancel()

    printed = capsys.readouterr()
    assert "the database is down" in printed.err
    assert "restored: workflow task" in printed.out and "Repaired: 0" not in printed.out


@pytest.mark.parametrize("seed", range(3))
async def test_sound_runs_raise_no_alarm_and_any_loss_is_mended(memory_bench, seed):
    """Random steps, then random rows lost: what is pending afterwards is what was before."""
    bench, chance = memory_bench, random.Random(seed)
    run = await bench.start(workflow_run_timeout=9 * HOUR)
    other = await bench.sibling().start()
    kinds = "SELECT id FROM pending WHERE workflow_id = $1 AND id < 1000000 ORDER BY id"
    for step in map(str, range(10)):
        task = await bench.poll()
        if chance.random() < 0.5:
            await run.signal()
        assert not await bench.warnings()
        commands = [timer(HOUR, step), activity(bench, step), signal_external(other)]
        commands.append(child(bench.sibling().run(new_id())))
        commands = chance.sample(commands, 2)
        if waiting := (await run.describe()).pending_activities:
            scheduled = [e for e in await run.events() if e.HasField(_SCHEDULED)]
            ids = {getattr(e, _SCHEDULED).activity_id: e.event_id for e in scheduled}
            commands += [cancel_activity(ids[waiting[0].activity_id])] * (chance.random() < 0.3)
        await bench.respond(task, *commands)
        assert not await bench.warnings()
        await run.signal()
        await bench.engine.next_deadline()
        before = await bench.rows(kinds, run.id)
        await bench.lose("pending", run, f"(id % 2 = {chance.randrange(2)} OR id = 0)")

        await bench.operator(repair_workflow, run.id)

        await bench.engine.next_deadline()
        assert await bench.rows(kinds, run.id) == before
        assert not await bench.warnings()


_SCHEDULED = "activity_task_scheduled_event_attributes"
