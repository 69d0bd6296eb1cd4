"""Reading a filter: its names are looked up, and its values checked against their types.

`parse` serves anything that has typed attributes, be it runs, schedules or workers. See
`conditions` for what to do with the result.

As in SQL, a comparison with a null attribute fails, and so does its negation. A KeywordList or a
Text that is null counts as empty instead, so `Tags != 'a'` finds everything not tagged so.
"""

import difflib
import math
import re
import sys
from collections.abc import Collection
from typing import Any, Literal

lazy from lark import Token

from perdure.api.errors import InvalidArgument
from perdure.core import filter_syntax, limits, literals, versions
from perdure.core.attributes import (
    CHOICES,
    RESERVED_PREFIX,
    STATUSES,
    UNFILLED,
    Choices,
    Scalar,
    Type,
    Types,
)
from perdure.core.conditions import (
    ALWAYS,
    Attribute,
    Condition,
    Filter,
    OneOf,
    Order,
    Within,
    all_of,
    any_of,
    opposite,
)
from perdure.core.time import DAY

Clause = Literal["ORDER BY", "GROUP BY"]

_ESCAPES = {"0": "\0", "b": "\b", "n": "\n", "r": "\r", "t": "\t", "Z": "\x1a"}
_SYNONYMS = {"cancelled": "canceled", **{str(n): name.lower() for name, n in STATUSES.items()}}
_ENUM_PREFIX = re.compile("^(workflowexecutionstatus|workerstatus|versioningbehavior)")
_OF_VERSIONS = ("TemporalWorkerDeploymentVersion", "TemporalUsedWorkerDeploymentVersions")
# As nanoseconds these are early in 1970, so they were surely meant in a larger unit.
_COARSER_TIMES = range(10**9, 10**16)
_LAST_BEFORE_SURROGATES, _FIRST_AFTER_SURROGATES = "\ud7ff", "\ue000"


def parse(
    text: str, types: Types, *, allow: Collection[Clause] = (), choices: Choices = CHOICES
) -> Filter:
    """Raise `InvalidArgument` for any fault, or for a clause that the caller does not `allow`."""
    if not text.strip():
        return Filter()
    where, group_by, order_by = _children(filter_syntax.read(text))
    reader = _Reader(text, types, choices)
    return Filter(
        reader.condition(where) if where else ALWAYS,
        reader.order_by(_children(order_by), allow) if order_by else (),
        reader.group_by(_children(group_by), allow) if group_by else (),
    )


def names(text: str) -> set[str]:
    """The names that a filter uses, as it spells them."""
    if not text.strip():
        return set()
    trees = filter_syntax.read(text).iter_subtrees()
    tokens = [part for tree in trees for part in _children(tree) if isinstance(part, str)]
    return {token.strip("`") for token in tokens if _kind(token).endswith("NAME")}


