"""Takes activity tasks, within a limit, runs them, and reports how each one ended."""

import asyncio
import contextvars
import functools
import inspect
import logging
from collections import deque
from collections.abc import Mapping
from concurrent.futures import ThreadPoolExecutor
from datetime import timedelta
from typing import Any

from temporalio.api.failure.v1 import Failure as FailureMessage
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import InvalidArgument, NotFound, ServiceError
from perdure.api.service import HANDED_BACK
from perdure.sdk.attempts import Attempt, current_attempt
from perdure.sdk.connection import Connection
from perdure.sdk.definitions import Activity
from perdure.sdk.errors import ApplicationError, Failure
from perdure.sdk.failures import encode_failure
from perdure.sdk.heartbeats import Heartbeats
from perdure.sdk.polling import Pollers, wait_while

log = logging.getLogger("perdure.worker")

THREAD_NAME = "perdure-activity"
UNWIND_S = 1.0
REPORT_S = 5.0


class Slots:
    """A semaphore that can also be tried without waiting."""

    def __init__(self, count: int) -> None:
        self._free = count
        self._waiting: deque[asyncio.Future[None]] = deque()

    def try_take(self) -> bool:
        if not self._free:
            return False
        self._free -= 1
        return True

    async def take(self) -> None:
        if not self.try_take():
            self._waiting.append(turn := asyncio.get_running_loop().create_future())
            await turn

    def release(self) -> None:
        while self._waiting:
            turn = self._waiting.popleft()
            if not turn.done():
                turn.set_result(None)
                return
        self._free += 1


