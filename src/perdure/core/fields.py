"""Checking and copying the fields of requests and commands."""

import re
from collections.abc import Callable
from functools import lru_cache
from typing import Concatenate

from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.common.v1 import Priority
from temporalio.api.failure.v1 import Failure

from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core import limits
from perdure.core.time import Instant, Nanos, nanos

LOWEST_PRIORITY = 5
DEFAULT_PRIORITY = 3
FAIRNESS_KEY_BYTES = 64
# A character is at most four bytes, so text this short needs no encoding to be measured.
SURELY_SHORT = limits.ID_BYTES // 4
RUN_ID = re.compile(r"[0-9a-fA-F]{8}(-[0-9a-fA-F]{4}){3}-[0-9a-fA-F]{12}")


def check_length(name: str, text: str) -> str:
    if len(text) > SURELY_SHORT and (size := len(text.encode())) > limits.ID_BYTES:
        raise InvalidArgument(f"{name} is {size} bytes long; the limit is {limits.ID_BYTES}")
    return text


def check_name(name: str, text: str) -> str:
    """Check a name that only history holds."""
    if not text:
        raise InvalidArgument(f"{name} is not set")
    return text if len(text) <= SURELY_SHORT else check_length(name, text)


def check_id(name: str, text: str, *, required: bool = True) -> str:
    """Check a name that is also a key in the database."""
    if "\0" in text:  # PostgreSQL cannot store it, and both databases must behave alike.
        raise InvalidArgument(f"{name} contains a NUL character")
    if text and len(text) <= SURELY_SHORT:
        return text
    return check_name(name, text) if required else check_length(name, text)


def check_run_id(text: str) -> str:
    if text and not RUN_ID.fullmatch(text):
        raise InvalidArgument("Invalid RunId: a run ID is a UUID, or empty for the current run")
    return text


def check_size(name: str, payload: Message) -> None:
    if (size := payload.ByteSize()) > limits.PAYLOAD_BYTES:
        raise InvalidArgument(
            f"{name} exceeds size limit: {size} bytes, and the limit is {limits.PAYLOAD_BYTES}"
        )


def cut_causes(failure: Failure) -> None:
    """Shorten a chain of causes that would leave history unreadable. Its root cause is kept."""
    chain = [failure]
    while chain[-1].HasField("cause"):
        chain.append(chain[-1].cause)
    if len(chain) > limits.FAILURE_DEPTH:
        chain[limits.FAILURE_DEPTH - 1].ParseFromString(chain[-1].SerializeToString())


def check_span(name: str, span: Duration) -> Nanos:
    if (value := nanos(span)) < 0:
        raise InvalidArgument(f"{name} is negative")
    return value


def id_in_token(token: bytes) -> str:
    """Read a page token that is the ID of the last entry shown."""
    try:
        return check_id("next_page_token", token.decode(), required=False)
    except UnicodeDecodeError:
        raise InvalidArgument("next_page_token is malformed") from None


def check_instant(name: str, stamp: Timestamp) -> Instant:
    try:
        return stamp.ToNanoseconds()
    except ValueError:
        raise InvalidArgument(f"{name} is not a valid timestamp") from None


def span_in(message: Message, field: str) -> Nanos:
    return check_span(field, getattr(message, field)) if message.HasField(field) else 0


def check_enum(message: Message, field: str) -> None:
    """Refuse a number that the field's enum does not name."""
    value = getattr(message, field)
    enum = message.DESCRIPTOR.fields_by_name[field].enum_type
    if enum is not None and value not in enum.values_by_number:
        raise InvalidArgument(f"{field} has the unknown value {value}")


def check_priority(priority: Priority) -> None:
    if not 0 <= priority.priority_key <= LOWEST_PRIORITY:
        raise InvalidArgument(f"priority_key must be between 1 and {LOWEST_PRIORITY}")
    check_fairness_key(priority.fairness_key)
    if not priority.fairness_weight >= 0:
        raise InvalidArgument("fairness_weight must be zero or more")


def check_fairness_key(key: str) -> str:
    if (size := len(key.encode())) > FAIRNESS_KEY_BYTES:
        raise InvalidArgument(
            f"fairness_key is {size} bytes long; the limit is {FAIRNESS_KEY_BYTES}"
        )
    return check_id("fairness_key", key, required=False)


def refuse_unbuilt(message: Message, *fields: str) -> None:
    """Refuse an option by name rather than accept and ignore it."""
    for field, _ in message.ListFields():
        if field.name in fields:
            raise Unimplemented(f"Perdure does not support {message.DESCRIPTOR.name}.{field.name}")


def remembered[**P, T](
    function: Callable[Concatenate[bytes, P], T],
) -> Callable[Concatenate[bytes, P], T]:
    """Cache a pure function of a serialised message, unless the message is large.

    Callers send the same options over and over, and each field costs half a microsecond.
    """
    cached: Callable[..., T] = lru_cache(maxsize=512)(function)

    def call(message: bytes, /, *args: P.args, **kwargs: P.kwargs) -> T:
        return (cached if len(message) < 2048 else function)(message, *args, **kwargs)

    return call


def copy_fields(source: Message, target: Message, *fields: str) -> None:
    """Copy same-named message fields. An absent one stays absent: SDKs tell it from empty."""
    for field in fields:
        if source.HasField(field):
            getattr(target, field).CopyFrom(getattr(source, field))
