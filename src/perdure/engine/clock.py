"""The engine's time: the database's clock, carried forward by a monotonic one."""

import time
from collections.abc import Callable

from perdure.core.time import MILLISECOND, Instant, Nanos

# Smaller differences are the delay of asking, not drift.
TOLERANCE = 50 * MILLISECOND


class Clock:
    def __init__(self) -> None:
        self._offset = time.time_ns() - time.monotonic_ns()
        self._skipped = 0
        self.on_jump: list[Callable[[], None]] = []

    def now(self) -> Instant:
        return time.monotonic_ns() + self._offset + self._skipped

    def advance(self, span: Nanos) -> None:
        """Jump ahead of real time, so that a test need not wait for its timers."""
        self._skipped += span
        self._jumped()

    def correct(self, database_time: Instant, asked_at_monotonic: int) -> None:
        """Follow the database, so that processes with different clocks agree on deadlines."""
        earliest, latest = asked_at_monotonic + self._offset, time.monotonic_ns() + self._offset
        if not earliest - TOLERANCE <= database_time <= latest + TOLERANCE:
            self._offset += database_time - (earliest + latest) // 2
            self._jumped()

    def _jumped(self) -> None:
        for callback in self.on_jump:
            callback()
