"""How long tasks waited, in the buckets that the engine's and the worker's metrics share."""

from bisect import bisect_left
from collections import Counter
from functools import partial
from itertools import accumulate

from perdure.core.time import MILLISECOND, SECOND, Nanos

BOUNDS = [ms * MILLISECOND for ms in (1, 5, 25, 100, 500, 2500, 10_000, 60_000, 300_000)]
_NAMES = [*(str(bound / SECOND) for bound in BOUNDS), "+Inf"]


class Histogram:
    __slots__ = ("_counts", "total")

    def __init__(self) -> None:
        self._counts = [0] * len(_NAMES)
        self.total: Nanos = 0

    def observe(self, span: Nanos) -> None:
        self._counts[bisect_left(BOUNDS, span)] += 1
        self.total += span

    def observe_all(self, spans: list[Nanos]) -> None:
        for bucket, count in Counter(map(partial(bisect_left, BOUNDS), spans)).items():
            self._counts[bucket] += count
        self.total += sum(spans)

    def add(self, other: Histogram) -> None:
        self._counts = [a + b for a, b in zip(self._counts, other._counts, strict=True)]
        self.total += other.total

    def buckets(self) -> list[tuple[str, float]]:
        """Each bound in seconds, and how many spans were within it."""
        return list(zip(_NAMES, accumulate(self._counts), strict=True))
