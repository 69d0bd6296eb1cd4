"""The form for a signal, query or update, made from its contract, and read back as arguments.

A field's name says how to read it: `text0` is the first argument as typed, and `json1` is the
second as JSON. Without a contract, the one field `input` has them all.
"""

import json
from collections.abc import Mapping
from itertools import count
from typing import Any, NamedTuple

import msgspec

from perdure.api.contracts import Argument
from perdure.api.errors import InvalidArgument
from perdure.core.literals import exact_number

_EXAMPLES = {"string": "", "integer": 0, "number": 0, "boolean": False, "array": []}
_DEEPEST_EXAMPLE = 3


class Field(NamedTuple):
    name: str
    # What it takes, in a word.
    hint: str
    # Each as JSON, with its label.
    choices: list[tuple[str, str]]
    # A shape to fill in, for what takes more than a line.
    example: str | None


def field_for(argument: Argument, place: int) -> Field:
    schema = _resolved(argument.schema, argument.schema)
    kind = schema.get("type")
    values = [True, False] if kind == "boolean" else schema.get("enum")
    if isinstance(values, list):
        choices = [(_json(each), each if isinstance(each, str) else _json(each)) for each in values]
        return Field(f"json{place}", "", choices, None)
    if kind == "string":
        return Field(f"text{place}", str(schema.get("format", "text")), [], None)
    if kind in ("integer", "number"):
        return Field(f"json{place}", kind, [], None)
    example = _example(schema, argument.schema, _DEEPEST_EXAMPLE)
    return Field(f"json{place}", "JSON", [], "" if example is None else _json(example))


def read(given: Mapping[str, str], required: int) -> list[Any]:
    """Optional arguments that are left empty at the end keep their defaults."""
    if "input" in given:
        values: list[Any] = _parse(f"[{given['input']}]", "the input")
        return values
    typed: list[tuple[str, str]] = []
    for place in count():
        if not (kinds := [kind for kind in ("text", "json") if f"{kind}{place}" in given]):
            break
        typed.append((kinds[0], given[f"{kinds[0]}{place}"]))
    while len(typed) > required and not typed[-1][1]:
        typed.pop()
    if not all(text for _, text in typed[required:]):
        raise InvalidArgument("an optional argument can be left out only with all those after it")
    return [
        text if kind == "text" else _parse(text, f"argument {place}")
        for place, (kind, text) in enumerate(typed, 1)
    ]


def _parse(text: str, what: str) -> Any:
    try:
        return msgspec.json.Decoder(float_hook=exact_number).decode(text)
    except ValueError, RecursionError:
        raise InvalidArgument(
            f'{what} is not JSON: write "text" in straight double quotes, a number as 1234.5,'
            " and true, false or null in small letters"
        ) from None


def _json(value: object) -> str:
    return json.dumps(value, indent=2, ensure_ascii=False)


def _resolved(schema: object, root: dict[str, Any]) -> dict[str, Any]:
    """A worker wrote the schema, so nothing about its shape is assumed."""
    if isinstance(schema, dict) and isinstance(named := root.get("$defs"), dict):
        schema = named.get(str(schema.get("$ref")).rpartition("/")[2], schema)
    return schema if isinstance(schema, dict) else {}


def _example(schema: dict[str, Any], root: dict[str, Any], depth: int) -> object:
    if "default" in schema:
        return schema["default"]
    if isinstance(values := schema.get("enum"), list) and values:
        return values[0]
    if depth and isinstance(members := schema.get("properties"), dict):
        return {k: _example(_resolved(v, root), root, depth - 1) for k, v in members.items()}
    return _EXAMPLES.get(str(schema.get("type")))
