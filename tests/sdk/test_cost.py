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


@pytest.fixture
def thresholds():
    before = gc.get_threshold()
    yield
    gc.set_threshold(*before)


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
    assert not [
        each for each in gc.get_objects(0) if type(each) is Run and each.run_id == run.run_id
    ]


@pytest.mark.parametrize(("given", "kept"), [(700, YOUNG_OBJECTS), (500, 500), (0, 0)])
async def test_a_worker_leaves_the_applications_own_threshold(local, thresholds, given, kept):
    gc.set_threshold(given)
    await local.work(add_one)
    assert gc.get_threshold()[0] == kept