class _Reader:
    def __init__(self, text: str, types: Types, choices: Choices) -> None:
        self._text = text
        self._types = types
        self._choices = choices
        self._tests = self._values = 0

    def condition(self, tree: Any, negated: bool = False, depth: int = 0) -> Condition:
        if depth > limits.FILTER_DEPTH:
            raise InvalidArgument(f"the filter is nested more than {limits.FILTER_DEPTH} deep")
        parts = _children(tree)
        if tree.data == "negation":
            return self.condition(parts[1], not negated, depth + 1)
        if tree.data in ("both", "either"):
            join = all_of if (tree.data == "both") != negated else any_of
            return join(*(self.condition(part, negated, depth + 1) for part in parts))

        name, modifier, *values = parts
        self._count(name, 1)
        attribute = self._attribute(name)
        if tree.data == "is_null":
            present = Within(attribute)
            return present if bool(modifier) != negated else opposite(present)
        operator = str(tree.data)
        if operator == "compare":
            operator = {"==": "=", "!=": "=", "<>": "="}.get(modifier, str(modifier))
            modifier = modifier in ("!=", "<>")
        test = self._test(name, attribute, operator, values)
        if bool(modifier) == negated:
            return test
        return opposite(test) if attribute.is_plural else all_of(Within(attribute), opposite(test))

    def order_by(self, keys: list[Any], allow: Collection[Clause]) -> tuple[Order, ...]:
        tokens, directions = zip(*map(_children, keys), strict=True)
        kinds = set(Type) - {Type.Text, Type.KeywordList}
        attributes = self._keys("ORDER BY", list(tokens), allow, kinds)
        return tuple(
            Order(attribute, bool(direction) and direction.type == "DESC")
            for attribute, direction in zip(attributes, directions, strict=True)
        )

    def group_by(self, tokens: list[Any], allow: Collection[Clause]) -> tuple[Attribute, ...]:
        return self._keys("GROUP BY", tokens, allow, {Type.Keyword, Type.Int, Type.Bool})

    def _keys(
        self, clause: Clause, tokens: list[Token], allow: Collection[Clause], kinds: set[Type]
    ) -> tuple[Attribute, ...]:
        if clause not in allow:
            raise self._fault(tokens[0], f"this call does not take {clause}")
        if len(tokens) > limits.FILTER_KEYS:
            raise self._fault(tokens[-1], f"{clause} takes at most {limits.FILTER_KEYS} attributes")
        attributes = tuple(map(self._attribute, tokens))
        for token, (name, kind) in zip(tokens, attributes, strict=True):
            if kind not in kinds:
                raise self._fault(token, f"cannot {clause} {name}, which is of type {kind.name}")
        return attributes

    def _test(
        self, name: Token, attribute: Attribute, operator: str, tokens: list[Token]
    ) -> Condition:
        if operator not in _operators(attribute, self._choices):
            shown = "IN" if operator == "among" else operator.upper()
            raise self._fault(
                name, f"{shown} does not apply to {attribute.name}, of type {attribute.type.name}"
            )
        values = [self._value(attribute, operator, token) for token in tokens]
        kind = attribute.type
        ends = list(map(_end_of, tokens, values, strict=True)) if kind is Type.Datetime else values
        first, last = values[0], ends[-1]
        match operator:
            case "=" if kind is Type.Text:
                return self._search(tokens[0], attribute, str(first))
            case "=" | "among" if ends != values:
                self._count(name, len(values) - 1)
                periods = zip(values, ends, strict=True)
                return any_of(*(Within(attribute, low, _above(kind, end)) for low, end in periods))
            case "=" | "among":
                exact = (value for value in values if _at_least(kind, value) == value)
                return OneOf(attribute, tuple(dict.fromkeys(_at_least(kind, v) for v in exact)))
            case "starts_with":
                return Within(attribute, first, _after_prefix(str(first)))
            case "between":
                return Within(attribute, _at_least(kind, first), _above(kind, last))
            case ">=" | ">":
                return Within(attribute, (_above if operator == ">" else _at_least)(kind, first))
            case _:
                high = _at_least(kind, first) if operator == "<" else _above(kind, last)
                return Within(attribute, high=high)

    def _search(self, token: Token, attribute: Attribute, text: str) -> Condition:
        """Any of the words will do, but something like "order-17" must be there whole."""
        phrases = [words for part in text.split() if (words := literals.words(part))]
        if not phrases:
            raise self._fault(token, f"there is no word to look for in {attribute.name}")
        self._count(token, sum(map(len, phrases)) - 1)
        return any_of(*(all_of(*(OneOf(attribute, (w,)) for w in words)) for words in phrases))

    def _count(self, token: Token, tests: int) -> None:
        self._tests += tests
        if self._tests > limits.FILTER_TESTS:
            raise self._fault(
                token, f"a filter has at most {limits.FILTER_TESTS} comparisons; IN counts as one"
            )

    def _attribute(self, token: Token) -> Attribute:
        name = token.strip("`")
        found = [name]
        if name not in self._types:
            found = [known for known in self._types if _loosely(known) == _loosely(name)]
        if len(found) == 1:
            if found[0] in UNFILLED:
                hint = "find runs by TemporalWorkerDeploymentVersion instead"
                raise self._fault(token, f"Perdure does not fill in {found[0]}; {hint}")
            return Attribute(found[0], self._types[found[0]])
        shown = literals.excerpt(name)
        close = found or difflib.get_close_matches(shown, self._types, 1, 0.7)
        hint = f"; did you mean {' or '.join(sorted(close))}?" if close else ""
        raise self._fault(token, f"{shown} is not a valid search attribute{hint}")

    def _value(self, attribute: Attribute, operator: str, token: Token) -> Scalar:
        self._values += 1
        if self._values > limits.FILTER_VALUES:
            raise self._fault(token, f"a filter has at most {limits.FILTER_VALUES} values")
        try:
            value = _literal(attribute, token, self._choices)
            # Some replies spell a version "deployment.build", and people copy it from there.
            is_version = attribute.name in _OF_VERSIONS and operator in ("=", "among")
            return versions.read_legacy(str(value)) if is_version and value else value
        except (ValueError, InvalidArgument) as error:
            problem = f"invalid value for {attribute.name}, of type {attribute.type.name}: {error}"
            raise self._fault(token, problem) from None

    def _fault(self, token: Token, problem: str) -> InvalidArgument:
        return filter_syntax.fault(self._text, token.start_pos or 0, problem)


