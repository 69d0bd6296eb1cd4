"""What happens once in a cycle: a burst of timers, damage and its mending, a backup."""

import asyncio
import time
from collections.abc import Iterator
from contextlib import contextmanager

from drills.soak.record import CYCLES, Record
from drills.soak.site import QUEUE, Site
from perdure.operator.routes import rebuild_projections, repair_pass
from perdure.store.database import change
from tests.harness.process import run_perdure

# Where in each cycle the burst begins, and how long its runs get to set their timers.
BURST_AT = 0.1
LEAD_S_PER_TIMER = 0.15


async def keep_up(site: Site, record: Record, began_s: float) -> None:
    for cycle in range(CYCLES):
        await asyncio.sleep(began_s + (cycle + BURST_AT) * record.plan.cycle_s - time.monotonic())
        with record.attempt(f"the upkeep of cycle {cycle + 1}"):
            run_ids = await _burst(site, record, cycle)
            await _damage_and_rebuild(site, record, run_ids)
            with _timed(record, "a repair pass"):
                repaired = await site.operator(repair_pass)
            record.expect("runs that a repair pass had to mend", repaired.repairs, [])
            record.mix["open runs examined by repair passes"] += repaired.examined_runs


async def back_up_and_rehearse(site: Site, record: Record, began_s: float) -> None:
    """Half way through, which is at the height of the traffic."""
    await asyncio.sleep(began_s + record.plan.seconds / 2 - time.monotonic())
    into = []
    if site.postgres:
        into = ["--into", await asyncio.to_thread(site.postgres.create_database)]
    for verb, *options in (["backup"], ["rehearse-restore", *into]):
        with record.attempt(f"perdure {verb}"):
            where = site.scratch / "backup", "--db", site.server.database
            await asyncio.to_thread(run_perdure, verb, *where, *options)


async def _burst(site: Site, record: Record, cycle: int) -> list[str]:
    count = record.plan.timers_per_burst
    due_at = time.time() + count * LEAD_S_PER_TIMER
    ids = [f"alarm-{cycle}-{number}" for number in range(count)]
    runs = await asyncio.gather(
        *(site.client.start("alarm", due_at, id=i, queue=QUEUE) for i in ids)
    )
    for late_s in await asyncio.gather(*(run.result() for run in runs)):
        record.time("from a burst's timer to its task", late_s)
        if late_s < 0:
            record.fault(f"a timer fired {-late_s:.3f} s early")
    record.mix["timers in bursts"] += count
    return [run.run_id for run in runs]


async def _damage_and_rebuild(site: Site, record: Record, closed_run_ids: list[str]) -> None:
    """Half of the runs lose their summary. Then the others lose their own row."""
    for name, table, run_ids in (
        ("a rebuild of lost summaries", "summaries", closed_run_ids[::2]),
        ("a clean-up of orphaned rows", "runs", closed_run_ids[1::2]),
    ):
        listed = ", ".join(f"'{run_id}'" for run_id in run_ids)
        await site.database.write(change(f"DELETE FROM {table} WHERE run_id IN ({listed})"))
        mended, cursor = 0, ""
        with _timed(record, name):
            while cursor is not None:
                done = await site.operator(
                    rebuild_projections, needs_rebuild=True, prune_stale=True, cursor=cursor
                )
                mended, cursor = mended + done.rebuilt + done.pruned, done.cursor
        record.expect(f"runs mended by {name}", mended, len(run_ids))
        record.mix["runs damaged on purpose"] += len(run_ids)


@contextmanager
def _timed(record: Record, name: str) -> Iterator[None]:
    began_s = time.perf_counter()
    yield
    record.time(name, time.perf_counter() - began_s)
