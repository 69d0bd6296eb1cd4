"""Exceptions to the protocol's `Failure`, and back."""

import traceback
from contextlib import suppress
from datetime import timedelta

from temporalio.api.enums.v1 import TimeoutType
from temporalio.api.failure.v1 import Failure as FailureMessage

from perdure.api.contracts import SDK_NAME
from perdure.sdk import errors
from perdure.sdk.payloads import UNTYPED

MAX_TEXT_BYTES = 32_000
# Each ancestor of a failing child adds a cause, and protobuf parses only 100 levels.
MAX_CAUSES = 20
SOONEST, LATEST = timedelta(milliseconds=1), timedelta(days=36_500)

_CHILD_ENDINGS: dict[str | None, tuple[type[errors.WorkflowFailed], str]] = {
    "canceled_failure_info": (errors.WorkflowCancelled, "was cancelled"),
    "terminated_failure_info": (errors.WorkflowTerminated, "was terminated"),
    "timeout_failure_info": (errors.WorkflowTimedOut, "timed out"),
}
_TIMEOUTS = {
    TimeoutType.TIMEOUT_TYPE_START_TO_CLOSE: "it ran longer than its timeout",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_CLOSE: "it ran longer than its total timeout",
    TimeoutType.TIMEOUT_TYPE_SCHEDULE_TO_START: "no worker took it in time",
    TimeoutType.TIMEOUT_TYPE_HEARTBEAT: "its worker stopped sending heartbeats",
}


def encode_failure(error: BaseException, causes_left: int = MAX_CAUSES) -> FailureMessage:
    """Describe `error` and the errors that led to it. This never raises."""
    recorded = error.recorded if isinstance(error, errors.Failure) else None
    if recorded is not None and _depth(recorded) <= causes_left:
        return recorded
    summary = traceback.TracebackException.from_exception(error, compact=True)
    failure = FailureMessage(
        source=SDK_NAME,
        message=_storable(error.message if isinstance(error, errors.Failure) else summary),
        stack_trace=_storable("".join(summary.format(chain=False))),
    )
    info = failure.application_failure_info
    info.type = (
        _storable(error.type if isinstance(error, errors.Failure) else "") or type(error).__name__
    )
    info.non_retryable = isinstance(error, errors.ConversionError)
    if isinstance(error, errors.ApplicationError):
        info.non_retryable = not error.retryable
        if isinstance(error.retry_after, timedelta):  # One worked out from a date may be past.
            info.next_retry_delay.FromTimedelta(min(max(error.retry_after, SOONEST), LATEST))
    if isinstance(error, errors.Failure) and error.details is not None:
        try:
            UNTYPED.write(error.details, info.details, "its details")
        except errors.ConversionError as problem:
            failure.stack_trace += _storable(f"{problem}\n")
    cause = error.__cause__ or (None if error.__suppress_context__ else error.__context__)
    if isinstance(error, BaseExceptionGroup):
        cause = error.exceptions[0]
    if cause is not None and causes_left:
        failure.cause.CopyFrom(encode_failure(cause, causes_left - 1))
        if isinstance(error, BaseExceptionGroup):  # Its own message only counts them.
            failure.message = _storable(f"{failure.message}: {decode_failure(failure.cause)}")
    return failure


def decode_failure(failure: FailureMessage) -> errors.Failure:
    """The exception that stands for `failure`, with its causes chained."""
    error: errors.Failure
    match failure.WhichOneof("failure_info"):
        case "activity_failure_info":
            subject = f"activity {failure.activity_failure_info.activity_type.name!r} failed"
            timed_out = failure.cause.HasField("timeout_failure_info")
            kind = errors.ActivityTimedOut if timed_out else errors.ActivityFailed
            error = wrap_failure(kind, subject, failure.cause)
        case "child_workflow_execution_failure_info":
            child = failure.child_workflow_execution_failure_info.workflow_execution.workflow_id
            ending, verb = _CHILD_ENDINGS.get(
                failure.cause.WhichOneof("failure_info"), (errors.WorkflowFailed, "failed")
            )
            error = wrap_failure(ending, f"child workflow {child!r} {verb}", failure.cause)
        case _:
            error = _decode_original(failure)
    error.recorded = failure
    return error


def wrap_failure[F: errors.Failure](kind: type[F], subject: str, failure: FailureMessage) -> F:
    """An error about `subject` that shows the type, message and traceback of `failure`."""
    cause = decode_failure(failure)
    error = kind(cause.message, type=cause.type, traceback=cause.traceback)
    error.subject, error.details, error.__cause__ = subject, cause.details, cause
    return error


def _decode_original(failure: FailureMessage) -> errors.Failure:
    error: errors.Failure
    match failure.WhichOneof("failure_info"):
        case "timeout_failure_info":
            message = _TIMEOUTS.get(failure.timeout_failure_info.timeout_type, failure.message)
            error = errors.Failure(message, type="TimeoutError")
        case "canceled_failure_info":
            error = errors.Failure(failure.message, type="CancelledError")
        case "terminated_failure_info":
            error = errors.Failure(failure.message, type="WorkflowTerminated")
        case _:
            info = failure.application_failure_info
            error = errors.ApplicationError(
                failure.message, type=info.type, retryable=not info.non_retryable
            )
            # Details in another SDK's encoding must not hide the error that carries them.
            with suppress(errors.ConversionError):
                error.details = UNTYPED.read(info.details, "details")
    if failure.stack_trace:
        error.traceback = failure.stack_trace
        error.add_note(f"\nWhere it was raised:\n{failure.stack_trace.rstrip()}")
    if failure.HasField("cause"):
        error.__cause__ = decode_failure(failure.cause)
    return error


def _depth(failure: FailureMessage) -> int:
    return 1 + _depth(failure.cause) if failure.HasField("cause") else 0


def _storable(text: object) -> str:
    data = str(text).encode(errors="backslashreplace")
    if len(data) <= MAX_TEXT_BYTES:
        return data.decode()
    half = MAX_TEXT_BYTES // 2
    return (data[:half] + b" [...] " + data[-half:]).decode(errors="ignore")
