"""A thread that runs calls for an event loop, one at a time.

A `ThreadPoolExecutor` would refuse work once the main thread has ended, while the application's
other threads may still be using the engine.
"""

import asyncio
import threading
import weakref
from collections.abc import Callable
from contextlib import suppress
from queue import SimpleQueue
from typing import Any

type Job = tuple[asyncio.Future[Any], Callable[..., Any], tuple[object, ...]]


class Thread:
    """It ends when this object is dropped, so a closed connection still answers, with an error."""

    def __init__(self, name: str) -> None:
        self._jobs: SimpleQueue[Job | None] = SimpleQueue()
        threading.Thread(target=_work, args=(self._jobs,), name=name, daemon=True).start()
        weakref.finalize(self, self._jobs.put, None).atexit = False

    def call[T](self, function: Callable[..., T], *args: object) -> asyncio.Future[T]:
        future = asyncio.get_running_loop().create_future()
        self._jobs.put((future, function, args))
        return future


def _work(jobs: SimpleQueue[Job | None]) -> None:
    while job := jobs.get():
        _run(*job)
        del job  # Or it would keep its connection, and so this thread, alive.


def _run(
    future: asyncio.Future[Any], function: Callable[..., Any], args: tuple[object, ...]
) -> None:
    if future.cancelled():
        return
    result = error = None
    try:
        result = function(*args)
    except Exception as raised:
        error = raised
    with suppress(RuntimeError):  # The loop has closed, so nobody is waiting.
        future.get_loop().call_soon_threadsafe(_settle, future, result, error)


def _settle(future: asyncio.Future[Any], result: object, error: Exception | None) -> None:
    if future.cancelled():
        return
    if error:
        future.set_exception(error)
    else:
        future.set_result(result)
