"""What stands between a ready task and a worker: caps, a pause, drained builds and breakers.

Operators set a `Gate` on one kind of a queue's tasks, or on that kind in a whole namespace. A lease
under a cap or a breaker needs a `Permit`, which a process gives on what it last saw. That is only a
guess. The lease leaves a `Claim`, and its commit locks the gates' rows, reads their `Meter`s and
checks the claim again. If that fails, nothing is written and the step is decided anew.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import NamedTuple

from msgspec.structs import replace

from perdure.core.breaker import Breaker
from perdure.core.records import Queue, Value
from perdure.core.time import SECOND, Instant, Nanos

# The name under which a namespace has its gates. No queue has it.
WHOLE_NAMESPACE = ""
UNLIMITED = 1 << 62
MOST_BREAKERS = MOST_DRAINS = 1000


class Gate(Value, frozen=True):
    max_leases: int | None = None
    max_per_minute: int | None = None
    paused_at: Instant = 0
    pause_reason: str = ""
    # When each build was drained. The empty ID stands for workers that have none.
    drained: dict[str, Instant] = {}  # noqa: RUF012
    # By activity type, each as it is before any failure.
    breakers: dict[str, Breaker] = {}  # noqa: RUF012

    @property
    def is_capped(self) -> bool:
        return self.max_leases is not None or self.max_per_minute is not None

    @property
    def is_metered(self) -> bool:
        return self.is_capped or bool(self.breakers)


OPEN = Gate()


class Passage(NamedTuple):
    """The two gates that a queue's tasks go through."""

    queue: Queue
    own: Gate
    shared: Gate

    @property
    def metered(self) -> dict[Queue, Gate]:
        gates = {self.queue._replace(name=WHOLE_NAMESPACE): self.shared, self.queue: self.own}
        return {scope: gate for scope, gate in gates.items() if gate.is_metered}

    def is_free(self, build_id: str, activity_type: str = "") -> bool:
        """Whether a worker of this build may take such a task without a permit."""
        own = self.own
        return not (
            own.is_capped
            or self.shared.is_capped
            or own.paused_at
            or build_id in own.drained
            or activity_type in own.breakers
        )


class Meter(Value, frozen=True):
    """What has gone through a gate."""

    # By second, while the gate limits their rate.
    dispatches: dict[int, int] = {}  # noqa: RUF012
    breakers: dict[str, Breaker] = {}  # noqa: RUF012
    # Never stored but counted from the tasks' own rows, so that no fault can leave it wrong.
    leased: int = 0

    def dispatched(self, now: Instant) -> int:
        """In the last minute, rounded up, so that no 60 seconds hold more than the limit."""
        return sum(n for second, n in self.dispatches.items() if second >= now // SECOND - 60)

    def room(self, gate: Gate, now: Instant) -> int:
        room = UNLIMITED if gate.max_leases is None else gate.max_leases - self.leased
        if gate.max_per_minute is not None:
            room = min(room, gate.max_per_minute - self.dispatched(now))
        return max(0, room)

    def breaker(self, gate: Gate, activity_type: str) -> Breaker:
        fresh, found = gate.breakers[activity_type], self.breakers.get(activity_type)
        return found if found and found.succeeded() == fresh else fresh

    def with_breaker(self, activity_type: str, breaker: Breaker) -> Meter:
        breakers = {**self.breakers, activity_type: breaker}
        return replace(self, breakers={name: b for name, b in breakers.items() if b.failures})

    def with_lease(self, gate: Gate, now: Instant) -> Meter:
        dispatches, second = {}, now // SECOND
        if gate.max_per_minute is not None:  # Another process's claim may be a little older.
            dispatches = {at: n for at, n in self.dispatches.items() if at > second - 120}
            dispatches[second] = dispatches.get(second, 0) + 1
        return replace(self, dispatches=dispatches, leased=self.leased + 1)


type Meters = dict[Queue, Meter]


@dataclass(slots=True, eq=False)
class Permit:
    """Leave to try one lease. Its commit writes back here what it has found."""

    passage: Passage
    # The queue's own, for its breakers.
    meter: Meter
    is_refused: bool = False


@dataclass(slots=True)
class Claim:
    """A task was leased, or else a breaker was found open and the task was held back."""

    permit: Permit
    at: Instant
    activity_type: str = ""
    # How long it may run, should it be a probe.
    patience: Nanos = 0
    is_held: bool = False

    @property
    def gates(self) -> Mapping[Queue, Gate]:
        return self.permit.passage.metered

    def check(self, meters: Meters) -> bool:
        permit = self.permit
        queue, own, _ = permit.passage
        if self.activity_type in own.breakers:
            permit.meter = meters[queue]
            if permit.meter.breaker(own, self.activity_type).allows(self.at) == self.is_held:
                return False
        if not self.is_held:
            permit.is_refused = not all(meters[s].room(g, self.at) for s, g in self.gates.items())
        return not permit.is_refused

    def enter(self, meters: Meters) -> None:
        if self.is_held:
            return
        for scope, gate in self.gates.items():
            meter = meters[scope].with_lease(gate, self.at)
            if self.activity_type in gate.breakers:
                breaker = meter.breaker(gate, self.activity_type).attempted(self.at, self.patience)
                meter = meter.with_breaker(self.activity_type, breaker)
            meters[scope] = meter


@dataclass(slots=True)
class Outcome:
    """How an attempt ended, of an activity type that has a breaker."""

    queue: Queue
    gate: Gate
    at: Instant
    activity_type: str
    has_failed: bool
    # Set by its commit.
    closed_breaker: bool = False

    @property
    def gates(self) -> Mapping[Queue, Gate]:
        return {self.queue: self.gate}

    def check(self, meters: Meters) -> bool:
        return True

    def enter(self, meters: Meters) -> None:
        before = meters[self.queue].breaker(self.gate, self.activity_type)
        after = before.failed(self.at) if self.has_failed else before.succeeded()
        self.closed_breaker = before.opened_at > after.opened_at
        meters[self.queue] = meters[self.queue].with_breaker(self.activity_type, after)


type Entry = Claim | Outcome


def admit(entries: list[Entry], meters: Meters) -> bool:
    """Enter all that one workflow's write holds, or none of it."""
    trial, fits = dict(meters), True
    for entry in entries:  # Each is checked, so that deciding once more is enough.
        if entry.check(trial):
            entry.enter(trial)
        else:
            fits = False
    if fits:
        meters.update(trial)
    return fits
