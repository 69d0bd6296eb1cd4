"""A run's private event loop: it has no clock and no I/O, and moves only when history does.

The loop runs on the worker's own thread, inside `execute`, which returns once every task is
waiting. Callbacks run in the order they were scheduled, so equal histories give equal decisions.
"""

import asyncio
import ctypes
import logging
import sys
from collections import deque
from collections.abc import AsyncGenerator, Callable, Coroutine
from contextvars import Context, copy_context
from types import FrameType
from typing import Any, NoReturn

from perdure.sdk.errors import NotDurable
from perdure.sdk.watchdog import Stalled, Watchdog
lazy from perdure.sdk.run import Run

log = logging.getLogger("perdure.worker")

FOREVER_S = 100 * 365 * 86_400
MAX_UNWIND_ROUNDS = 100

# Workers that have not stopped, and runs that would not unwind. Collecting a run would run its
# `finally` blocks outside any workflow, where calling an activity really performs it.
never_collected: set[object] = set()
ctypes.pythonapi.Py_IncRef(ctypes.py_object(never_collected))  # Not even as Python exits.


class Evicted(BaseException):
    """Unwinds a run that is leaving memory. It stops `finally` blocks from taking steps."""


class Callback:
    """What `call_soon` and `call_later` return: the public face of `asyncio.TimerHandle`."""

    __slots__ = ("args", "context", "due", "function", "on_cancel")

    def __init__(
        self, function: Callable[..., object], args: tuple[object, ...], context: Context | None
    ) -> None:
        self.function: Callable[..., object] | None = function
        self.args = args
        self.context = copy_context() if context is None else context
        self.due = 0.0
        self.on_cancel: Callable[[], object] | None = None

    def cancel(self) -> None:
        on_cancel, self.on_cancel, self.function = self.on_cancel, None, None
        if on_cancel is not None:
            on_cancel()

    def cancelled(self) -> bool:
        return self.function is None

    def when(self) -> float:
        return self.due


# `asyncio.wait` and `TaskGroup` keep futures in sets. Hashing by serial number, not by address,
# makes those sets iterate alike in every replay.
class _Future[T](asyncio.Future[T]):
    serial: int

    def __hash__(self) -> int:
        return self.serial


class _Task[T](asyncio.Task[T]):
    def __init__(
        self, coro: Coroutine[Any, Any, T], loop: WorkflowLoop, serial: int, **options: Any
    ) -> None:
        self.serial = serial
        super().__init__(coro, loop=loop, **options)

    def __hash__(self) -> int:
        return self.serial


class _GeneratorKeeper:
    """Has a run hold its async generators, so that the collector never runs their `finally`."""

    def __init__(self, host_hook: Callable[[AsyncGenerator[Any, Any]], None] | None) -> None:
        self._host_hook = host_hook

    def __call__(self, generator: AsyncGenerator[Any, Any]) -> None:
        loop = asyncio._get_running_loop()
        if isinstance(loop, WorkflowLoop):
            loop.generators.append(generator)
        elif self._host_hook is not None:
            self._host_hook(generator)


_ORDERED = (_Future, _Task)


def _refusal(what: str) -> Any:
    def refuse(*args: object, **kwargs: object) -> NoReturn:
        raise NotDurable(f"workflow code cannot {what}: move that to an activity")

    return refuse


