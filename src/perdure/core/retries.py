"""Retry policies, for activities and workflows alike."""

import math

from temporalio.api.common.v1 import RetryPolicy
from temporalio.api.enums.v1 import RetryState
from temporalio.api.failure.v1 import Failure

from perdure.api import enums
from perdure.api.errors import InvalidArgument
from perdure.core.fields import check_span
from perdure.core.time import LONGEST, SECOND, Instant, Nanos, nanos, put

# How `non_retryable_error_types` names the only two timeouts that are ever retried.
TIMEOUT_NAMES = {
    enums.TIMEOUT_TYPE_START_TO_CLOSE: "TemporalTimeout:StartToClose",
    enums.TIMEOUT_TYPE_HEARTBEAT: "TemporalTimeout:Heartbeat",
}


def complete_policy(policy: RetryPolicy) -> None:
    """Check a policy, and fill in Temporal's defaults."""
    initial = check_span("retry_policy.initial_interval", policy.initial_interval) or SECOND
    maximum = check_span("retry_policy.maximum_interval", policy.maximum_interval)
    maximum = maximum or min(100 * initial, LONGEST)
    # Written back even if given, as a history with a span out of range cannot be shown as JSON.
    put(policy.initial_interval, initial)
    put(policy.maximum_interval, maximum)
    if not (coefficient := policy.backoff_coefficient):
        coefficient = policy.backoff_coefficient = 2.0
    attempts = policy.maximum_attempts
    if attempts == 1:
        return
    if attempts < 0:
        raise InvalidArgument("retry_policy.maximum_attempts is negative")
    if not 1 <= coefficient < math.inf:
        raise InvalidArgument("retry_policy.backoff_coefficient must be 1 or more")
    if maximum < initial:
        raise InvalidArgument("retry_policy.maximum_interval is less than its initial_interval")


def next_attempt(
    policy: RetryPolicy, attempt: int, failure: Failure, now: Instant, expires_at: Instant
) -> tuple[RetryState.ValueType, Nanos]:
    """Whether `attempt` is followed by another (`IN_PROGRESS`), and after how long."""
    if not _is_retryable(policy, failure):
        return enums.RETRY_STATE_NON_RETRYABLE_FAILURE, 0
    if 0 < policy.maximum_attempts <= attempt:
        return enums.RETRY_STATE_MAXIMUM_ATTEMPTS_REACHED, 0
    if failure.application_failure_info.HasField("next_retry_delay"):
        delay = max(0, nanos(failure.application_failure_info.next_retry_delay))
    else:
        delay = backoff(policy, attempt)
    if expires_at and now + delay > expires_at:
        return enums.RETRY_STATE_TIMEOUT, 0
    return enums.RETRY_STATE_IN_PROGRESS, delay


def backoff(policy: RetryPolicy, attempt: int) -> Nanos:
    maximum = nanos(policy.maximum_interval)
    try:
        grown = nanos(policy.initial_interval) * policy.backoff_coefficient ** (attempt - 1)
    except OverflowError:
        return maximum
    return int(min(grown, maximum))


def _is_retryable(policy: RetryPolicy, failure: Failure) -> bool:
    match failure.WhichOneof("failure_info"):
        case "terminated_failure_info" | "canceled_failure_info":
            return False
        case "timeout_failure_info":
            name = TIMEOUT_NAMES.get(failure.timeout_failure_info.timeout_type)
            return name is not None and name not in policy.non_retryable_error_types
        case "server_failure_info":
            return not failure.server_failure_info.non_retryable
        case "application_failure_info":
            info = failure.application_failure_info
            return not info.non_retryable and info.type not in policy.non_retryable_error_types
        case _:
            return True


def server_failure(message: str, *, retryable: bool = False) -> Failure:
    failure = Failure(message=message)
    failure.server_failure_info.non_retryable = not retryable
    return failure
