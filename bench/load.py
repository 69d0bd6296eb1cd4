"""A closed loop, and the window in which it is measured.

Each lane starts its next operation when its last one ends. Lanes that start together finish in
waves, and on a slow system a wave takes longer than the time asked for: edges fixed by the clock
would count a whole wave or none. So the window opens and closes only when the completions are a
multiple of the lanes, which puts both edges at the same point of a wave.
"""

import asyncio
import statistics
import threading
import time
from collections.abc import Awaitable, Callable
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from bench.processes import cpu_s

# How long past its duration a loop may take before the system counts as stuck.
PATIENCE_S = 120


@dataclass(frozen=True)
class Window:
    """The least time to warm up and to measure, and whose CPU time is the server's."""

    warm_up_s: float
    duration_s: float
    server_pids: tuple[int, ...] = ()


@dataclass(frozen=True)
class Sample:
    """One measurement. CPU times are per operation."""

    per_s: float
    p50_ms: float
    server_cpu_ms: float
    load_cpu_ms: float


class _Edge(NamedTuple):
    at_s: float
    load_cpu_s: float
    server_cpu_s: float


class Tally:
    """Takes each completion, in order, until it has a `sample`."""

    def __init__(self, window: Window, lanes: int, now_s: float) -> None:
        self.sample: Sample | None = None
        self._window = window
        self._lanes = lanes
        self._completions = 0
        self._next_edge_s = now_s + window.warm_up_s
        self._opened: _Edge | None = None
        self._latencies_s: list[float] = []

    def record(self, started_s: float, now_s: float) -> None:
        if self.sample:
            return
        self._completions += 1
        if self._opened:
            self._latencies_s.append(now_s - started_s)
        if now_s < self._next_edge_s or self._completions % self._lanes:
            return
        edge = _Edge(now_s, time.process_time(), cpu_s(self._window.server_pids))
        if self._opened:
            self.sample = self._between(self._opened, edge)
        else:
            self._opened = edge
            self._next_edge_s = now_s + self._window.duration_s

    def _between(self, opened: _Edge, closed: _Edge) -> Sample:
        count = len(self._latencies_s)
        return Sample(
            per_s=count / (closed.at_s - opened.at_s),
            p50_ms=statistics.median(self._latencies_s) * 1000,
            server_cpu_ms=(closed.server_cpu_s - opened.server_cpu_s) / count * 1000,
            load_cpu_ms=(closed.load_cpu_s - opened.load_cpu_s) / count * 1000,
        )


async def on_tasks(
    operation: Callable[[], Awaitable[None]], lanes: int, window: Window, *, drain: bool = False
) -> Sample:
    """Measure `operation`. Those still under way at the end are abandoned, unless `drain`."""
    tally = Tally(window, lanes, time.perf_counter())

    async def lane() -> None:
        while not tally.sample:
            started_s = time.perf_counter()
            await operation()
            tally.record(started_s, time.perf_counter())

    tasks = [asyncio.create_task(lane()) for _ in range(lanes)]
    try:
        async with asyncio.timeout(window.duration_s + PATIENCE_S):
            for finished in asyncio.as_completed(tasks):
                await finished
                if not drain:
                    break
    finally:
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)
    assert tally.sample
    return tally.sample


def on_threads(operation: Callable[[], None], lanes: int, window: Window) -> Sample:
    """Measure a blocking `operation`."""
    tally = Tally(window, lanes, time.perf_counter())
    in_order = threading.Lock()
    over = threading.Event()

    def lane() -> None:
        try:
            while not (tally.sample or over.is_set()):
                started_s = time.perf_counter()
                operation()
                with in_order:
                    tally.record(started_s, time.perf_counter())
        finally:
            over.set()

    with ThreadPoolExecutor(lanes) as threads:
        for finished in [threads.submit(lane) for _ in range(lanes)]:
            finished.result()
    assert tally.sample
    return tally.sample
