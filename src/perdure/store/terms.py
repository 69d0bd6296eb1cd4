"""A search attribute's name, type and value as one byte string that sorts as the value does.

One column and one index thus serve every attribute, and both databases compare alike.
"""

import struct
from typing import Any

from perdure.core.attributes import Scalar, Type
from perdure.core.conditions import Attribute

# Wide enough for the nanoseconds of any year.
_NUMBER_BYTES = 9
_ZERO = 1 << (8 * _NUMBER_BYTES - 1)
_SIGN, _ALL_BITS = 1 << 63, (1 << 64) - 1


def encode(attribute: Attribute, value: Any) -> bytes:
    if isinstance(value, str):
        return _stem(attribute) + value.encode()
    if attribute.type is Type.Double:
        bits = int.from_bytes(struct.pack(">d", value + 0.0))  # The sum turns -0.0 into 0.0.
        return _stem(attribute) + (bits ^ (_ALL_BITS if bits & _SIGN else _SIGN)).to_bytes(8)
    number: int = min(max(value + _ZERO, 0), 2 * _ZERO - 1)
    return _stem(attribute) + number.to_bytes(_NUMBER_BYTES)


def decode(attribute: Attribute, term: bytes) -> Scalar:
    """The value of an attribute that runs can be grouped by."""
    data = term.removeprefix(_stem(attribute))
    if attribute.type is Type.Keyword:
        return data.decode()
    number = int.from_bytes(data) - _ZERO
    return bool(number) if attribute.type is Type.Bool else number


def bounds(attribute: Attribute, low: Any = None, high: Any = None) -> tuple[bytes, bytes]:
    """The first term of a range of values, and the first one after it."""
    stem = _stem(attribute)
    return (
        stem if low is None else encode(attribute, low),
        stem[:-1] + bytes([stem[-1] + 1]) if high is None else encode(attribute, high),
    )


def _stem(attribute: Attribute) -> bytes:
    # A name holds no control character, so the type's number also marks where it ends.
    return attribute.name.encode() + bytes([attribute.type])
