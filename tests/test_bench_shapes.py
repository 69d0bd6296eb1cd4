"""Every shape runs through both SDKs, and notices a wrong answer. Nothing here depends on speed."""

import re
from dataclasses import replace

import pytest

import perdure
from bench import systems
from bench.drivers import shapes, shapes_perdure
from bench.plan import Plan
from bench.suites import shapes as suite
from bench.workloads import WrongResult


@pytest.fixture
def target(request, tmp_path, sdk):
    if sdk == "embedded":
        return systems.Target(str(tmp_path / "bench.db"))
    return systems.Target(request.getfixturevalue("own_server").address)


@pytest.fixture(scope="module")
def own_server():
    with systems.perdure(systems.sqlite) as server:
        yield server


# `backlog` is last, as it leaves tasks behind on the server that they share.
@pytest.mark.parametrize("shape", sorted(shapes.SHAPES, key=lambda name: name == "backlog"))
@pytest.mark.parametrize("sdk", ["embedded", "perdure"])
async def test_a_shape_has_a_cost(monkeypatch, target, sdk, shape):
    monkeypatch.setattr(shapes, "PAYLOAD_RUNS", 2)
    costs = await shapes.measure(target, suite.SYSTEMS[sdk].driver, shape, 4)
    assert costs
    assert all(cost.units > 0 and cost.load_cpu_s > 0 for cost in costs.values())


@pytest.mark.parametrize("sdk", ["embedded"])
async def test_a_wrong_result_stops_a_shape(monkeypatch, target, sdk):
    @perdure.workflow(name="child")
    async def wrong_child(number: int) -> int:
        return number

    workflows = [w for w in shapes_perdure.WORKFLOWS if w.name != "child"]
    monkeypatch.setattr(shapes_perdure, "WORKFLOWS", [*workflows, wrong_child])
    with pytest.raises(WrongResult, match="the parent"):
        await shapes.measure(target, suite.SYSTEMS[sdk].driver, "children", 3)


def test_the_report_tells_a_quadratic_cost_from_a_linear_one(monkeypatch):
    def in_fresh_process(measure, target, driver, shape, size):
        used_s = size**2 if shape == "children" else size
        return {"a unit": shapes.Cost(size, wall_s=used_s, load_cpu_s=used_s)}

    monkeypatch.setattr(suite, "in_fresh_process", in_fresh_process)
    printed = suite.run(Plan(["embedded"], ["children", "signals"], 1, 1, 200, scale=0.1))
    assert re.search(r"^\| `children`.* \| 10.0x \| ≤ 1.3x \| \*\*no\*\* \|$", printed, re.M)
    assert re.search(r"^\| `signals`.* \| 1.00x \| ≤ 1.3x \| yes \|$", printed, re.M)


@pytest.mark.parametrize(("everything", "size", "ratio"), [(False, 20, 0.2), (True, 200, 2)])
def test_temporal_is_compared_at_a_size_that_both_have_run(monkeypatch, everything, size, ratio):
    def in_fresh_process(measure, target, driver, shape, size):
        return {"a unit": shapes.Cost(size, wall_s=size * (size if "perdure" in driver else 100))}

    monkeypatch.setattr(suite, "in_fresh_process", in_fresh_process)
    peer = replace(suite.SYSTEMS["temporal-memory"], start=systems.sqlite)
    monkeypatch.setitem(suite.SYSTEMS, "temporal-memory", peer)
    plan = Plan(["embedded", "temporal-memory"], ["children"], 1, 1, 200, 0.1, everything)
    assert f"wall at {size} | {ratio:.2f}x |" in suite.run(plan)
