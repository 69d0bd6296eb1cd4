"""Search attributes as Python values, and as values in a filter."""

import math
from collections.abc import Mapping, Sequence
from datetime import datetime

import msgspec
from temporalio.api.common.v1 import Payload, SearchAttributes

from perdure.core import attributes, literals
from perdure.sdk.errors import DefinitionError
from perdure.sdk.options import text

type Scalar = str | int | float | bool | datetime
type AttributeValue = Scalar | Sequence[str]


def literal(value: Scalar) -> str:
    """A value as a filter spells it, whatever it holds: f"Customer = {perdure.literal(name)}"."""
    _check_scalar("a filter's value", value)
    if isinstance(value, datetime):
        value = value.isoformat()
    if isinstance(value, str):
        return "'" + value.replace("\\", "\\\\").replace("'", "''") + "'"
    return msgspec.json.encode(value).decode()


def write_attributes(values: Mapping[str, AttributeValue | None], into: SearchAttributes) -> None:
    """The engine knows each name's type, and checks the value against it."""
    if not isinstance(values, Mapping):
        raise DefinitionError(f"attributes must be a dict of names and values, not {values!r}")
    for name, value in values.items():
        if isinstance(value, list | tuple):
            if not all(isinstance(member, str) for member in value):
                raise DefinitionError(f"the attribute {name} must list only strings: {value!r}")
        elif value is not None:
            _check_scalar(f"the attribute {name}", value)
        payload = Payload(metadata={"encoding": b"json/plain"}, data=msgspec.json.encode(value))
        into.indexed_fields[text("an attribute's name", name)].CopyFrom(payload)


def read_attributes(stored: SearchAttributes) -> dict[str, AttributeValue]:
    values: dict[str, AttributeValue] = {}
    for name, value in attributes.values_of(stored).items():
        is_time = attributes.type_of(stored.indexed_fields[name]) is attributes.Type.Datetime
        values[name] = literals.moment(value) if is_time and isinstance(value, int) else value
    return values


def _check_scalar(what: str, value: object) -> None:
    if not isinstance(value, Scalar.__value__):
        raise DefinitionError(f"{what} must be a str, int, float, bool or datetime: {value!r}")
    if isinstance(value, datetime) and value.utcoffset() is None:
        raise DefinitionError(f"{what} needs a time zone on {value}")
    if isinstance(value, float) and not math.isfinite(value):
        raise DefinitionError(f"{what} must be a finite number, not {value}")
