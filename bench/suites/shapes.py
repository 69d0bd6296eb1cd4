"""Awkward shapes of work, each at a size and at a tenth of it: does a unit's cost grow?"""

import statistics
from collections import defaultdict
from collections.abc import Callable, Iterator
from dataclasses import replace
from itertools import product

from bench import report, systems
from bench.contest import System
from bench.drivers import shapes
from bench.drivers.shapes import SHAPES, Cost
from bench.plan import Plan, progress
from bench.processes import in_fresh_process
from bench.suites import server

SYSTEMS = {
    "embedded": System("Perdure, embedded", systems.sqlite, "bench.drivers.shapes_perdure:connect"),
    **{
        name: replace(system, driver="bench.drivers.shapes_temporal:connect")
        for name, system in server.SYSTEMS.items()
    },
}
WORKLOADS = list(SHAPES)
EXTRAS = ["perdure-postgres", "temporal-file", "temporal-memory"]

MOST_GROWTH = 1.3

# By system and size, then by phase: a cost from each round.
Costs = dict[tuple[str, int], dict[str, list[Cost]]]
Figure = Callable[[Cost], float]


def run(plan: Plan) -> str:
    rows: list[report.Row] = []
    verdicts: list[report.Row] = []
    for shape in plan.workloads:
        full = max(10, round(SHAPES[shape].size * plan.scale))
        comparison = Comparison(shape, full // 10, full, plan)
        rows += comparison.rows()
        verdicts += comparison.verdicts()
    header = ["a unit of work", "system", "size", "wall, ms", "growth"]
    header += ["engine CPU, ms", "growth", "SDK CPU, ms"]
    return report.section("Shapes", report.table(header, rows), report.targets(verdicts))


class Comparison:
    """One shape, measured at both sizes on Perdure, and on Temporal at one unless asked."""

    def __init__(self, shape: str, small: int, full: int, plan: Plan) -> None:
        self._shape, self._small, self._full = shape, small, full
        self._ours = [name for name in plan.systems if not name.startswith("temporal")]
        self._peers = [name for name in plan.systems if name.startswith("temporal")]
        self._shared = full if plan.everything or SHAPES[shape].is_quick else small
        trials = [*product(self._ours, (small, full))]
        trials += product(self._peers, (small, full) if plan.everything else (self._shared,))
        self._costs: Costs = {trial: defaultdict(list) for trial in trials}
        for name, size in plan.turns(trials):
            progress(f"{shape}, {size:,} {SHAPES[shape].counted_in}, on {name}")
            with SYSTEMS[name].start() as target:
                costs = in_fresh_process(shapes.measure, target, SYSTEMS[name].driver, shape, size)
            for phase, cost in costs.items():
                self._costs[name, size][phase].append(cost)
                progress(f"    {phase}: {cost}")
        self._phases = list(costs)

    def rows(self) -> Iterator[report.Row]:
        largest = dict.fromkeys(self._ours, self._full) | dict.fromkeys(self._peers, self._shared)
        for phase, (name, size) in product(self._phases, largest.items()):
            row = [f"`{self._shape}`: {phase}", SYSTEMS[name].title, f"{size:,}"]
            for figure in (wall_s, _engine_cpu(name)):
                growth = self._growth(name, phase, figure)
                row.append(report.figure(self._ms(name, size, phase, figure)))
                row.append("" if growth is None else f"{report.figure(growth)}x")
            sdk_ms = self._ms(name, size, phase, load_cpu_s)
            yield [*row, "" if name == "embedded" else report.figure(sdk_ms)]

    def verdicts(self) -> Iterator[report.Row]:
        for phase, name in product(self._phases, self._ours):
            what = f"`{self._shape}`: {phase}, {SYSTEMS[name].title}"
            if (growth := self._growth(name, phase, _engine_cpu(name))) is not None:
                yield report.verdict(f"{what}: growth of CPU", growth, "≤", MOST_GROWTH)
            for peer in self._peers:
                ours, theirs = (self._ms(s, self._shared, phase, wall_s) for s in (name, peer))
                against = f"{what} / {SYSTEMS[peer].title}: wall at {self._shared:,}"
                yield report.verdict(against, ours / theirs, "<", 1)

    def _ms(self, name: str, size: int, phase: str, figure: Figure) -> float:
        costs = self._costs[name, size][phase]
        return statistics.median(figure(cost) / cost.units for cost in costs) * 1000

    def _growth(self, name: str, phase: str, figure: Figure) -> float | None:
        """None with one size only, or if the small one took no time that could be measured."""
        if not {(name, self._small), (name, self._full)} <= self._costs.keys():
            return None
        base = self._ms(name, self._small, phase, figure)
        return self._ms(name, self._full, phase, figure) / base if base else None


def wall_s(cost: Cost) -> float:
    return cost.wall_s


def load_cpu_s(cost: Cost) -> float:
    return cost.load_cpu_s


def _engine_cpu(name: str) -> Figure:
    """An embedded engine's time cannot be told from its SDK's."""
    return load_cpu_s if name == "embedded" else lambda cost: cost.server_cpu_s
