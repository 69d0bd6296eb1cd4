"""What a soak is asked to do, and all that it writes down. The verdict needs nothing else."""

import sys
from collections import Counter
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from datetime import UTC, datetime

from perdure.operator.reports.recovery import RecoveryEvidence

# The traffic repeats, so that like is compared with like. The first cycle fills the caches.
CYCLES = 5
# Where in a cycle each phase ends, and its traffic as a multiple of the usual.
PHASES = ((0.4, 1.0), (0.6, 2.5), (0.8, 0.25), (1.0, 1.0))

# Figures by name, and the second of the soak at which they were read, as "at_s".
Sample = dict[str, float]


@dataclass(frozen=True)
class Plan:
    seconds: float = 1800
    orders_per_s: float = 1.5
    # Zero keeps closed runs for ever.
    retention_s: float = 120
    timers_per_burst: int = 100
    # How long an order's activities work, and its timers wait.
    step_s: float = 0.5
    samples_per_cycle: int = 36

    @property
    def cycle_s(self) -> float:
        return self.seconds / CYCLES

    def rate_at(self, at_s: float) -> float:
        part = at_s / self.cycle_s % 1
        return self.orders_per_s * next(factor for end, factor in PHASES if part < end)


@dataclass
class Record:
    store: str
    plan: Plan
    # The topology, the revision and the like, in words.
    shape: dict[str, str] = field(default_factory=dict)
    began: datetime | None = None
    ended: datetime | None = None
    samples: list[Sample] = field(default_factory=list)
    # What was done, and how often.
    mix: dict[str, int] = field(default_factory=Counter)
    # Every measurement of each thing that is timed.
    timings_ms: dict[str, list[float]] = field(default_factory=dict)
    recovery: RecoveryEvidence | None = None
    # Wrong answers, refused calls, the checker's findings and errors in a log.
    faults: list[str] = field(default_factory=list)

    def time(self, name: str, seconds: float) -> None:
        self.timings_ms.setdefault(name, []).append(round(1000 * seconds, 2))

    def fault(self, what: str) -> None:
        """Said at once too, so that nobody waits half an hour to hear of it."""
        self.faults.append(what)
        print(f"{datetime.now(UTC):%T} {self.store}: {what}", file=sys.stderr, flush=True)

    @contextmanager
    def attempt(self, what: str) -> Iterator[None]:
        """An error is a fault, and the soak goes on."""
        try:
            yield
        except Exception as error:
            self.fault(f"{what} failed: {error!r}")

    def expect(self, what: str, found: object, wanted: object) -> None:
        if found != wanted:
            self.fault(f"{what}: {found!r}, and should be {wanted!r}")
