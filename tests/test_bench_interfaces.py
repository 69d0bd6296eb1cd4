"""The benchmark of the HTTP routes runs, and notices wrong answers. Nothing depends on speed."""

from contextlib import asynccontextmanager

import pytest

from bench.drivers import fronts, interfaces, upkeep
from bench.systems import Target
from bench.workloads import WrongResult
from perdure.engine import Engine
from perdure.server import listen


@pytest.fixture
def file(tmp_path, monkeypatch):
    monkeypatch.setattr(interfaces, "SIZES", {"tiny": interfaces.Size(10, 2, 2)})
    monkeypatch.setitem(interfaces.TURNS, "HTTP", 1)
    return Target(str(tmp_path / "bench.db"))


@asynccontextmanager
async def served(file):
    engine = await Engine.open(file.address)
    try:
        async with listen(engine, port=0) as address:
            yield Target(address)
    finally:
        await engine.close()


async def test_each_feature_is_timed_and_checked(file):
    async with served(file) as target:
        servers = {"perdure": interfaces.Server(target, file)}
        times = await interfaces.measure(servers, ["http"], 1)
    features = "start signal query update terminate describe list history export"
    assert [feature for _, feature, _ in times["perdure"]] == features.split()


async def test_a_signal_that_is_lost_stops_the_measurement(file, monkeypatch):
    async def lose(self, id, text):
        pass

    monkeypatch.setattr(fronts.PerdureHttp, "signal", lose)
    async with served(file) as target:
        with pytest.raises(WrongResult, match="a query after a signal"):
            await interfaces.measure({"perdure": interfaces.Server(target, file)}, ["http"], 1)


async def test_upkeep_mends_what_was_damaged(file):
    await upkeep.fill_and_damage(file, 20)
    async with served(file) as target:
        assert list(await upkeep.mend(target, 20)) == ["a rebuild", "a repair pass"]
