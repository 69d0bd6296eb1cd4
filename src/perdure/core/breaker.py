"""A circuit breaker, as a value that each outcome turns into the next.

It is closed while attempts go well. After `threshold` failures in a row it opens, and holds every
attempt back for `cooldown`. Then one attempt goes, as a probe. A success closes the breaker, and a
failure begins another cooldown. A refusal is no outcome: it is never counted, and never an answer.
"""

from msgspec.structs import replace

from perdure.api.vocabulary import BreakerState
from perdure.core.records import Value
from perdure.core.time import SECOND, Instant, Nanos

THRESHOLD = 5
COOLDOWN = 30 * SECOND


class Breaker(Value, frozen=True):
    threshold: int = THRESHOLD
    cooldown: Nanos = COOLDOWN

    failures: int = 0
    # Both are zero while it is closed. No attempt goes before `probe_at`.
    opened_at: Instant = 0
    probe_at: Instant = 0
    probing: bool = False

    def state(self, now: Instant) -> BreakerState:
        if not self.opened_at:
            return BreakerState.CLOSED
        return BreakerState.HALF_OPEN if self.probing or self.allows(now) else BreakerState.OPEN

    def allows(self, now: Instant) -> bool:
        return now >= self.probe_at

    def attempted(self, now: Instant, patience: Nanos = 0) -> Breaker:
        """An allowed attempt begins. If it is the probe, no other goes until it ends.

        A probe that tells nothing is given up after `patience`, or the cooldown if that is longer.
        """
        if not self.opened_at:
            return self
        return replace(self, probe_at=now + max(patience, self.cooldown), probing=True)

    def succeeded(self) -> Breaker:
        return Breaker(self.threshold, self.cooldown)

    def failed(self, now: Instant) -> Breaker:
        failures = self.failures + 1
        if failures < self.threshold or (self.opened_at and not self.probing):
            return replace(self, failures=failures)  # A straggler does not put the probe off.
        return Breaker(
            self.threshold, self.cooldown, failures, self.opened_at or now, now + self.cooldown
        )
