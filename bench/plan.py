"""What one run of the benchmark measures, and in which order."""

import sys
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

from bench.load import Window
from bench.systems import Target


@dataclass(frozen=True)
class Plan:
    """One suite's share of the command line."""

    systems: list[str]
    workloads: list[str]
    rounds: int
    duration_s: float
    stored_runs: int
    scale: float = 1
    everything: bool = False

    def window(self, target: Target, share: float = 1) -> Window:
        duration_s = self.duration_s * share
        return Window(duration_s / 4, duration_s, target.pids)

    def turns[Name](self, names: Iterable[Name]) -> Iterator[Name]:
        """Each name once a round, backwards every other round, so that drift favours none."""
        order = list(names)
        for _ in range(self.rounds):
            yield from order
            order.reverse()


def progress(line: str) -> None:
    print(line, file=sys.stderr, flush=True)
