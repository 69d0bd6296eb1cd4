"""Whether a value that has been written and read again is, in another form, still the same.

A subclass comes back as its annotated class, and a tuple as a list, which is no matter. What does
matter is a record that takes another's class, or whose own code alters it as it is read.
"""

import dataclasses
import typing
from collections.abc import Callable
from typing import Any

import msgspec


def is_model(annotation: object) -> bool:
    return hasattr(annotation, "model_validate_json")


def mentioned_in(annotation: object) -> list[object]:
    parts = [annotation]
    for part in parts:  # An alias may mention itself.
        try:
            within = [*typing.get_args(part), getattr(part, "__value__", None)]
        except NameError:  # The alias names something undefined, so Pydantic would fail too.
            return []
        parts += [each for each in within if each not in parts]
    return parts


def check(
    again: Any, value: Any, annotation: object, encode: Callable[[object], bytes], owner: str = ""
) -> None:
    """Raise `ValueError` if it is not. `owner` is a class whose `__post_init__` has seen it."""
    kind = type(again)
    if (fields := _fields_of(kind)) is not None and _fields_of(type(value)) is not None:
        if type(value) is not kind and (
            not isinstance(value, kind) or type(value) in mentioned_in(annotation)
        ):
            raise ValueError(
                f"{type(value).__name__} would come back as {kind.__name__}: "
                "give each class of the union a field with a Literal of its own"
            )
        owner = kind.__name__ if hasattr(kind, "__post_init__") else owner
        for name, declared in fields.items():
            check(getattr(again, name, None), getattr(value, name, None), declared, encode, owner)
    elif (pairs := _pairs(again, value)) is not None:
        for pair in pairs:
            check(*pair, annotation, encode, owner)
    elif owner and again != value and not is_same_json(encode(again), encode(value)):
        raise ValueError(
            f"it would come back changed, since {owner}.__post_init__ alters a field that is set: "
            "do that in a function or a classmethod that makes it"
        )


def is_same_json(one: bytes, other: bytes) -> bool:
    """But for its order, which for a set differs from one copy to the next."""
    return one == other or sorted(one) == sorted(other)


def _fields_of(kind: Any) -> dict[str, object] | None:
    """The annotations of the fields that are stored, if it is a class of records."""
    if is_model(kind):
        return {name: f.annotation for name, f in kind.model_fields.items() if not f.exclude}
    if dataclasses.is_dataclass(kind):
        return {field.name: field.type for field in dataclasses.fields(kind)}
    if issubclass(kind, msgspec.Struct):
        return dict.fromkeys(kind.__struct_fields__)
    return None


def _pairs(again: object, value: object) -> list[tuple[object, object]] | None:
    if isinstance(again, dict) and isinstance(value, dict):
        again, value = list(again.values()), list(value.values())
    if isinstance(again, list | tuple) and isinstance(value, list | tuple):
        return list(zip(again, value, strict=True)) if len(again) == len(value) else None
    return None