class ActivityTasks:
    def __init__(
        self,
        connection: Connection,
        activities: Mapping[str, Activity[..., Any]],
        pollers: Pollers,
        limit: int,
    ) -> None:
        self.activities = activities
        self.slots = Slots(limit)
        self.heartbeats = Heartbeats(connection)
        self.running: dict[Attempt, asyncio.Task[None]] = {}
        self.hurried = False
        self._connection = connection
        self._pollers = pollers
        pollers.meters.running_activities = self.running
        self._async = {
            name for name, each in activities.items() if inspect.iscoroutinefunction(each.function)
        }
        self._threads = ThreadPoolExecutor(limit, thread_name_prefix=THREAD_NAME)

    async def poll(self, request: rpc.PollActivityTaskQueueRequest) -> None:
        while True:
            await self.slots.take()
            task = await self._pollers.next_task(request, rpc.PollActivityTaskQueueResponse)
            if task is None:
                self.slots.release()  # That wakes the next poller, to learn the same.
                return
            self.begin(task)

    def begin(self, task: rpc.PollActivityTaskQueueResponse) -> None:
        """Run `task` in a slot that the caller has taken."""
        scheduled = task.current_attempt_scheduled_time
        self._pollers.meters.note_wait("activity", scheduled, task.started_time)
        attempt = Attempt(task)
        self.running[attempt] = asyncio.create_task(self._run(attempt), eager_start=False)
        self.heartbeats.watch(attempt)

    async def stop(self, grace_s: float) -> None:
        """Let running activities finish for a while, and hand the others back."""
        await wait_while(lambda: self.running and not self.hurried, grace_s)
        for attempt in self.running:
            attempt.interrupt("handed back")
        await wait_while(lambda: self.running, UNWIND_S)
        for attempt, task in self.running.items():
            if attempt.runner is not None:
                log.warning("%s does not stop, and is handed back regardless", attempt)
                task.cancel()
        await wait_while(lambda: self.running, REPORT_S)
        for task in self.running.values():
            task.cancel()
        self.heartbeats.stop()
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _run(self, attempt: Attempt) -> None:
        request = rpc.RespondActivityTaskCompletedRequest(
            namespace=self._connection.namespace,
            identity=self._connection.identity,
            task_token=attempt.task.task_token,
        )
        try:
            error = await self._perform(attempt, request)
            if error is None:
                try:
                    await self._connection.call(request, rpc.RespondActivityTaskCompletedResponse)
                except InvalidArgument as refusal:
                    error = ApplicationError(f"the result was refused: {refusal}", retryable=False)
            if error is not None:
                await self._report_failure(attempt, error)
        except NotFound:
            log.info("%s ended after it had timed out, or after its workflow", attempt)
        except ServiceError as problem:
            log.warning("cannot report on %s, so it will run again: %s", attempt, problem)
        finally:
            del self.running[attempt]

    async def _perform(
        self, attempt: Attempt, request: rpc.RespondActivityTaskCompletedRequest
    ) -> BaseException | None:
        """Put the activity's result in `request`, or return what it raised."""
        name = attempt.task.activity_type.name
        current_attempt.set(attempt)
        attempt.runner = self.running[attempt]
        try:
            if attempt.interruption:
                raise asyncio.CancelledError
            if name not in self.activities:
                raise LookupError(f"this queue's worker was not given the activity {name!r}")
            activity = self.activities[name]
            args, kwargs = activity.signature.read_arguments(attempt.task.input)
            if name in self._async:
                result = await activity.function(*args, **kwargs)
            else:
                call = functools.partial(activity.function, *args, **kwargs)
                result = await self._on_thread(attempt, call)
            activity.signature.write_result(result, request.result)
        except KeyboardInterrupt:
            raise
        except BaseException as error:
            return error
        finally:
            attempt.runner = None
            self.heartbeats.attempts.pop(attempt, None)
            self.slots.release()
        return None

    async def _on_thread(self, attempt: Attempt, call: functools.partial[Any]) -> Any:
        def outcome() -> tuple[Any, BaseException | None]:
            try:
                return call(), None
            except BaseException as error:  # A future cannot carry `StopIteration`.
                return None, error

        attempt.on_thread = True
        result, error = await asyncio.get_running_loop().run_in_executor(
            self._threads, contextvars.copy_context().run, outcome
        )
        attempt.on_thread = False
        if error is not None:
            raise error
        # A lambda, or a decorator's plain wrapper, may stand in front of an `async def`.
        return await result if inspect.isawaitable(result) else result

    async def _report_failure(self, attempt: Attempt, error: BaseException) -> None:
        fields: dict[str, Any] = {
            "namespace": self._connection.namespace,
            "identity": self._connection.identity,
            "task_token": attempt.task.task_token,
        }
        if isinstance(error, asyncio.CancelledError) and self._pollers.all_cancelled:
            # The event loop is ending under the worker, and takes an embedded engine with it.
            if self._connection.embedded and not attempt.interruption:
                return
            attempt.interrupt("handed back")
        match attempt.interruption:
            case "superseded":
                log.warning("%s was stopped: it timed out, or its workflow ended", attempt)
                return
            case "cancelled" if isinstance(error, asyncio.CancelledError):
                cancelled = rpc.RespondActivityTaskCanceledRequest(**fields)
                await self._connection.call(cancelled, rpc.RespondActivityTaskCanceledResponse)
                return
            case "handed back":
                soon = timedelta(milliseconds=1)
                error = ApplicationError("the worker stopped", type=HANDED_BACK, retry_after=soon)
            case _:
                log.warning("%s failed", attempt, exc_info=error)
        request = rpc.RespondActivityTaskFailedRequest(
            **fields, failure=_failure(attempt, error), last_heartbeat_details=attempt.progress
        )
        await self._connection.call(request, rpc.RespondActivityTaskFailedResponse)


def _failure(attempt: Attempt, error: BaseException) -> FailureMessage:
    if isinstance(error, Failure):
        error.recorded = None  # It came from a call in the activity, and is now the activity's.
    failure = encode_failure(error)
    # The engine compares the exact name. Only here can a subclass be recognised.
    hopeless = attempt.task.retry_policy.non_retryable_error_types
    if not attempt.interruption and any(kind.__name__ in hopeless for kind in type(error).__mro__):
        failure.application_failure_info.non_retryable = True
    return failure
