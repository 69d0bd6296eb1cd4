"""The benchmark runs, counts fairly and notices wrong answers. Nothing here depends on speed."""

import re
import subprocess
import sys
from pathlib import Path

import pytest
from temporalio import activity

from bench import report, systems
from bench.drivers import temporal_sdk
from bench.load import Tally, Window, on_threads
from bench.workloads import WORKLOADS, WrongResult

BRIEFLY = Window(warm_up_s=0, duration_s=0.05)


def bench(arguments):
    command = [sys.executable, "-m", "bench", "--systems", "perdure", "--rounds", "1"]
    command += ["--duration", "0.05", *arguments.split()]
    done = subprocess.run(command, cwd=Path(__file__).parent.parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize(
    ("arguments", "figures"),
    [
        ("--suites server --workloads latency short", 2),
        ("--suites embedded --workloads short fan", 2),
        ("--suites calls --workloads signal query", 2),
    ],
)
def test_a_suite_prints_a_figure_for_each_workload(arguments, figures):
    assert re.search(rf"^\| Perdure, SQLite( \| [\d,.]+){{{figures}}} \|$", bench(arguments), re.M)


def test_the_scale_suite_compares_two_sizes():
    printed = bench("--suites scale --workloads stored --stored-runs 200")
    assert re.search(r"^\| memory of 200 sleeping runs, after a restart \| \S+ MB ", printed, re.M)
    assert re.search(r"^\| CPU of .* 200 / 20 stored runs .* \| [\d.]+x \| ≤ 1.3x ", printed, re.M)


def test_the_search_suite_compares_pages_with_a_describe():
    printed = bench("--suites search --stored-runs 200")
    assert re.search(r"^\| `Customer = 'acme'` .* \| [\d.]+x \| < 20x ", printed, re.M)


def test_the_watching_suite_compares_health_with_a_describe():
    printed = bench("--suites watching --stored-runs 200")
    assert re.search(
        r"^\| `/api/system/health` / a describe .* \| [\d,.]+x \| < 50x ", printed, re.M
    )
    assert re.search(r"^\| embedded throughput lost .* \| -?[\d,.]+% \| < 5% ", printed, re.M)


@pytest.mark.parametrize("workload", ["latency", "fan"])
async def test_a_wrong_result_stops_a_measurement(monkeypatch, workload):
    @activity.defn(name="add_one")
    async def add_two(number: int) -> int:
        return number + 2

    monkeypatch.setattr(temporal_sdk, "add_one", add_two)
    with systems.perdure(systems.sqlite) as target, pytest.raises(WrongResult, match=workload):
        await temporal_sdk.measure(target, WORKLOADS[workload], BRIEFLY)


def test_a_wrong_result_on_one_thread_stops_them_all():
    results = iter([1] * 20 + [2])

    def operation():
        WORKLOADS["short"].check(0, next(results, 1))

    with pytest.raises(WrongResult, match=r"short\(0\) returned 2, not 1"):
        on_threads(operation, 4, Window(warm_up_s=0, duration_s=3600))


@pytest.mark.parametrize("duration_s", [0.5, 2, 9, 11, 25])
@pytest.mark.parametrize("spread_s", [0, 3, 10])
def test_waves_longer_than_the_window_are_counted_at_their_true_rate(duration_s, spread_s):
    lanes, wave_s = 64, 10
    tally = Tally(Window(duration_s / 4, duration_s), lanes, now_s=0)
    for wave in range(1, 8):
        for lane in range(lanes):
            ended_s = wave * wave_s + spread_s * lane / lanes
            tally.record(ended_s - wave_s, ended_s)
    assert tally.sample.per_s == pytest.approx(lanes / wave_s)
    assert tally.sample.p50_ms == pytest.approx(wave_s * 1000)


def test_a_missed_target_is_marked_even_when_it_rounds_to_the_limit():
    assert report.verdict("short", 5.0, "≥", 5) == ["short", "5.00x", "≥ 5x", "yes"]
    assert report.verdict("short", 4.999, "≥", 5) == ["short", "5.00x", "≥ 5x", "**no**"]
