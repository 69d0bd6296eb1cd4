"""The four workloads on several systems in turn: what `server` and `embedded` share."""

import pkgutil
import statistics
from collections import defaultdict
from collections.abc import Callable, Mapping
from dataclasses import asdict, dataclass

from bench import report
from bench.load import Sample
from bench.plan import Plan, progress
from bench.processes import in_fresh_process, memory_mb
from bench.systems import Start
from bench.workloads import WORKLOADS, Workload


@dataclass(frozen=True)
class System:
    """`driver` is a name, so that a peer need be installed only when it is measured."""

    title: str
    start: Start
    driver: str


@dataclass(frozen=True)
class Result(Sample):
    """A sample, and the server's resident memory after it and time to ready before it."""

    memory_mb: float
    ready_s: float


Figure = Callable[[Result], float]


class Contest:
    """Measures each workload on each system of a plan, and renders the medians."""

    def __init__(self, systems: Mapping[str, System], plan: Plan) -> None:
        self._systems = systems
        self._plan = plan
        self._results: dict[tuple[str, str], list[Result]] = defaultdict(list)

    def run(self) -> None:
        for workload in self._plan.workloads:
            for name in self._plan.turns(self._plan.systems):
                progress(f"{workload} on {name}")
                result = measure(self._systems[name], WORKLOADS[workload], self._plan)
                self._results[name, workload].append(result)
                progress(f"    {result.per_s:.1f}/s, p50 {result.p50_ms:.1f} ms")

    def values(self, name: str, workload: str, figure: Figure) -> list[float]:
        return [figure(result) for result in self._results[name, workload]]

    def median(self, name: str, workload: str, figure: Figure) -> float:
        return statistics.median(self.values(name, workload, figure))

    def measured(self, workload: str, *names: str) -> bool:
        return all(self._results[name, workload] for name in names)

    def speed_table(self) -> str:
        def cell(name: str, workload: str) -> str:
            figure = p50_ms if workload == "latency" else per_s
            return report.median_and_range(self.values(name, workload, figure))

        workloads = self._plan.workloads
        titles = [f"{w}, p50 ms" if w == "latency" else f"{w}, per s" for w in workloads]
        return self._table("speed", titles, cell)

    def table(self, title: str, figure: Figure) -> str:
        return self._table(
            title,
            self._plan.workloads,
            lambda name, workload: report.median(self.values(name, workload, figure)),
        )

    def _table(self, title: str, columns: list[str], cell: Callable[[str, str], str]) -> str:
        rows = [
            [self._systems[name].title, *(cell(name, w) for w in self._plan.workloads)]
            for name in self._plan.systems
        ]
        return report.table([title, *columns], rows)


def measure(system: System, workload: Workload, plan: Plan) -> Result:
    with system.start() as target:
        driver = pkgutil.resolve_name(system.driver)
        # One lane has no waves to even out.
        window = plan.window(target, 1 / 2 if workload.in_flight == 1 else 1)
        sample = in_fresh_process(driver, target, workload, window)
        return Result(
            **asdict(sample),
            memory_mb=memory_mb(target.server_pid) if target.server_pid else 0,
            ready_s=target.ready_s or 0,
        )


def per_s(result: Sample) -> float:
    return result.per_s


def p50_ms(result: Sample) -> float:
    return result.p50_ms
