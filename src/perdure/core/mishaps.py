"""Short notes of the attempts that failed, since history shows only one of them.

The first error is often the cause and the later ones its effects, so the first is always kept.
"""

import msgspec
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent

from perdure.api import enums
from perdure.core.records import Activity, Item, Mishap, Run, WorkflowTask
from perdure.core.time import Instant

LATEST_KEPT = 4
MESSAGE_CHARACTERS = 500
NAME_CHARACTERS = 100

# The kinds of failure that mean a worker took an attempt and fell silent.
NO_ANSWER, NO_HEARTBEAT = "StartToCloseTimeout", "HeartbeatTimeout"
_TIMEOUTS = {
    enums.TIMEOUT_TYPE_START_TO_CLOSE: NO_ANSWER,
    enums.TIMEOUT_TYPE_HEARTBEAT: NO_HEARTBEAT,
}
_decode = msgspec.json.Decoder(tuple[Mishap, ...]).decode


def kind_of(failure: Failure) -> str:
    if failure.HasField("timeout_failure_info"):
        return _TIMEOUTS.get(failure.timeout_failure_info.timeout_type, "Timeout")
    return failure.application_failure_info.type


def add(
    kept: tuple[Mishap, ...], attempt: int, at: Instant, worker: str, kind: str, message: str
) -> tuple[Mishap, ...]:
    names = worker[:NAME_CHARACTERS], kind[:NAME_CHARACTERS]
    later = (*kept[1:], Mishap(attempt, at, *names, message[:MESSAGE_CHARACTERS]))
    return (*kept[:1], *later[-LATEST_KEPT:])


def attach(kept: tuple[Mishap, ...], started: HistoryEvent) -> None:
    """Let the notes outlive their activity, in a field of its event that no SDK reads."""
    payload = started.user_metadata.details
    payload.metadata["encoding"] = b"json/plain"
    payload.data = msgspec.json.encode(kept)


def attached_to(started: HistoryEvent) -> tuple[Mishap, ...]:
    data = started.user_metadata.details.data
    return _decode(data) if data else ()


def troubled_since(item: Item, run: Run | None) -> Instant | None:
    """When this task began to fail, or was scheduled if an operator has paused it."""
    if type(item) is Activity:
        if item.mishaps:
            return item.mishaps[0].at
        return item.scheduled_at if item.pause else None
    if type(item) is WorkflowTask and run and run.task_mishaps:
        return run.task_mishaps[0].at
    return None
