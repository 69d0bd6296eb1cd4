"""The work that every system is given, and the answer that it must return."""

import itertools
from dataclasses import dataclass
from typing import Literal

# Every workflow gets a new argument, so that one run's result cannot pass for another's.
numbers = itertools.count()


class WrongResult(Exception):
    """A system answered wrongly, so its speed means nothing."""


def expect(found: object, expected: object, what: str) -> None:
    if found != expected:
        raise WrongResult(f"{what} returned {found!r}, not {expected!r}")


@dataclass(frozen=True)
class Workload:
    """Workflows of `(number, steps)`, whose activity returns its argument plus one.

    A chain passes each result to the next step. A fan passes `number + i` to step i, all at
    once, and returns the sum.
    """

    name: str
    shape: Literal["chain", "fan"]
    steps: int
    in_flight: int

    def check(self, number: int, result: object) -> None:
        if self.shape == "chain":
            expected = number + self.steps
        else:
            expected = sum(range(number + 1, number + 1 + self.steps))
        expect(result, expected, f"{self.name}({number})")


WORKLOADS = {
    workload.name: workload
    for workload in [
        Workload("latency", "chain", steps=1, in_flight=1),
        Workload("short", "chain", steps=1, in_flight=64),
        Workload("chain", "chain", steps=10, in_flight=64),
        Workload("fan", "fan", steps=50, in_flight=8),
    ]
}
