"""One attempt at an activity, as its own code sees it."""

import asyncio
import time
from contextvars import ContextVar
from dataclasses import dataclass
from typing import Any, Literal, overload

from temporalio.api.common.v1 import Payloads
from temporalio.api.workflowservice.v1 import PollActivityTaskQueueResponse

from perdure.api.contracts import SCHEDULED_BY
from perdure.sdk.errors import DefinitionError
from perdure.sdk.payloads import UNTYPED, converter_for

Interruption = Literal["cancelled", "superseded", "handed back"]


class Attempt:
    # Most attempts end before any of these changes, so they are defaults of the class.
    interruption: Interruption | None = None
    progress: Payloads | None = None
    next_beat = 0.0
    beating = False
    on_thread = False
    runner: asyncio.Task[Any] | None = None
    """The task, while the activity's own code is running."""

    def __init__(self, task: PollActivityTaskQueueResponse) -> None:
        self.task = task
        self.began = time.monotonic()

    def __str__(self) -> str:
        task = self.task
        return (
            f"attempt {task.attempt} of activity {task.activity_type.name!r} "
            f"in workflow {task.workflow_execution.workflow_id!r}"
        )

    def interrupt(self, why: Interruption) -> None:
        """A thread cannot be cancelled: it finds out at its next `heartbeat`."""
        if self.interruption is None:
            self.interruption = why
            if self.runner is not None and not self.on_thread:
                self.runner.cancel()


current_attempt: ContextVar[Attempt] = ContextVar("perdure_attempt")


@dataclass(frozen=True)
class ActivityInfo:
    name: str
    attempt: int
    """The first is 1."""
    idempotency_key: str
    """The same in every attempt at this call, and different for every other call."""
    workflow_id: str
    run_id: str


def activity_info() -> ActivityInfo:
    attempt = current_attempt.get(None)
    if attempt is None:
        raise DefinitionError("perdure.activity_info() works only in an activity run by a worker")
    task, execution = attempt.task, attempt.task.workflow_execution
    earlier = task.header.fields.get(SCHEDULED_BY)
    author = earlier.data.decode() if earlier else execution.run_id
    return ActivityInfo(
        name=task.activity_type.name,
        attempt=task.attempt,
        idempotency_key=f"{author}/{task.activity_id}",
        workflow_id=execution.workflow_id,
        run_id=execution.run_id,
    )


def heartbeat(progress: object = None) -> None:
    """Note `progress` for the next attempt. On a thread, raise `CancelledError` if told to stop.

    The worker sends heartbeats whether or not this is called. In a plain call it does nothing.
    """
    attempt = current_attempt.get(None)
    if attempt is None:
        return
    if progress is not None:
        payloads = Payloads()
        UNTYPED.write(progress, payloads, "a heartbeat's progress")
        attempt.progress = payloads
    if attempt.interruption and asyncio._get_running_loop() is None:
        raise asyncio.CancelledError(attempt.interruption)


@overload
def last_progress[T](kind: type[T]) -> T | None: ...
@overload
def last_progress(kind: object = ...) -> Any: ...
def last_progress(kind: object = Any) -> Any:
    """What an earlier attempt last gave to `heartbeat`, or None."""
    attempt = current_attempt.get(None)
    if attempt is None or not attempt.task.heartbeat_details.payloads:
        return None
    return converter_for(kind).read(attempt.task.heartbeat_details, "the last progress")
