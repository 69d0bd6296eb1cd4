"""The options of activities and workflows: their defaults, their checks and their wire form."""

import math
from collections.abc import Collection, Mapping
from dataclasses import dataclass
from datetime import timedelta
from typing import Literal, TypedDict

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Priority, RetryPolicy
from temporalio.api.enums.v1 import CommandType

from perdure.core.fields import FAIRNESS_KEY_BYTES, LOWEST_PRIORITY
from perdure.sdk.errors import DefinitionError
lazy from perdure.sdk.attributes import AttributeValue

DEFAULT_TIMEOUT = timedelta(minutes=10)
DEFAULT_HEARTBEAT_TIMEOUT = timedelta(seconds=10)


def duration(name: str, value: object, *, zero: bool = False) -> timedelta:
    if not isinstance(value, timedelta):
        raise DefinitionError(f"{name} must be a timedelta, like timedelta(seconds=30): {value!r}")
    if value < timedelta(0) or not (value or zero):
        raise DefinitionError(f"{name} must be positive, not {value.total_seconds():g} s")
    return value


def text(name: str, value: object) -> str:
    if not isinstance(value, str) or not value:
        raise DefinitionError(f"{name} must be a non-empty string, not {value!r}")
    return value


def count(name: str, value: object, *, least: int) -> int:
    if not isinstance(value, int) or value < least:
        raise DefinitionError(f"{name} must be an integer of at least {least}, not {value!r}")
    return value


def number(name: str, value: object) -> float:
    if not isinstance(value, int | float) or not 0 <= value < math.inf:
        raise DefinitionError(f"{name} must be a number of at least 0, not {value!r}")
    return value


def choice[T](name: str, value: str, meanings: Mapping[str, T]) -> T:
    if value not in meanings:
        raise DefinitionError(f"{name} must be one of {', '.join(meanings)}, not {value!r}")
    return meanings[value]


def refuse_unknown(given: Collection[str], known: Collection[str]) -> None:
    for name in given:
        if name not in known:
            raise DefinitionError(f"there is no option {name!r}; there are {', '.join(known)}")


@dataclass(frozen=True, kw_only=True)
class Retry:
    """How a failing activity is tried again. The defaults span about four minutes."""

    attempts: int | None = 10
    """Counting the first. `None` means no limit."""
    delay: timedelta = timedelta(seconds=1)
    backoff: float = 2.0
    max_delay: timedelta = timedelta(minutes=1)
    """Where the growth of `delay` stops."""
    give_up_on: tuple[type[BaseException] | str, ...] = ()
    """Exceptions that are not retried. A class stands for its subclasses too."""

    def __post_init__(self) -> None:
        if self.attempts is not None and count("attempts", self.attempts, least=1) >= 2**31:
            raise DefinitionError("attempts is too large: None means no limit")
        duration("delay", self.delay)
        duration("max_delay", self.max_delay)
        if number("backoff", self.backoff) < 1:
            raise DefinitionError(f"backoff must be at least 1, not {self.backoff!r}")
        kinds = self.give_up_on
        if not (isinstance(kinds, tuple | list) and all(isinstance(k, type | str) for k in kinds)):
            raise DefinitionError(f"give_up_on must be a tuple of classes or names, not {kinds!r}")

    def write(self, policy: RetryPolicy) -> None:
        policy.maximum_attempts = self.attempts or 0
        policy.initial_interval.FromTimedelta(self.delay)
        policy.backoff_coefficient = self.backoff
        policy.maximum_interval.FromTimedelta(max(self.delay, self.max_delay))
        policy.non_retryable_error_types.extend(
            each if isinstance(each, str) else each.__name__ for each in self.give_up_on
        )


class PriorityOptions(TypedDict, total=False):
    """A task's place in a backlog. Activities and children inherit each from their workflow."""

    priority: int
    """From 1, which goes first, to 5. 3 by default."""
    fairness_key: str
    """Such as a tenant's ID. The keys of one priority take turns."""
    fairness_weight: float
    """The key's share of the turns. 1 by default."""


class ActivityOptions(PriorityOptions, total=False):
    timeout: timedelta
    """For one attempt. Ten minutes by default."""
    total_timeout: timedelta | None
    """For all attempts together, waiting included. None by default."""
    heartbeat_timeout: timedelta | None
    """How soon a dead worker is noticed. Ten seconds by default, but none with `queue`."""
    retry: Retry
    queue: str
    """The workflow's own by default."""
    match_arguments: bool
    """Whether replay insists on the recorded arguments. True by default."""


class StartOptions(PriorityOptions, total=False):
    id: str
    """A new UUID by default."""
    timeout: timedelta
    """For the whole workflow, across continue-as-new. None by default."""
    delay: timedelta
    if_running: Literal["fail", "attach", "terminate"]
    """When the ID belongs to a running workflow. "fail" by default."""
    if_finished: Literal["start", "attach", "fail"]
    """When the ID belongs to a finished workflow. "start" by default."""
    attributes: Mapping[str, AttributeValue | None]
    """Registered search attributes, by which `Client.list` can find the run."""


class ChildOptions(PriorityOptions, total=False):
    id: str
    queue: str
    timeout: timedelta
    on_parent_close: Literal["cancel", "terminate", "abandon"]
    """What happens to a child that outlives its parent. "cancel" by default."""
    attributes: Mapping[str, AttributeValue | None]
    match_arguments: bool


def write_priority(options: PriorityOptions, priority: Priority) -> None:
    if "priority" in options:
        if count("priority", options["priority"], least=1) > LOWEST_PRIORITY:
            raise DefinitionError(f"priority must be from 1 to {LOWEST_PRIORITY}")
        priority.priority_key = options["priority"]
    if "fairness_key" in options:
        priority.fairness_key = text("fairness_key", options["fairness_key"])
        if len(priority.fairness_key.encode()) > FAIRNESS_KEY_BYTES:
            raise DefinitionError(f"fairness_key must fit in {FAIRNESS_KEY_BYTES} bytes")
    if "fairness_weight" in options:
        if not number("fairness_weight", options["fairness_weight"]):
            raise DefinitionError("fairness_weight must be greater than 0")
        priority.fairness_weight = options["fairness_weight"]


def activity_command(name: str, options: ActivityOptions) -> Command:
    """All of the command that is the same in every call."""
    refuse_unknown(options, ActivityOptions.__annotations__)
    command = Command(command_type=CommandType.COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK)
    activity = command.schedule_activity_task_command_attributes
    activity.activity_type.name = name
    timeout = duration("timeout", options.get("timeout", DEFAULT_TIMEOUT))
    activity.start_to_close_timeout.FromTimedelta(timeout)
    if (total := options.get("total_timeout")) is not None:
        activity.schedule_to_close_timeout.FromTimedelta(duration("total_timeout", total))
    if "queue" in options:
        activity.task_queue.name = text("queue", options["queue"])
    # Another queue may belong to another SDK, whose workers send no heartbeats of their own.
    default = None if "queue" in options else DEFAULT_HEARTBEAT_TIMEOUT
    if (heartbeat := options.get("heartbeat_timeout", default)) is not None:
        activity.heartbeat_timeout.FromTimedelta(duration("heartbeat_timeout", heartbeat))
    retry = options.get("retry", Retry())
    if not isinstance(retry, Retry):
        raise DefinitionError(f"retry must be like perdure.Retry(attempts=3), not {retry!r}")
    retry.write(activity.retry_policy)
    write_priority(options, activity.priority)
    return command
