"""What keeps a step cheap, counted rather than timed."""

import asyncio
import gc

import pytest

import perdure
from perdure.api.collector import YOUNG_OBJECTS
from perdure.engine import plans
from perdure.sdk.run import Run


@perdure.activity
async def add_one(number: int) -> int:
    return number + 1


@perdure.workflow
async def count_to(steps: int) -> int:
    number = 0
    for _ in range(steps):
        number = await add_one(number)
    return number


@perdure.workflow
async def wait_for_everything() -> None:
    perdure.on_query("ready", lambda: True)
    elsewhere = add_one.options(queue="unserved")
    await asyncio.gather(elsewhere(1), asyncio.sleep(3600), perdure.wait_for_signal("never"))


@pytest.fixture
def thresholds():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


def copies_in_memory(run):
    return sum(type(each) is Run and each.run_id == run.run_id for each in gc.get_objects(0))


async def test_a_step_takes_one_commit(local, monkeypatch):
    await local.work(count_to, add_one)
    await asyncio.gather(*(local.run(count_to, 3) for _ in range(20)))  # Pollers start on demand.
    writes, commit = [], plans.commit

    def counting(batch, *rest):
        writes.extend(sealed for sealed in batch if sealed.write)
        return commit(batch, *rest)

    monkeypatch.setattr(plans, "commit", counting)
    assert await asyncio.gather(*(local.run(count_to, 20) for _ in range(8))) == [20] * 8
    assert 8 * 20 < len(writes) <= 8 * 23


async def test_a_finished_run_is_freed_without_a_collection(local, thresholds):
    worker = await local.work(count_to, add_one)
    gc.set_threshold(0)
    run = await local.start(count_to, 2)
    assert await run.result() == 2
    await worker.stop()
    assert not copies_in_memory(run)


async def test_an_open_run_is_freed_without_a_collection_as_it_is_evicted(local, thresholds):
    worker = await local.work(wait_for_everything)
    gc.set_threshold(0)
    run = await local.start(wait_for_everything)
    assert await run.query("ready")
    assert copies_in_memory(run)
    await worker.stop()
    assert not copies_in_memory(run)


@pytest.mark.parametrize(("given", "kept"), [(2000, YOUNG_OBJECTS), (500, 500), (0, 0)])
async def test_a_worker_leaves_the_applications_own_threshold(local, thresholds, given, kept):
    gc.set_threshold(given)
    await local.work(add_one)
    assert gc.get_threshold()[0] == kept
