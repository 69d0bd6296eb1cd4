"""The Client for code that has no event loop: Django, Flask and scripts.

It runs an ordinary client on a thread of its own. Any number of threads may share it.
"""

import asyncio
import atexit
import os
import threading
from collections.abc import Awaitable, Callable, Coroutine, Iterable, Iterator, Mapping
from concurrent.futures import Future
from contextlib import contextmanager
from datetime import timedelta
from typing import Any, Self, Unpack, overload

from perdure.api.errors import PerdureError, Unavailable
from perdure.sdk import search
from perdure.sdk.attributes import AttributeValue
from perdure.sdk.blocking_parts import (
    BlockingActivities,
    BlockingBatches,
    BlockingDeployments,
    BlockingNamespaces,
    BlockingQueues,
    BlockingSchedules,
)
from perdure.sdk.client import Client, Connecting, connect
from perdure.sdk.definitions import Workflow
from perdure.sdk.descriptions import Description
from perdure.sdk.errors import NotDurable
from perdure.sdk.handle import QUERY_TIMEOUT, Handle
from perdure.sdk.interventions import ActivityName, ResetPoint
from perdure.sdk.messages import Query, Signal, Update
from perdure.sdk.options import StartOptions, duration
from perdure.sdk.run import running
from perdure.sdk.tls import Tls
from perdure.sdk.worker import Definition, Worker, WorkerOptions


class _ClientThread:
    def __init__(self, connecting: Connecting) -> None:
        self.pid = os.getpid()
        connected: Future[Client] = Future()
        self._thread = threading.Thread(
            target=lambda: asyncio.run(self._serve(connecting, connected)),
            name="perdure-client",
            daemon=True,
        )
        self._thread.start()
        self.client = connected.result()

    async def _serve(self, connecting: Connecting, connected: Future[Client]) -> None:
        self.loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        try:
            client = await connecting
        except Exception as error:
            connected.set_exception(error)
            return
        connected.set_result(client)
        try:
            async with client:
                await self._closing.wait()
        except RuntimeError:
            # Python stops SQLite's threads before `atexit` runs. All was committed long before.
            if threading.main_thread().is_alive():
                raise

    def close(self) -> None:
        self.loop.call_soon_threadsafe(self._closing.set)
        self._thread.join()


class BlockingClient:
    """Made by `connect_blocking`. It connects at its first use, so a web server may fork first."""

    def __init__(self, connecting: Connecting) -> None:
        self._connecting = connecting
        self._thread: _ClientThread | None = None
        self._closed = False
        self._lock = threading.Lock()
        self.schedules = BlockingSchedules(self, lambda c: c.schedules)
        self.queues = BlockingQueues(self, lambda c: c.queues)
        self.batches = BlockingBatches(self, lambda c: c.batches)
        self.namespaces = BlockingNamespaces(self, lambda c: c.namespaces)
        self.deployments = BlockingDeployments(self, lambda c: c.deployments)

    def __enter__(self) -> Self:
        self._connected()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    def close(self) -> None:
        with self._lock:
            thread, self._thread, self._closed = self._thread, None, True
        if thread is not None and thread.pid == os.getpid():
            atexit.unregister(self.close)
            thread.close()

    def call[T](self, work: Callable[[Client], Awaitable[T]]) -> T:
        """Do anything with the async client, and wait for it."""
        thread = self._connected()

        async def perform() -> T:
            return await work(thread.client)

        future = asyncio.run_coroutine_threadsafe(perform(), thread.loop)
        try:
            return future.result()
        finally:
            future.cancel()  # After Ctrl-C, the call should not go on alone.

    def _connected(self) -> _ClientThread:
        if running():
            raise NotDurable("workflow code cannot use a client: move that to an activity")
        with self._lock:
            if self._closed:
                raise Unavailable("the client is closed")
            if self._thread is None:
                self._thread = _ClientThread(self._connecting)
                atexit.register(self.close)
            thread = self._thread
        if thread.pid != os.getpid():
            raise PerdureError(
                "this client was used before the process forked, and connections do not survive "
                "that: leave its first use until after the fork"
            )
        if asyncio._get_running_loop() is thread.loop:
            raise PerdureError("a blocking call from its own async activity would never return")
        return thread

    def start[*Args, R = Any](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, R]] | str,
        *args: *Args,
        queue: str,
        **options: Unpack[StartOptions],
    ) -> BlockingHandle[R]:
        handle = self.call(lambda c: c.start(workflow, *args, queue=queue, **options))
        return BlockingHandle(self, handle)

    def signal_with_start[*Args, R = Any](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, R]] | str,
        *args: *Args,
        queue: str,
        id: str,
        signal: Signal[Any] | str,
        value: object = None,
    ) -> BlockingHandle[R]:
        handle = self.call(
            lambda c: c.signal_with_start(
                workflow, *args, queue=queue, id=id, signal=signal, value=value
            )
        )
        return BlockingHandle(self, handle)

    def update_with_start[*Args, *UpdateArgs, R = Any](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
        *args: *Args,
        queue: str,
        id: str,
        update: Update[*UpdateArgs, R] | str,
        values: tuple[*UpdateArgs] | tuple[()] = (),
        update_id: str | None = None,
    ) -> R:
        return self.call(
            lambda c: c.update_with_start(
                workflow,
                *args,
                queue=queue,
                id=id,
                update=update,
                values=values,
                update_id=update_id,
            )
        )

    def handle[R = Any](
        self, id: str, workflow: Workflow[..., R] | None = None, *, run_id: str | None = None
    ) -> BlockingHandle[R]:
        return BlockingHandle(self, self._connected().client.handle(id, workflow, run_id=run_id))

    def list(self, query: str = "", *, limit: int | None = None) -> Iterator[search.Summary]:
        pages = search.pages(self._connected().client.connection, query, limit)
        while (page := self.call(lambda _: anext(pages, None))) is not None:
            yield from page

    def count(self, query: str = "") -> int:
        return self.call(lambda c: c.count(query))

    def count_by(self, name: str, query: str = "") -> dict[AttributeValue | None, int]:
        return self.call(lambda c: c.count_by(name, query))

    def attributes(self) -> dict[str, search.AttributeType]:
        return self.call(lambda c: c.attributes())

    def remove_attributes(self, *names: str) -> None:
        self.call(lambda c: c.remove_attributes(*names))

    def register_attributes(self, types: Mapping[str, search.AttributeType]) -> None:
        self.call(lambda c: c.register_attributes(types))

    @contextmanager
    def worker(
        self, queue: str, definitions: Iterable[Definition], **options: Unpack[WorkerOptions]
    ) -> Iterator[None]:
        """Run a worker in the background for the length of a `with` block."""
        worker = Worker(self._connected().client, queue, definitions, **options)
        self.call(lambda _: worker.start())
        try:
            yield
        finally:
            self.call(lambda _: worker.stop())


