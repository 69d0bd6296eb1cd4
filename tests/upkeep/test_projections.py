"""Rebuilding summaries and search terms."""

import asyncio

import pytest

from perdure.operator import projections, walks
from perdure.operator.passes import whole_rebuild
from perdure.operator.routes import rebuild_projections
from perdure.store import findings
from tests.upkeep.conftest import TAGGED
from tests.workflows.commands import child, command, complete, continue_as_new
from tests.workflows.wire import memo


async def projected(bench):
    return [sorted(await bench.rows(f"SELECT * FROM {table}")) for table in ("summaries", "terms")]


@pytest.fixture
def short_calls(monkeypatch):
    monkeypatch.setattr(projections, "PAGE", 2)
    monkeypatch.setattr(walks, "CALL_S", 0)


async def test_drift_is_previewed_and_then_rebuilt_as_it_was(bench, database, cli):
    missing, stale, moved, _ = [
        await bench.begin(complete(), search_attributes=TAGGED) for _ in range(4)
    ]
    sound = await projected(bench)
    await bench.lose("summaries", missing)
    await bench.lose("terms", stale)
    await bench.execute("UPDATE summaries SET queue = 'x' WHERE run_id = $1", stale.run_id)
    await bench.execute("UPDATE summaries SET started_at = 1 WHERE run_id = $1", moved.run_id)
    damaged = await projected(bench)
    words = "rebuild-projections", "--needs-rebuild", "--db", database

    preview = await cli(*words, "--dry-run", "--json")
    assert preview["found"] == {"missing_summary": 2, "stale_summary": 1, "missing_terms": 1}
    assert (preview["rebuilt"], preview["runs_total"], await projected(bench)) == (3, 4, damaged)

    assert "Rebuilt: 3." in await cli(*words)
    assert await projected(bench) == sound
    assert not await bench.warnings()


async def test_orphans_go_only_when_asked_and_only_from_their_own_namespace(bench, short_calls):
    kept, gone, bare = [await bench.start(search_attributes=TAGGED) for _ in range(3)]
    other = bench.sibling()
    other.namespace = "other"
    await other.call("RegisterNamespace")
    theirs = await other.start()
    for run in (gone, bare, theirs):
        await bench.lose("runs", run)
    for table in ("events", "terms"):
        await bench.lose(table, bare)
    orphans = {"orphaned_summary": 2, "orphaned_terms": 1, "orphaned_history": 1}

    for options in ({}, {"prune_stale": True, "dry_run": True}, {"prune_stale": True}):
        report = await whole_rebuild(bench.operator, needs_rebuild=True, **options)
        assert (report.found, report.pruned) == (orphans, 2 if options else 0)

    assert not await bench.warnings()
    for table in ("summaries", "events", "workflows"):
        left = await bench.rows(f"SELECT DISTINCT run_id FROM {table}")
        assert sorted(left) == sorted([(kept.run_id,), (theirs.run_id,)])
    assert bench.node.writer.count_cached().total() == 2
    await bench.start(workflow_id=gone.id)


async def test_interrupted_rebuild_goes_on_from_where_it_stopped(memory_bench, short_calls):
    bench = memory_bench
    for _ in range(5):
        await bench.start()
    await bench.execute("DELETE FROM summaries")
    assert (await bench.operator(rebuild_projections)).rebuilt == 2
    told = []

    rest = await whole_rebuild(bench.operator, needs_rebuild=False, tell=lambda *n: told.append(n))

    assert (rest.resumed, rest.rebuilt, told) == (True, 3, [(4, 5), (5, 5)])
    assert not await bench.warnings()
    again = await whole_rebuild(bench.operator, needs_rebuild=False)
    assert (again.resumed, again.rebuilt) == (False, 5)


async def test_child_adopted_after_a_reset_is_listed_under_its_new_parent(bench):
    kid = bench.sibling().run("kid")
    parent = await bench.begin(child(kid))
    await parent.wait("ChildWorkflowExecutionStarted")
    await bench.step()
    reset = await bench.call(
        "ResetWorkflowExecution",
        workflow_execution=parent.execution,
        workflow_task_finish_event_id=len(await parent.events()),
    )
    await bench.engine.next_deadline()

    listed = await bench.rows("SELECT parent_run_id FROM summaries WHERE workflow_id = 'kid'")
    assert listed == [(reset.run_id,)]
    assert not await bench.warnings()


async def test_rebuild_and_survey_are_right_while_runs_change(bench):
    async def churn(wire):
        await wire.start(search_attributes=TAGGED)
        for step in range(6):
            tags = {"indexed_fields": memo(BinaryChecksums=[str(step)])["fields"]}
            upsert = command("UpsertWorkflowSearchAttributes", search_attributes=tags)
            await wire.step(upsert, force_create_new_workflow_task=True)
            await wire.step(continue_as_new(search_attributes=TAGGED))
        await wire.step(complete())

    working = asyncio.gather(*(churn(bench.sibling()) for _ in range(6)))
    while not working.done():
        assert not (await whole_rebuild(bench.operator, needs_rebuild=False)).found
        assert not await bench.warnings()
    await working

    last = await whole_rebuild(bench.operator, needs_rebuild=True)
    assert (last.runs_done, last.found) == (42, {})


async def test_a_survey_that_a_rebuild_overtakes_leaves_no_warning(memory_bench, monkeypatch):
    bench, database = memory_bench, memory_bench.node.database
    await bench.lose("summaries", await bench.begin(complete()))
    write = database.write

    async def rebuild_first(plan):
        if plan.gi_code is findings.revise.__code__:
            monkeypatch.setattr(database, "write", write)
            assert (await whole_rebuild(bench.operator, needs_rebuild=True)).rebuilt == 1
        return await write(plan)

    monkeypatch.setattr(database, "write", rebuild_first)
    await bench.node.survey.step_once()
    assert database.write == write
    assert await bench.rows("SELECT flaw FROM findings") == []
