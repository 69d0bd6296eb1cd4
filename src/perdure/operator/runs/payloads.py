"""The protocol's payloads and messages as plain JSON, and JSON as payloads."""

from collections.abc import Mapping
from contextlib import suppress
from typing import Any

import msgspec
from google.protobuf.duration_pb2 import Duration
from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.common.v1 import Payload, Payloads

from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core.time import SECOND, nanos
from perdure.operator.operations import encode_arguments
from perdure.operator.runs.rendering import Convert, base64_text, renderer, time_text

JSON_ENCODINGS = (b"json/plain", b"json/protobuf")
# One value that only just decodes would make every list that holds it fail to encode.
DEEPEST = 100
# How the `durable-workflow` package's Client says "no arguments".
_EMPTY_AVRO_LIST = "wwHioz3/VYAiNwwA"

# One value for each argument. An object is taken only to be refused by name if it is Avro.
type Arguments = list[Any] | dict[str, Any] | None


def value_of(payload: Payload) -> Any:
    """What is not JSON, such as bytes or a codec's ciphertext, is shown with its encoding."""
    encoding = payload.metadata.get("encoding", b"")
    if encoding == b"binary/null":
        return None
    if encoding in JSON_ENCODINGS:
        with suppress(ValueError, RecursionError):
            value = msgspec.json.decode(payload.data)
            if len(payload.data) <= DEEPEST or _is_shallow(value):
                return value
    return {"encoding": encoding.decode(errors="replace"), "base64": base64_text(payload.data)}


def _is_shallow(value: Any) -> bool:
    level = [value]
    for _ in range(DEEPEST):
        holders = (v.values() if type(v) is dict else v for v in level if type(v) in (dict, list))
        if not (level := [each for holder in holders for each in holder]):
            return True
    return False


def values_of(payloads: Payloads) -> list[Any]:
    return [value_of(payload) for payload in payloads.payloads[:]]


def result_of(payloads: Payloads) -> Any:
    return value_of(payloads.payloads[0]) if payloads.payloads else None


def by_name(payloads: Mapping[str, Payload]) -> dict[str, Any]:
    return {name: value_of(payloads[name]) for name in sorted(payloads)}


def payload_of(value: object) -> Payload:
    if value is None:
        return Payload(metadata={"encoding": b"binary/null"})
    return Payload(metadata={"encoding": b"json/plain"}, data=encode_arguments(value))


def payloads_of(arguments: Arguments) -> Payloads:
    if isinstance(arguments, dict):
        if arguments.get("codec") != "avro":
            raise InvalidArgument("input is a list of arguments: put a single object in [ ]")
        if arguments.get("blob") != _EMPTY_AVRO_LIST:
            raise Unimplemented("Perdure does not read Avro payloads: send input as a JSON list")
        arguments = None
    return Payloads(payloads=map(payload_of, arguments or ()))


_CONVERSIONS: dict[object, Convert] = {
    Payload.DESCRIPTOR: value_of,
    Payloads.DESCRIPTOR: values_of,
    Timestamp.DESCRIPTOR: time_text,
    Duration.DESCRIPTOR: lambda span: nanos(span) / SECOND,
}
# The fields of a message that are set, with payloads decoded and durations in seconds.
fields_of = renderer(lambda field: field.name, lambda field: _CONVERSIONS.get(field.message_type))