def _children(tree: Any) -> list[Any]:
    """The grammar fixes what each child is, which lark's types cannot say."""
    return list(tree.children)


def _kind(token: Any) -> str:
    return str(token.type)


def _loosely(name: str) -> str:
    return name.casefold().removeprefix(RESERVED_PREFIX.casefold())


def _operators(attribute: Attribute, choices: Choices) -> Collection[str]:
    if attribute.type is Type.Text:
        return ("=",)
    if attribute.type in (Type.KeywordList, Type.Bool) or attribute.name in choices:
        return ("=", "among")
    ordered = ("=", "among", "<", "<=", ">", ">=", "between")
    return (*ordered, "starts_with") if attribute.type is Type.Keyword else ordered


def _literal(attribute: Attribute, token: Token, choices: Choices) -> Scalar:
    name, kind = attribute
    quoted = token.type == "STRING"
    text = _unquote(token) if quoted else str(token)
    if name in choices:
        return _choice(text, choices[name])
    if kind is Type.Bool:
        if text.lower() not in ("true", "false"):
            raise ValueError("write true or false")
        return text.lower() == "true"
    if kind is Type.Datetime:
        return literals.instant(text) if quoted else _unix_time(text)
    if name == "ExecutionDuration" and quoted:
        return literals.span(text)
    if kind in (Type.Int, Type.Double):
        return float(_number(text)) if kind is Type.Double else _number(text)
    if not quoted:
        raise ValueError("put it in quotes")
    return text


def _choice(text: str, choices: Collection[str]) -> str:
    spelling = _ENUM_PREFIX.sub("", re.sub(r"[\s_-]", "", text.lower()))
    for choice in choices:
        if choice.lower() == _SYNONYMS.get(spelling, spelling):
            return choice
    raise ValueError(f"it is one of {', '.join(choices)}")


def _unix_time(text: str) -> int:
    if (number := int(_number(text))) in _COARSER_TIMES:
        raise ValueError("a number counts nanoseconds; write a time as '2026-01-31T09:30:00Z'")
    return literals.to_microsecond(number)


def _end_of(token: Token, time: Any) -> Any:
    """The last instant that a time takes in. A date alone lasts all day."""
    return time + DAY - 1 if token.type == "STRING" and literals.is_date(_unquote(token)) else time


def _number(text: str) -> int | float:
    try:
        number = int(text) if re.fullmatch(r"\s*[-+]?[0-9]{1,30}\s*", text) else float(text)
    except ValueError:
        raise ValueError("it is not a number") from None
    if not math.isfinite(number):
        raise ValueError("it is not a finite number")
    return number


def _unquote(token: str) -> str:
    quote = token[0]
    if not quote.isascii():
        return token[1:-1]
    return re.sub(
        rf"\\(.)|{quote}{quote}",
        lambda found: quote if found[1] is None else _ESCAPES.get(found[1], found[1]),
        token[1:-1],
        flags=re.DOTALL,
    )


def _at_least(kind: Type, value: Any) -> Any:
    """The first value of this type that is not below the literal."""
    return math.ceil(value) if kind is Type.Int else value


def _above(kind: Type, value: Any) -> Any:
    """The first value of this type that is above the literal."""
    if kind is Type.Keyword:
        return value + "\0"
    return math.nextafter(value, math.inf) if kind is Type.Double else math.floor(value) + 1


def _after_prefix(prefix: str) -> str | None:
    """The first text that is above everything with this prefix."""
    stem = prefix.rstrip(chr(sys.maxunicode))
    if not stem:
        return None
    if stem[-1] == _LAST_BEFORE_SURROGATES:
        return stem[:-1] + _FIRST_AFTER_SURROGATES
    return stem[:-1] + chr(ord(stem[-1]) + 1)
