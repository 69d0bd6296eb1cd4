"""Figures over time, read from the samples or worked out from neighbouring ones."""

import statistics
from collections.abc import Callable
from itertools import pairwise

from drills.soak.record import CYCLES, Record, Sample

# A second of the soak, and a value.
Series = list[tuple[float, float]]

# Each is one running total's increase over another's, times a factor.
RATES = {
    "runs started a second": ("runs started so far", "at_s", 1),
    **{
        f"{whose}'s CPU, % of a core": (f"{whose}'s CPU so far, s", "at_s", 100)
        for whose in ("node", "worker", "PostgreSQL")
    },
    **{
        f"{kind} schedule-to-start, ms": (
            f"{kind} tasks' wait so far, s",
            f"{kind} tasks so far",
            1000,
        )
        for kind in ("workflow", "activity")
    },
}
SHORTFALL = "tasks added and not dispatched, %"


def series(samples: list[Sample], name: str) -> Series:
    """Empty if the samples lack it, as SQLite's lack PostgreSQL's."""
    if name in RATES:
        top, bottom, factor = RATES[name]
        return [
            (new["at_s"], factor * (new[top] - old[top]) / (new[bottom] - old[bottom]))
            for old, new in pairwise(samples)
            if top in new and new[bottom] > old[bottom]
        ]
    if name == SHORTFALL:
        return [
            (each["at_s"], 100 - 100 * each["tasks dispatched in a minute"] / added)
            for each in samples
            if (added := each["tasks added in a minute"])
        ]
    return [(each["at_s"], each[name]) for each in samples if name in each]


def by_cycle(
    record: Record, name: str, summary: Callable[[list[float]], float] = statistics.median
) -> dict[int, float]:
    """For each cycle that has a value, counting from 1."""
    cycles: dict[int, list[float]] = {}
    for at_s, value in series(record.samples, name):
        cycles.setdefault(min(CYCLES, 1 + int(at_s / record.plan.cycle_s)), []).append(value)
    return {cycle: summary(values) for cycle, values in cycles.items()}
