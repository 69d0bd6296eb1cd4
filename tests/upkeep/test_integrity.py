"""Each figure of the survey moves when its condition is made."""

import asyncio

from perdure.core.time import SECOND
from perdure.engine import survey
from tests.harness import eventually
from tests.upkeep.conftest import TAGGED
from tests.workflows.commands import activity, complete, timer


async def test_history_figures_follow_the_runs(bench):
    empty = (await bench.integrity()).history
    assert (empty.events, empty.size_bytes, empty.coverage.complete) == (0, 0, True)
    await bench.begin(complete())
    long = await bench.begin(timer(), activity(bench))

    found = await bench.integrity()

    history, size = found.history, (await long.info()).history_size_bytes
    assert (history.events, history.max_event_count, history.event_threshold) == (11, 6, 6)
    assert history.size_bytes > history.max_size_bytes == size
    assert history.continue_as_new_recommended_runs == 1
    assert found.projections.run_summaries.runs == history.coverage.runs_examined == 2
    assert [check.status for check in found.checks] == ["ok"] * 4
    assert await bench.rows("SELECT * FROM notes") == []  # Looking wrote nothing.


async def test_missing_stale_and_orphaned_projections_show_at_once(bench):
    missing, stale, gone, _ = [await bench.start(search_attributes=TAGGED) for _ in range(4)]
    assert not await bench.warnings()
    await bench.lose("summaries", missing)
    await bench.execute("UPDATE summaries SET type = 'x' WHERE run_id = $1", stale.run_id)
    assert await bench.warnings() == {"run_summary_projection"}
    await bench.lose("terms", missing)
    await bench.execute("UPDATE terms SET term = $1 WHERE run_id = $2", b"x", stale.run_id)
    await bench.lose("runs", gone)
    bench.node.clock.advance(SECOND)

    found = await bench.integrity()

    for drift in (found.projections.run_summaries, found.projections.search_terms):
        assert (drift.missing, drift.stale, drift.orphaned, drift.needs_rebuild) == (1, 1, 1, 3)
        assert drift.oldest_missing_run_started_at and drift.max_missing_run_age_ms >= 1000
    assert (found.projections.needs_rebuild, found.history.orphaned_runs) == (6, 1)
    summaries, terms, histories, paths = found.checks
    assert [each.status for each in (terms, histories, paths)] == ["warning", "warning", "ok"]
    assert {each["run_id"] for each in summaries.data["examples"]} == {
        run.run_id for run in (missing, stale, gone)
    }
    assert "--prune-stale" in summaries.next_step


async def test_cut_or_unreadable_runs_are_reported_beside_the_others(bench):
    cut, garbled, garbled_item, stuck = [await bench.begin(timer()) for _ in range(4)]
    await bench.lose("events", cut, "last_id < 4")
    await bench.execute("UPDATE runs SET data = $1 WHERE run_id = $2", b"\xc1", garbled.run_id)
    await bench.execute(
        "UPDATE pending SET data = $1 WHERE workflow_id = $2", b"\xc1", garbled_item.id
    )
    await bench.lose("pending", stuck)

    found = await bench.integrity()

    assert (found.history.broken_runs, found.repair_needed_runs) == (3, 1)
    assert await bench.warnings() == {"history_retention_invariant", "durable_resume_paths"}


async def test_another_namespace_sees_none_of_the_damage(bench):
    await bench.lose("pending", await bench.start())
    assert (await bench.integrity()).repair_needed_runs == 1
    bench.namespace = "other"
    await bench.call("RegisterNamespace")

    assert not await bench.warnings()
    assert (await bench.integrity()).history.events == 0


async def test_large_database_is_walked_in_the_background(bench, monkeypatch):
    monkeypatch.setattr(survey, "RUNS", 4)
    monkeypatch.setattr(survey, "OPEN_RUNS", 2)
    monkeypatch.setattr(survey, "REST_RATIO", 0)
    runs = sorted(await asyncio.gather(*(bench.start() for _ in range(14))), key=lambda r: r.run_id)
    await bench.lose("summaries", runs[-1])

    first = await bench.integrity()
    assert (first.history.coverage.complete, first.history.coverage.runs_examined) == (False, 4)
    assert "of the 4 examined so far" in first.checks[0].message

    async def whole_lap():
        found = await bench.integrity()
        return found.history.coverage.complete and found

    found = await eventually(whole_lap)
    assert (found.projections.run_summaries.runs, found.projections.needs_rebuild) == (14, 1)
    assert found.history.coverage.examined_since < found.history.coverage.last_step_at
