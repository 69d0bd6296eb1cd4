"""The signals, queries and updates that a run has declared, for operators' forms.

Code declares them by handling them, so a run's contract grows as its code reaches each one.
"""

import inspect
from contextlib import suppress
from typing import Any, Literal, TypeAliasType

import msgspec
from google.protobuf import json_format
from temporalio.api.common.v1 import Payload
from temporalio.api.query.v1 import WorkflowQueryResult
from temporalio.api.sdk.v1 import WorkflowMetadata

from perdure.api.contracts import CONTRACT_BYTES, Argument, Command, Contract
from perdure.sdk.errors import DefinitionError
from perdure.sdk.payloads import Converter
lazy from perdure.sdk.inbox import Handler

Kind = Literal["signals", "queries", "updates"]

# Code that makes names up as it goes must not make each step dearer than the last.
MOST_COMMANDS = 100
REMEMBERED = 1024

# Working out a schema costs more than a step, and every run of a workflow has the same ones.
_commands: dict[object, tuple[Command, bytes]] = {}


class Declarations:
    def __init__(self) -> None:
        self._sources: dict[tuple[Kind, str], Handler | Converter] = {}
        self.has_news = True  # Even that there are none.

    def add(self, kind: Kind, name: str, source: Handler | Converter) -> None:
        if (kind, name) not in self._sources and len(self._sources) < MOST_COMMANDS:
            self._sources[kind, name] = source
            self.has_news = True

    def send(self, into: WorkflowQueryResult) -> None:
        """If the schemas are too large to be kept, the names go alone."""
        self.has_news = False
        if not self._sources:
            return
        described = self._described()
        data = _encode({k: [msgspec.Raw(d) for _, d in each] for k, each in described.items()})
        if len(data) > CONTRACT_BYTES:
            data = _encode({k: [Command(c.name) for c, _ in each] for k, each in described.items()})
        into.answer.payloads.add(data=data)

    def metadata(self, workflow_type: str) -> Payload:
        """The answer that Temporal's tools expect to the query for a workflow's handlers."""
        told = WorkflowMetadata()
        found = told.definition
        found.type = workflow_type
        lists = found.signal_definitions, found.query_definitions, found.update_definitions
        for definitions, commands in zip(lists, self._described().values(), strict=True):
            for command, _ in commands:
                definitions.add(name=command.name, description=command.description)
        kind = told.DESCRIPTOR.full_name.encode()
        metadata = {"encoding": b"json/protobuf", "messageType": kind}
        return Payload(metadata=metadata, data=json_format.MessageToJson(told).encode())

    def _described(self) -> dict[str, list[tuple[Command, bytes]]]:
        found: dict[str, list[tuple[Command, bytes]]] = {k: [] for k in Contract.__struct_fields__}
        for (kind, name), source in self._sources.items():
            found[kind].append(_remembered(name, source))
        return found


_encode = msgspec.json.Encoder().encode


def _remembered(name: str, source: Handler | Converter) -> tuple[Command, bytes]:
    key: object = name, source
    if not isinstance(source, Converter):
        key = name, source.declared, getattr(inspect.unwrap(source.function), "__code__", None)
    if (known := _commands.get(key)) is None:
        if len(_commands) >= REMEMBERED:
            _commands.clear()
        command = _describe(name, source)
        known = _commands[key] = command, _encode(command)
    return known


def _describe(name: str, source: Handler | Converter) -> Command:
    if isinstance(source, Converter):
        return Command(name, "", [_argument("value", source.annotation, required=True)])
    function = inspect.unwrap(source.function)
    is_own = hasattr(function, "__code__")  # Or else it is a built-in, or a partial.
    description = (inspect.getdoc(function) or "").partition("\n")[0] if is_own else ""
    if is_own or source.declared:
        with suppress(DefinitionError):  # Its callers are told of that.
            arguments = [
                _argument(each.name, each.annotation, required=each.default is each.empty)
                for each in source.signature.parameters
            ]
            return Command(name, description, arguments)
    return Command(name, description)


def _argument(name: str, annotation: Any, *, required: bool) -> Argument:
    try:
        if isinstance(annotation, TypeAliasType):
            return _argument(name, annotation.__value__, required=required)
        if hasattr(annotation, "model_json_schema"):
            schema = annotation.model_json_schema()
        else:
            schema = msgspec.json.schema(annotation)
        return Argument(name, required, msgspec.json.decode(_encode(schema)))
    except Exception:  # A form then takes any JSON. A want of schema must not hold up the run.
        return Argument(name, required)
