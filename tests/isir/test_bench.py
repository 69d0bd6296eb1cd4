import pytest

from bench.drivers import isir
from bench.drivers.isir_events import Case
from bench.systems import Target
from bench.workloads import WrongResult


async def test_the_benchmark_runs_and_notices_a_missing_case(tmp_path):
    with isir.Spool(tmp_path, 1100) as register:
        given = Target(":memory:"), register.url, tmp_path, 1100
        timings = await isir.measure(*given, register.open_cases)
        assert register.open_cases and list(timings.phases) == ["ingest", "project", "replay"]
        with pytest.raises(WrongResult, match="IČO"):
            await isir.measure(*given, [Case(99_999)])
