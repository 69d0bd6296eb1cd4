"""Fresh processes to measure in, and what a process has used."""

import multiprocessing
import os
import signal
import sys
import time
from collections.abc import Awaitable, Callable, Iterable
from concurrent.futures import ProcessPoolExecutor
from contextlib import suppress

import psutil
import uvloop

# Importing an SDK takes as long as a measurement, so each process is forked from one that has
# imported them and done nothing else.
_FORK_SERVER = multiprocessing.get_context("forkserver")


def preload(modules: Iterable[str]) -> None:
    _FORK_SERVER.set_forkserver_preload(list(modules))


def in_fresh_process[Result](
    function: Callable[..., Awaitable[Result]], *arguments: object
) -> Result:
    with ProcessPoolExecutor(1, _FORK_SERVER) as process:
        pid = process.submit(os.getpid).result()
        announce("load", pid)
        try:
            return process.submit(_run, function, *arguments).result()
        finally:
            # Leaving the pool would wait for an interrupted measurement, and for an SDK's threads.
            with suppress(ProcessLookupError):
                os.kill(pid, signal.SIGKILL)


def _run[Result](function: Callable[..., Awaitable[Result]], *arguments: object) -> Result:
    os.dup2(2, 1)  # Temporal's SDK logs to standard output, which is for the figures.
    return uvloop.run(function(*arguments))


def announce(role: str, pid: int) -> None:
    """Name a process before it is loaded, so that a profiler can attach to it."""
    print(f"    {role} pid {pid}", file=sys.stderr, flush=True)


def cpu_s(pids: Iterable[int]) -> float:
    """The CPU time so far of these processes and all their descendants, alive or ended."""
    total = 0.0
    for root in map(psutil.Process, pids):
        for process in [root, *root.children(recursive=True)]:
            with suppress(psutil.NoSuchProcess, OSError):
                used = process.cpu_times()
                own_s = _cpu_clock_s(process.pid) if psutil.LINUX else used.user + used.system
                total += own_s + used.children_user + used.children_system
    return total


def _cpu_clock_s(pid: int) -> float:
    """psutil counts in ticks of 10 ms. This is the clock that `clock_getcpuclockid` names."""
    return time.clock_gettime(~pid << 3 | 2)


def memory_mb(pid: int) -> float:
    return psutil.Process(pid).memory_info().rss / 1e6