class BlockingHandle[R = Any]:
    """A `Handle` whose methods wait."""

    def __init__(self, client: BlockingClient, handle: Handle[R]) -> None:
        self.id = handle.id
        self.run_id = handle.run_id
        self._call = client.call
        self._client = client
        self._handle = handle

    def result(self, *, timeout: timedelta | None = None) -> R:
        """Raises `TimeoutError` after `timeout`. The workflow goes on."""
        timeout_s = None if timeout is None else duration("timeout", timeout).total_seconds()
        try:
            return self._call(lambda _: asyncio.wait_for(self._handle.result(), timeout_s))
        except TimeoutError as error:
            if error.args:  # It is not the wait's own.
                raise
            raise TimeoutError(f"workflow {self.id!r} is still running after {timeout}") from None

    @overload
    def signal(self, signal: Signal[None] | str) -> None: ...
    @overload
    def signal[T](self, signal: Signal[T], value: T) -> None: ...
    @overload
    def signal(self, signal: str, value: object) -> None: ...
    def signal(self, signal: Any, value: object = None) -> None:
        self._call(lambda _: self._handle.signal(signal, value))

    def query[*Args, Answer = Any](
        self, query: Query[*Args, Answer] | str, *args: *Args, timeout: timedelta = QUERY_TIMEOUT
    ) -> Answer:
        return self._call(lambda _: self._handle.query(query, *args, timeout=timeout))

    def update[*Args, Answer = Any](
        self, update: Update[*Args, Answer] | str, *args: *Args, id: str | None = None
    ) -> Answer:
        return self._call(lambda _: self._handle.update(update, *args, id=id))

    def start_update[*Args](
        self, update: Update[*Args, Any] | str, *args: *Args, id: str | None = None
    ) -> str:
        return self._call(lambda _: self._handle.start_update(update, *args, id=id))

    def cancel(self, reason: str = "") -> None:
        self._call(lambda _: self._handle.cancel(reason))

    def terminate(self, reason: str = "") -> None:
        self._call(lambda _: self._handle.terminate(reason))

    def reset(self, *, to: ResetPoint, reason: str = "", reapply: bool = True) -> BlockingHandle[R]:
        handle = self._call(lambda _: self._handle.reset(to=to, reason=reason, reapply=reapply))
        return BlockingHandle(self._client, handle)

    def delete(self) -> None:
        self._call(lambda _: self._handle.delete())

    def activity(self, activity: ActivityName) -> BlockingActivities:
        pending = self._handle.activity(activity)
        return BlockingActivities(self._client, lambda _: pending)

    def describe(self) -> Description:
        return self._call(lambda _: self._handle.describe())

    def history(self) -> str:
        return self._call(lambda _: self._handle.history())


def connect_blocking(
    target: str | os.PathLike[str],
    *,
    namespace: str = "default",
    api_key: str | None = None,
    tls: Tls | None = None,
) -> BlockingClient:
    """Like `connect`, for code that is not async. It is safe to call at import time."""
    return BlockingClient(connect(target, namespace=namespace, api_key=api_key, tls=tls))
