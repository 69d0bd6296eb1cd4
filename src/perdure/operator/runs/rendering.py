"""Turning the protocol's messages into plain data, with what each field needs worked out once.

Reading a field's descriptor costs more than converting its value, and a history has the same few
fields thousands of times.
"""

import binascii
from collections.abc import Callable
from functools import cache, lru_cache
from typing import Any

from google.protobuf.descriptor import FieldDescriptor
from google.protobuf.duration_pb2 import Duration
from google.protobuf.message import Message
from google.protobuf.timestamp_pb2 import Timestamp

type Convert = Callable[[Any], Any]


def renderer(
    name_of: Callable[[FieldDescriptor], str], own_way: Callable[[FieldDescriptor], Convert | None]
) -> Callable[[Message], dict[str, Any]]:
    """A function that gives the fields that are set: enums by name, and bytes as Base64.

    `own_way` may offer another conversion for a field's values.
    """

    def render(message: Message) -> dict[str, Any]:
        shown = {}
        for field, value in message.ListFields():
            name, convert = plan(field)
            shown[name] = convert(value) if convert else value
        return shown

    @cache
    def plan(field: FieldDescriptor) -> tuple[str, Convert | None]:
        name = name_of(field)
        if field.message_type and field.message_type.GetOptions().map_entry:
            held = for_one(field.message_type.fields_by_name["value"]) or _itself
            return name, lambda values: {key: held(values[key]) for key in sorted(values)}
        if field.is_repeated:
            each = for_one(field) or _itself
            return name, lambda values: list(map(each, values[:]))
        return name, for_one(field)

    def for_one(field: FieldDescriptor) -> Convert | None:
        if convert := own_way(field):
            return convert
        if field.enum_type:
            names = {value.number: value.name for value in reversed(field.enum_type.values)}
            return lambda number: names.get(number, number)
        if field.type == FieldDescriptor.TYPE_BYTES:
            return base64_text
        return render if field.message_type else None

    return render


def time_text(time: Timestamp) -> str:
    """Protobuf's own text. Working out the date is the dear part, and events share theirs."""
    nanos = time.nanos
    if nanos % 1000:
        return f"{text_of(Timestamp, time.seconds, 0)[:-1]}.{nanos:09}Z"
    return text_of(Timestamp, time.seconds, nanos)


@lru_cache(maxsize=256)
def text_of(kind: type[Timestamp | Duration], seconds: int, nanos: int) -> str:
    return kind(seconds=seconds, nanos=nanos).ToJsonString()


def base64_text(data: bytes) -> str:
    return binascii.b2a_base64(data, newline=False).decode()


def _itself(value: object) -> object:
    return value
