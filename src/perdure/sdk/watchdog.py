"""Interrupts workflow code that never yields, so that it cannot freeze the host application.

Workflow code runs on the event loop's own thread, because a hop to another would cost more than
the step itself. A second thread looks in a few times a second and, when it keeps finding the same
piece of work, raises `Stalled` inside it.
"""

import ctypes
import functools
import logging
import os
import sys
import threading
import time
import traceback
from collections.abc import Callable

from perdure.sdk.errors import NotDurable

log = logging.getLogger("perdure.worker")

# Counting looks, rather than reading a clock, forgives a process that was suspended.
LOOKS_PER_LIMIT = 8
QUARANTINE_S = 60.0


class Stalled(BaseException):
    """Raised inside workflow code that has held the thread for too long."""


class NeverYields(NotDurable):
    """What the worker reports of code that was interrupted."""


class Quarantine:
    """Runs that stalled. Each new try stops the host again, so only one a minute gets one."""

    def __init__(self) -> None:
        self._reports: dict[str, str] = {}
        self._next_try = 0.0

    def admit(self, run_id: str, error: NeverYields) -> None:
        self._reports[run_id] = str(error)
        self._next_try = time.monotonic() + QUARANTINE_S

    def check(self, run_id: str) -> None:
        if run_id in self._reports:
            if time.monotonic() < self._next_try:
                raise NotDurable(self._reports[run_id])
            del self._reports[run_id]


class Watchdog:
    """Watches the thread that calls `start`. With no limit, it watches nothing."""

    def __init__(self, limit_s: float | None) -> None:
        self.stalled = ""
        """Where the code was when its time ran out; empty while all is well."""
        self._limit_s = limit_s
        self._watched = 0
        self._calls = self._calls_seen = self._looks = 0
        self._inside = False
        self._lock = threading.Lock()
        self._patrol: Patrol | None = None

    def start(self) -> None:
        self._watched = threading.get_ident()
        if self._limit_s is not None:
            self._patrol = _patrol(self._limit_s, os.getpid())
            self._patrol.add(self)

    def stop(self) -> None:
        if self._patrol:
            self._patrol.discard(self)

    def watch[T](self, work: Callable[..., T], *args: object) -> T:
        self._calls += 1
        try:
            try:
                self._inside = True
                result = work(*args)
            finally:
                with self._lock:
                    self._inside = False
            if not self.stalled:
                return result
        except Stalled:
            pass
        except BaseException:
            self._stand_down()
            raise
        raise NeverYields(
            f"workflow code ran for {self._limit_s:g} s without awaiting a step: "
            f"move slow work to an activity. It was at:\n{self._stand_down()}"
        )

    def _stand_down(self) -> str:
        with self._lock:
            self._inside = False
            where, self.stalled = self.stalled, ""
        return where

    def look(self) -> None:
        with self._lock:
            is_stuck = self._inside and self._calls == self._calls_seen
            looks = self._looks = self._looks + 1 if is_stuck else 0
            self._calls_seen = self._calls
            if looks < LOOKS_PER_LIMIT:
                return
            if not self.stalled:
                frame = sys._current_frames()[self._watched]
                self.stalled = "".join(traceback.format_stack(frame, limit=5))
            ctypes.pythonapi.PyThreadState_SetAsyncExc(
                ctypes.c_ulong(self._watched), ctypes.py_object(Stalled)
            )
            where = self.stalled
        if looks == 2 * LOOKS_PER_LIMIT:
            log.error("workflow code is blocked and cannot be interrupted, at:\n%s", where)


class Patrol:
    """The thread that looks in on all the watchdogs of one limit, for as long as there are any.

    With a thread for each, a thousand workers would leave their event loop no turn at the GIL.
    """

    def __init__(self, limit_s: float) -> None:
        self._interval_s = limit_s / LOOKS_PER_LIMIT
        self._watchdogs: set[Watchdog] = set()
        self._lock = threading.Lock()
        self._over = threading.Event()

    def add(self, watchdog: Watchdog) -> None:
        with self._lock:
            if not self._watchdogs:
                self._over = threading.Event()
                threading.Thread(
                    target=self._go_round, args=(self._over,), name="perdure-watchdog", daemon=True
                ).start()
            self._watchdogs.add(watchdog)

    def discard(self, watchdog: Watchdog) -> None:
        with self._lock:
            self._watchdogs.discard(watchdog)
            if not self._watchdogs:
                self._over.set()

    def _go_round(self, over: threading.Event) -> None:
        while not over.wait(self._interval_s):
            with self._lock:
                watchdogs = list(self._watchdogs)
            for watchdog in watchdogs:
                watchdog.look()


@functools.cache
def _patrol(limit_s: float, pid: int) -> Patrol:
    """A forked process needs its own, as it inherits no threads."""
    return Patrol(limit_s)
