"""Search attributes: their names, their seven types, and how payloads hold their values.

- `check` validates what a caller sent. Outside a rule, its `custom` comes from
  `engine.search.custom_types`; a rule calls `check_for`, which finds the types by itself.
- `values_of` decodes checked attributes into what `conditions.matches` reads.
- `encode` makes the payload of an attribute that the engine sets. To put one on a run, call
  `properties.set_attributes`.

A checked payload names its own type, so that what is stored can be read without the registry.
"""

from collections.abc import Collection, Mapping
from enum import IntEnum
from math import isfinite
from typing import Any

import msgspec
from temporalio.api.common.v1 import Payload, SearchAttributes

from perdure.api.errors import InvalidArgument
from perdure.core import limits, literals
from perdure.core.records import Run
from perdure.core.workflow import NotLoaded, Workflow


class Type(IntEnum):
    """Named as in payloads, and numbered as the protocol's `IndexedValueType`."""

    Text = 1
    Keyword = 2
    Int = 3
    Double = 4
    Bool = 5
    Datetime = 6
    KeywordList = 7


type Types = Mapping[str, Type]
# The keywords that have only a few possible values, with those values.
type Choices = Mapping[str, Collection[str]]
# A Datetime is an `Instant`.
type Scalar = str | int | float | bool
type Value = Scalar | list[str]

# Facts of the run itself. `CloseTime` and those after it are null until the run closes.
SYSTEM: Types = {
    "WorkflowId": Type.Keyword,
    "RunId": Type.Keyword,
    "WorkflowType": Type.Keyword,
    "TaskQueue": Type.Keyword,
    "ExecutionStatus": Type.Keyword,
    "ParentWorkflowId": Type.Keyword,
    "ParentRunId": Type.Keyword,
    "RootWorkflowId": Type.Keyword,
    "RootRunId": Type.Keyword,
    "StartTime": Type.Datetime,
    "ExecutionTime": Type.Datetime,
    "CloseTime": Type.Datetime,
    "ExecutionDuration": Type.Int,
    "HistoryLength": Type.Int,
    "HistorySizeBytes": Type.Int,
    "StateTransitionCount": Type.Int,
}
# Held like custom attributes, and open to callers in every namespace.
PREDEFINED: Types = {
    "BatcherNamespace": Type.Keyword,
    "BatcherUser": Type.Keyword,
    "BinaryChecksums": Type.KeywordList,
    "BuildIds": Type.KeywordList,
    "TemporalChangeVersion": Type.KeywordList,
    "TemporalNamespaceDivision": Type.Keyword,
    "TemporalPauseInfo": Type.KeywordList,
    "TemporalReportedProblems": Type.KeywordList,
    "TemporalScheduledById": Type.Keyword,
    "TemporalScheduledStartTime": Type.Datetime,
    "TemporalSchedulePaused": Type.Bool,
}
# Held in the same way, but only the engine may set them.
MANAGED: Types = {
    "PerdureArchivedAt": Type.Datetime,
    "TemporalUsedWorkerDeploymentVersions": Type.KeywordList,
    "TemporalWorkerDeployment": Type.Keyword,
    "TemporalWorkerDeploymentVersion": Type.Keyword,
    "TemporalWorkflowVersioningBehavior": Type.Keyword,
}
BUILT_IN: Types = {**SYSTEM, **PREDEFINED, **MANAGED}
RESERVED_PREFIX = "Temporal"

# The values of `ExecutionStatus`, with the protocol's numbers.
STATUSES = {
    "Running": 1,
    "Completed": 2,
    "Failed": 3,
    "Canceled": 4,
    "Terminated": 5,
    "ContinuedAsNew": 6,
    "TimedOut": 7,
    "Paused": 8,
}
CHOICES: Choices = {
    "ExecutionStatus": STATUSES,
    "TemporalWorkflowVersioningBehavior": ("Pinned", "AutoUpgrade"),
}
# Temporal fills these in and the engine does not, so a filter on them would wrongly find nothing.
UNFILLED = ("BinaryChecksums", "BuildIds")

# Older SDKs wrap every value in a list.
_DECODERS: dict[Type, msgspec.json.Decoder[Any]] = {
    Type.Text: msgspec.json.Decoder(str | list[str]),
    Type.Keyword: msgspec.json.Decoder(str | list[str]),
    Type.Int: msgspec.json.Decoder(int | list[int]),
    Type.Double: msgspec.json.Decoder(float | list[float]),
    Type.Bool: msgspec.json.Decoder(bool | list[bool]),
    Type.Datetime: msgspec.json.Decoder(str | list[str]),
    Type.KeywordList: msgspec.json.Decoder(list[str]),
}


