"""Whether a value that has been written and read again is, in another form, still the same.

A subclass comes back as its annotated class, and a tuple as a list, which is no matter. What does
matter is a record that takes another's class, or whose own code alters it as it is read. The
checks raise `ValueError`.
"""

import copy
import dataclasses
import functools
import typing
from collections.abc import Callable, Iterator
from contextlib import suppress
from typing import Any

import msgspec


def is_model(annotation: object) -> bool:
    return hasattr(annotation, "model_validate_json")


def mentioned_in(annotation: object, *, with_fields: bool = False) -> list[Any]:
    parts = [annotation]
    for part in parts:  # An alias or a class may mention itself.
        try:
            within = [*typing.get_args(part), getattr(part, "__value__", None)]
        except NameError:  # The alias names something undefined, so Pydantic would fail too.
            return []
        if with_fields:
            within.append(typing.get_origin(part))
            within += _fields_of(part).values() if isinstance(part, type) else ()
        parts += [each for each in within if each not in parts]
    return parts


def has_post_init(annotation: object) -> bool:
    kinds = mentioned_in(annotation, with_fields=True)
    return any(isinstance(kind, type) and hasattr(kind, "__post_init__") for kind in kinds)


def check_classes(again: object, value: object, annotation: object) -> None:
    """Pydantic reads a union as the first member that the JSON fits."""
    for read, given, declared in _changed_records(again, value, annotation):
        for union in mentioned_in(declared):
            members = typing.get_args(union) if isinstance(union, typing.Union) else ()  # type: ignore[arg-type]
            own = next((kind for kind in type(given).__mro__ if kind in members), type(read))
            if type(read) in members and own is not type(read):
                raise ValueError(
                    f"{own.__name__} would come back as {type(read).__name__}: "
                    "give each class of the union a field with a Literal of its own"
                )


def check_post_init(again: object, value: object, encode: Callable[[object], bytes]) -> None:
    """Reading runs it on fields that it has set already."""
    for read, given, _ in _changed_records(again, value, Any):
        if hasattr(read, "__post_init__"):
            twin = copy.deepcopy(given if type(given) is type(read) else read)
            before = encode(twin)
            twin.__post_init__()
            if not is_same_json(before, encode(twin)):
                raise ValueError(
                    f"it would come back changed, since {type(read).__name__}.__post_init__ alters"
                    " a field that is set: do that in a function or a classmethod that makes it"
                )


def is_same_json(one: bytes, other: bytes) -> bool:
    """But for the order of arrays, which for a set differs from one copy to the next."""

    def ordered(value: object) -> str:
        if isinstance(value, dict):
            return str(sorted((key, ordered(each)) for key, each in value.items()))
        return str(sorted(map(ordered, value))) if isinstance(value, list) else repr(value)

    return one == other or ordered(msgspec.json.decode(one)) == ordered(msgspec.json.decode(other))


def _changed_records(
    again: Any, value: Any, annotation: object
) -> Iterator[tuple[Any, Any, object]]:
    """Each record that was read, with the unequal one that was written, and its annotation."""
    if again == value:
        return
    kind: type = type(again)
    if _is_record(kind) and _is_record(type(value)):
        yield again, value, annotation
        for name, declared in _fields_of(kind).items():
            yield from _changed_records(
                getattr(again, name, None), getattr(value, name, None), declared
            )
    elif isinstance(again, dict) and isinstance(value, dict):
        yield from _changed_records(list(again.values()), list(value.values()), annotation)
    elif isinstance(again, list | tuple) and isinstance(value, list | tuple):
        for pair in zip(again, value, strict=False):
            yield from _changed_records(*pair, annotation)


def _is_record(kind: type) -> bool:
    return is_model(kind) or dataclasses.is_dataclass(kind) or issubclass(kind, msgspec.Struct)


@functools.cache
def _fields_of(kind: Any) -> dict[str, object]:
    if is_model(kind):
        return {name: field.annotation for name, field in kind.model_fields.items()}
    with suppress(NameError):  # Then it cannot be read either.
        if _is_record(kind) or typing.is_typeddict(kind) or issubclass(kind, tuple):
            return typing.get_type_hints(kind)
    return {}
