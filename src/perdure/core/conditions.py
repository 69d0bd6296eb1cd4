"""What a filter means, once `filters.parse` has read it.

The whole language comes down to five kinds of condition, each plainly true or false. `matches`
decides one for anything that can be described as a dict, and `store.search` turns one into SQL
for runs:

    wanted = filters.parse(request.query, {"ScheduleId": Type.Keyword, **custom})
    matches(wanted.condition, {"ScheduleId": "nightly", **attributes.values_of(stored)})
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple, assert_never

from perdure.core import literals
from perdure.core.attributes import SYSTEM, Scalar, Type, Value


class Attribute(NamedTuple):
    name: str
    type: Type

    @property
    def is_plural(self) -> bool:
        return self.type in (Type.KeywordList, Type.Text)


@dataclass(frozen=True, slots=True)
class OneOf:
    """The attribute has one of these values. A list may have it among others, and a text too."""

    attribute: Attribute
    values: tuple[Scalar, ...]


@dataclass(frozen=True, slots=True)
class Within:
    """The attribute has a value, and `low <= value < high` as far as those are given."""

    attribute: Attribute
    low: Any = None
    high: Any = None


@dataclass(frozen=True, slots=True)
class Not:
    part: OneOf | Within


@dataclass(frozen=True, slots=True)
class And:
    parts: tuple[Condition, ...] = ()


@dataclass(frozen=True, slots=True)
class Or:
    parts: tuple[Condition, ...] = ()


type Condition = OneOf | Within | Not | And | Or
ALWAYS = And()


class Order(NamedTuple):
    attribute: Attribute
    descending: bool = False


@dataclass(frozen=True, slots=True)
class Filter:
    condition: Condition = ALWAYS
    order_by: tuple[Order, ...] = ()
    group_by: tuple[Attribute, ...] = ()


def system(name: str) -> Attribute:
    """One of the attributes that every run has."""
    return Attribute(name, SYSTEM[name])


def equals(name: str, *values: str) -> Condition:
    """The system attribute has one of these values."""
    return OneOf(system(name), values)


STATUS, START_TIME, CLOSE_TIME = map(system, ("ExecutionStatus", "StartTime", "CloseTime"))
RUNNING = OneOf(STATUS, ("Running",))


def matches(condition: Condition, values: Mapping[str, Value | None]) -> bool:
    """Decide a condition. An attribute is null if it is missing, None or an empty list."""
    match condition:
        case And(parts):
            return all(matches(part, values) for part in parts)
        case Or(parts):
            return any(matches(part, values) for part in parts)
        case Not(part):
            return not matches(part, values)
        case OneOf(attribute, wanted):
            return any(held in wanted for held in members(attribute, values.get(attribute.name)))
        case Within(attribute, low, high):
            return any(
                (low is None or low <= held) and (high is None or held < high)
                for held in members(attribute, values.get(attribute.name))
            )
        case _:
            assert_never(condition)


def members(attribute: Attribute, value: Value | None) -> Sequence[Scalar]:
    """The values by which an attribute is found."""
    if value is None:
        return ()
    if isinstance(value, list):
        return value
    if attribute.type is Type.Text:
        return literals.words(str(value)) or [""]  # Without a word, it is still not null.
    if attribute.type is Type.Datetime:
        return (literals.to_microsecond(int(value)),)
    return (value,)


def all_of(*parts: Condition) -> Condition:
    flat = [inner for part in parts for inner in conjuncts(part)]
    return flat[0] if len(flat) == 1 else And(tuple(flat))


def any_of(*parts: Condition) -> Condition:
    flat = [inner for part in parts for inner in (part.parts if type(part) is Or else (part,))]
    return flat[0] if len(flat) == 1 else Or(tuple(flat))


def conjuncts(condition: Condition) -> tuple[Condition, ...]:
    return condition.parts if type(condition) is And else (condition,)


def opposite(condition: Condition) -> Condition:
    match condition:
        case And(parts):
            return any_of(*map(opposite, parts))
        case Or(parts):
            return all_of(*map(opposite, parts))
        case Not(part):
            return part
        case _:
            return Not(condition)


def names_in(condition: Condition) -> set[str]:
    match condition:
        case And(parts) | Or(parts):
            return {name for part in parts for name in names_in(part)}
        case Not(part):
            return {part.attribute.name}
        case _:
            return {condition.attribute.name}