def check(attributes: SearchAttributes, custom: Types) -> None:
    """Refuse unknown names, wrong types and excess. Mark each payload with its type."""
    check_size(attributes)
    for name, payload in attributes.indexed_fields.items():
        kind = PREDEFINED.get(name) or custom.get(name)
        if name in SYSTEM or name in MANAGED:
            raise InvalidArgument(f"{name} attribute can't be set in SearchAttributes")
        if kind is None:
            raise InvalidArgument(
                f"search attribute {literals.excerpt(name)} is not defined; register it first"
            )
        if (size := len(payload.data)) > limits.ATTRIBUTE_VALUE_BYTES:
            raise InvalidArgument(
                f"search attribute {name} value size {size} exceeds size limit"
                f" {limits.ATTRIBUTE_VALUE_BYTES}"
            )
        try:
            decode(payload, kind)
        except ValueError as error:
            shown = literals.excerpt(payload.data.decode(errors="replace"))
            raise InvalidArgument(
                f"invalid value for search attribute {name} of type {kind.name}: {shown} ({error})"
            ) from None
        payload.metadata["type"] = kind.name.encode()


def check_for(workflow: Workflow, attributes: SearchAttributes, holder: Run | None = None) -> None:
    """`check`, within a rule and before its first change.

    A run may go on using an attribute that it holds, even if that has since been removed, and
    may keep its value if it has been registered anew with another type. SDKs carry attributes
    through continue-as-new unasked, so the run would otherwise be stuck.
    """
    custom = workflow.environment.attribute_types.get(workflow.namespace.id, {})
    if workflow.has_fresh_types:
        held = SearchAttributes.FromString(holder.details.search_attributes if holder else b"")
        types, asked = dict(custom), attributes.indexed_fields
        for name, payload in held.indexed_fields.items():
            is_kept = name in asked and asked[name].data == payload.data
            if name not in custom or (is_kept and not _fits(payload, custom[name])):
                types[name] = type_of(payload)
        check(attributes, types)
        return
    try:
        check(attributes, custom)
    except InvalidArgument:  # Another process may have registered the attribute a moment ago.
        raise NotLoaded(attribute_types=True) from None


def _fits(payload: Payload, kind: Type) -> bool:
    try:
        decode(payload, kind)
    except ValueError:
        return False
    return True


def check_size(attributes: SearchAttributes) -> None:
    if (count := len(attributes.indexed_fields)) > limits.ATTRIBUTES_PER_RUN:
        raise InvalidArgument(
            f"number of search attributes {count} exceeds limit {limits.ATTRIBUTES_PER_RUN}"
        )
    if (size := attributes.ByteSize()) > limits.ATTRIBUTES_BYTES:
        raise InvalidArgument(
            f"total size of search attributes {size} exceeds size limit {limits.ATTRIBUTES_BYTES}"
        )


def check_new_name(name: str) -> None:
    if not name or name != name.strip() or not name.isprintable() or "`" in name:
        raise InvalidArgument(
            f"{literals.excerpt(name)!r} cannot name a search attribute: a name is printable text"
            " without a backquote, and without a space at either end"
        )
    if (size := len(name.encode())) > limits.ATTRIBUTE_NAME_BYTES:
        raise InvalidArgument(
            f"a search attribute's name is {size} bytes long;"
            f" the limit is {limits.ATTRIBUTE_NAME_BYTES}"
        )
    if name in BUILT_IN or name.startswith(RESERVED_PREFIX):
        raise InvalidArgument(f"Search attribute {name} is reserved by system.")


def means_removal(payload: Payload) -> bool:
    encoding = payload.metadata.get("encoding")
    return encoding == b"binary/null" or (
        encoding == b"json/plain" and payload.data.strip() in (b"null", b"[]")
    )


def type_of(payload: Payload) -> Type:
    return Type[payload.metadata["type"].decode()]


def decode(payload: Payload, kind: Type) -> Value | None:
    """Raise `ValueError` unless the payload holds a value of this type, or none."""
    if means_removal(payload):
        return None
    if payload.metadata.get("encoding") != b"json/plain":
        raise ValueError("its encoding is not json/plain")
    value: Any = _DECODERS[kind].decode(payload.data)
    if kind is not Type.KeywordList and isinstance(value, list):
        if len(value) != 1:
            raise ValueError("only a KeywordList holds several values")
        value = value[0]
    if kind is Type.Int and not literals.SMALLEST <= value <= literals.LARGEST:
        raise ValueError("it does not fit in 64 bits")
    if kind is Type.Double and not isfinite(value):
        raise ValueError("it is not a finite number")
    return literals.instant(value) if kind is Type.Datetime else value


def encode(kind: Type, value: Value | None) -> Payload:
    if value is None:
        return Payload(metadata={"encoding": b"binary/null", "type": kind.name.encode()})
    if kind is Type.Datetime and isinstance(value, int):
        value = literals.show_instant(value)
    metadata = {"encoding": b"json/plain", "type": kind.name.encode()}
    return Payload(metadata=metadata, data=msgspec.json.encode(value))


def values_of(attributes: SearchAttributes) -> dict[str, Value]:
    return {
        name: value
        for name, payload in attributes.indexed_fields.items()
        if (value := decode(payload, type_of(payload))) is not None
    }
