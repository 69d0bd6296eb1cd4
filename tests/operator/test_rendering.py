"""The quick rendering of events is held to protobuf's own, over every field that an event has."""

import hashlib
import json
import math
import sys
from random import Random

import pytest
from google.protobuf import json_format
from google.protobuf.descriptor import FieldDescriptor as Field
from temporalio.api.history.v1 import HistoryEvent

from perdure.operator.runs import export
from perdure.operator.runs.payloads import fields_of

NUMBERS = [2.0, 0.1, -1.5, 1e20, 1e-7, 0.00005, math.inf, -math.inf, math.nan]


def scalar(field, random):
    if field.enum_type:
        return random.choice([*field.enum_type.values_by_number, 9999])
    if field.cpp_type in (Field.CPPTYPE_FLOAT, Field.CPPTYPE_DOUBLE):
        return random.choice(NUMBERS)
    fixed = {Field.TYPE_BYTES: b"\xff\xfe?", Field.TYPE_STRING: 'ž"\n\x1b', Field.TYPE_BOOL: True}
    return fixed.get(field.type, random.choice([1, 5_000_000, 999_999_999]))


def fill(message, random, depth):
    message.SetInParent()
    fields = list(message.DESCRIPTOR.fields) if depth else []
    for field in random.sample(fields, len(fields)):  # The last of a oneof stays.
        held = getattr(message, field.name)
        if field.message_type and field.message_type.GetOptions().map_entry:
            key, value = field.message_type.fields
            if value.message_type:
                fill(held[scalar(key, random)], random, depth - 1)
            else:
                held[scalar(key, random)] = scalar(value, random)
        elif field.message_type:
            fill(held.add() if field.is_repeated else held, random, depth - 1)
        elif field.is_repeated:
            held.extend([scalar(field, random), scalar(field, random)])
        else:
            setattr(message, field.name, scalar(field, random))


def test_every_kind_of_event_is_exported_as_protobuf_writes_it():
    random = Random(1)
    for attributes in list(HistoryEvent.DESCRIPTOR.oneofs_by_name["attributes"].fields) * 4:
        event = HistoryEvent(event_id=2**60, event_type=1, event_time={"seconds": 1, "nanos": 1000})
        fill(event.links.add(), random, 3)
        fill(getattr(event, attributes.name), random, 5)
        expected = export._portable(json_format.MessageToDict(event))
        found = export.as_json(event)
        assert json.dumps(found, sort_keys=True) == json.dumps(expected, sort_keys=True)
        # As another tool would compute it.
        text = json.dumps(found, sort_keys=True, separators=(",", ":"), ensure_ascii=False)
        assert export.checksum_of(found) == hashlib.sha256(text.encode()).hexdigest()


@pytest.mark.parametrize("number", [2.0, 1.5, 1e-7, 1e20, math.inf])
def test_an_exported_number_is_read_back_as_it_was(number):
    attributes = {"retry_policy": {"backoff_coefficient": number}}
    event = HistoryEvent(activity_task_scheduled_event_attributes=attributes)
    assert json_format.Parse(json.dumps(export.as_json(event)), HistoryEvent()) == event


def test_a_long_history_reads_no_descriptor_twice():
    attributes = {"header": {"fields": {"a": {}}}, "retry_policy": {"backoff_coefficient": 2}}
    event = HistoryEvent(activity_task_scheduled_event_attributes=attributes)
    first = export.as_json(event), fields_of(event)
    called = []
    sys.setprofile(lambda frame, kind, arg: kind == "c_call" and called.append(arg.__name__))
    try:
        assert (export.as_json(event), fields_of(event)) == first
    finally:
        sys.setprofile(None)
    assert "ListFields" in called
    assert "GetOptions" not in called