class WorkflowLoop(asyncio.AbstractEventLoop):
    def __init__(self, run: Run, watchdog: Watchdog, seed: int) -> None:
        self.run = run
        self.evicted = False
        self.read_only = False
        self._watchdog = watchdog
        # The seed keeps apart the tasks of different runs in asyncio's process-wide set.
        self._serial = seed << 20
        self._context = Context()
        self._ready: deque[Callback] = deque()
        self._tasks: dict[asyncio.Task[Any], None] = {}
        self.generators: list[AsyncGenerator[Any, Any]] = []
        self._running = False
        hook = sys.get_asyncgen_hooks().firstiter
        if not isinstance(hook, _GeneratorKeeper):
            sys.set_asyncgen_hooks(firstiter=_GeneratorKeeper(hook))

    def execute[T](self, work: Callable[..., T], *args: object) -> T:
        """Call `work` with this as the running loop, and give the thread back afterwards."""
        host = asyncio._get_running_loop()
        host_task = host and asyncio.current_task(host)
        if host and host_task:
            asyncio._leave_task(host, host_task)
        asyncio._set_running_loop(self)
        self._running = True
        try:
            result: T = self._watchdog.watch(self._context.run, work, *args)
            return result
        finally:
            self._running = False
            asyncio._set_running_loop(host)
            if host and host_task:
                asyncio._enter_task(host, host_task)

    def drain(self) -> None:
        """Run callbacks until every task is waiting."""
        ready, watchdog = self._ready, self._watchdog
        while ready:
            callback = ready.popleft()
            if callback.function is not None:
                callback.context.run(callback.function, *callback.args)
            if watchdog.stalled:
                raise Stalled  # A task has caught the first one and kept it as its outcome.

    def evict(self) -> bool:
        """Unwind every coroutine while it can be kept from having any effect. Say if all ended."""
        self.evicted = True
        if not (self.generators or self._tasks):
            return True
        try:
            self.execute(self._unwind)
        except Exception, Evicted, Stalled:
            log.debug("workflow code failed while leaving memory", exc_info=True)
        if all(task.done() for task in self._tasks):
            return not self.generators
        never_collected.add(self)
        return False

    def _unwind(self) -> None:
        for _ in range(MAX_UNWIND_ROUNDS):
            waiting = [task for task in self._tasks if not task.done()]
            for task in waiting:
                task.cancel()
            if not waiting:
                if not self.generators:
                    return
                while self.generators:
                    self.create_task(_finalise(self.generators.pop()))
            self.drain()

    def call_soon(  # type: ignore[override]
        self, callback: Callable[..., object], *args: object, context: Context | None = None
    ) -> Callback:
        if not self._running and not self.evicted:
            raise NotDurable("only its history may wake a workflow: send it a signal")
        if self.read_only:
            self.run.require_writable()
        if args and type(args[0]) not in _ORDERED:
            _refuse_unordered_completions(sys._getframe(1))
        handle = Callback(callback, args, context)
        self._ready.append(handle)
        return handle

    def call_later(  # type: ignore[override]
        self,
        delay: float,
        callback: Callable[..., object],
        *args: object,
        context: Context | None = None,
    ) -> Callback:
        handle = Callback(callback, args, context)
        handle.due = self.time() + delay
        if delay <= 0:
            self._ready.append(handle)
        elif delay < FOREVER_S:
            handle.on_cancel = self.run.start_timer(delay, lambda: self._ready.append(handle))
        return handle

    def call_at(  # type: ignore[override]
        self,
        when: float,
        callback: Callable[..., object],
        *args: object,
        context: Context | None = None,
    ) -> Callback:
        return self.call_later(when - self.time(), callback, *args, context=context)

    def time(self) -> float:
        return self.run.now_ns / 1e9

    def create_future(self) -> asyncio.Future[Any]:
        _refuse_unordered_wait(sys._getframe(1))
        future: _Future[Any] = _Future(loop=self)
        future.serial = self._serial = self._serial + 1
        return future

    def create_task[T](self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        if _called_by_as_completed(sys._getframe(1)):
            coro.close()
            raise NotDurable(
                "asyncio.as_completed starts coroutines in an order that differs on replay: "
                "give it tasks, made with asyncio.create_task"
            )
        return self.start_task(coro, **options)

    def start_task[T](self, coro: Coroutine[Any, Any, T], **options: Any) -> asyncio.Task[T]:
        self._serial += 1
        task = _Task(coro, self, self._serial, **options)
        self._tasks[task] = None
        task.add_done_callback(self._forget, context=self._context.copy())
        return task

    def _forget(self, task: asyncio.Task[Any]) -> None:
        del self._tasks[task]
        if self.evicted and not task.cancelled():
            task.exception()  # Nobody is left to hear of it.

    def set_task_factory(self, factory: object) -> NoReturn:
        raise NotDurable(
            "workflow code cannot set a task factory: "
            "to start a task at once, pass eager_start=True to asyncio.create_task"
        )

    def get_debug(self) -> bool:
        return False

    def is_running(self) -> bool:
        return self._running

    def is_closed(self) -> bool:
        return False

    def call_exception_handler(self, context: dict[str, Any]) -> None:
        error = context.get("exception")
        if not self.run.replaying and not isinstance(error, Evicted | Stalled):
            log.error("%s: %s", self.run, context["message"], exc_info=error)

    run_in_executor = call_soon_threadsafe = _refusal("use threads")
    subprocess_exec = subprocess_shell = add_signal_handler = _refusal("manage processes")
    add_reader = add_writer = connect_read_pipe = connect_write_pipe = _refusal("do I/O")
    getaddrinfo = getnameinfo = create_connection = create_server = _refusal("use the network")
    create_unix_connection = create_unix_server = create_datagram_endpoint = getaddrinfo
    sock_connect = sock_accept = sock_recv = sock_recv_into = sock_sendall = getaddrinfo


async def _finalise(generator: AsyncGenerator[Any, Any]) -> None:
    await generator.aclose()


def _called_by_as_completed(frame: FrameType | None) -> bool:
    while frame is not None and frame.f_globals is vars(asyncio.tasks):
        if frame.f_code.co_qualname.startswith(("as_completed", "_AsCompletedIterator")):
            return True
        frame = frame.f_back
    return False


def _refuse_unordered_wait(frame: FrameType) -> None:
    """Futures that this loop did not make hash by address, and would shuffle the sets returned."""
    if frame.f_code.co_name == "_wait" and frame.f_globals is vars(asyncio.tasks):
        futures = frame.f_locals["fs"]
        if len(futures) > 1 and not all(type(each) in _ORDERED for each in futures):
            raise _unordered("wait")


def _refuse_unordered_completions(frame: FrameType) -> None:
    """`as_completed` reports the futures that are already done in the order of a set."""
    is_as_completed = frame.f_code.co_qualname == "_AsCompletedIterator.__init__"
    if is_as_completed and sum(each.done() for each in frame.f_locals["todo"]) > 1:
        raise _unordered("as_completed")


def _unordered(tool: str) -> NotDurable:
    return NotDurable(
        f"asyncio.{tool} would order a gather() or a bare Future differently on replay: "
        "await it in a task of its own, and wait for that"
    )
