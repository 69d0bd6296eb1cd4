"""An operation is one typed function, written once for every front.

Its arguments are those of the function, after the `Desk`. Over HTTP they come from the path, and
from the query of a GET or the JSON body of a POST. The OpenAPI description and the remote call are
derived alike. The CLI and the console hold an `Operator`, and cannot tell whether the engine is in
their own process.
"""

import inspect
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from decimal import Decimal
from functools import cached_property
from typing import (
    Any,
    Concatenate,
    Protocol,
    TypedDict,
    Unpack,
    get_type_hints,
)

import msgspec

from perdure.api.errors import InvalidArgument
from perdure.core import topology
from perdure.core.credentials import Role
lazy from perdure.operator.desk import Desk

type Function[**P, R] = Callable[Concatenate[Desk, P], Awaitable[R]]

ANY_NODE = tuple(topology.Role)
# Among arguments, a `Decimal` is a number that is kept as it was typed.
encode_arguments = msgspec.json.Encoder(decimal_format="number").encode


@dataclass(frozen=True, eq=False)
class Operation[**P, R]:
    find: Callable[[], Function[P, R]]
    # A `str` travels as plain text, and anything else as JSON.
    reply: type[R]
    # As in "GET /api/task-queues/{name}". Remote calls use the first.
    routes: tuple[str, ...]
    needs: Role = Role.READER
    served_by: tuple[topology.Role, ...] = (topology.Role.CONTROL_PLANE,)
    # It tells nothing of any one namespace, so a token for any of them will do.
    node_wide: bool = False
    # The argument that names what it acts on, for the audit trail. Empty for the namespace.
    # None if it changes nothing, or makes a call of the protocol, which keeps its own record.
    audits: str | None = None
    status: Callable[[R], int] = lambda _: 200

    @cached_property
    def function(self) -> Function[P, R]:
        return self.find()

    @property
    def name(self) -> str:
        return self.function.__name__

    @cached_property
    def arguments(self) -> type[msgspec.Struct]:
        hints = get_type_hints(self.function, include_extras=True)
        fields = [
            (name, hints[name], msgspec.NODEFAULT if each.default is each.empty else each.default)
            for name, each in list(inspect.signature(self.function).parameters.items())[1:]
        ]
        name = f"{self.name.title().replace('_', '')}Arguments"
        return msgspec.defstruct(name, fields, kw_only=True, forbid_unknown_fields=True)

    def bind(self, *args: P.args, **kwargs: P.kwargs) -> dict[str, Any]:
        """A call's arguments, by name and as plain data. Only unnamed ones load the function."""
        names = self.arguments.__struct_fields__[: len(args)] if args else ()
        named = dict(zip(names, args, strict=True), **kwargs)
        given: dict[str, Any] = msgspec.to_builtins(named, builtin_types=[Decimal])
        try:
            encode_arguments(given)
        except UnicodeEncodeError as error:  # As from a terminal with another encoding.
            raise InvalidArgument(f"{error.object[:100]!r} is not valid UTF-8") from None
        return given

    def check(self, given: dict[str, Any]) -> dict[str, Any]:
        """Every argument, as the type that the function declares."""
        try:
            return msgspec.structs.asdict(msgspec.convert(given, self.arguments, strict=False))
        except msgspec.ValidationError as error:
            fault, _, place = str(error).replace("`", "").partition(" - at $.")
        if place:
            raise InvalidArgument(f"{place}: {fault[0].lower()}{fault[1:]}")
        names = ", ".join(self.arguments.__struct_fields__) or "none"
        raise InvalidArgument(f"{fault}; the arguments are: {names}")


class Terms(TypedDict, total=False):
    needs: Role
    served_by: tuple[topology.Role, ...]
    node_wide: bool
    audits: str
    status: Callable[[Any], int]


OPERATIONS: list[Operation[..., Any]] = []


def declare[**P, R](
    find: Callable[[], Function[P, R]], reply: type[R], *routes: str, **terms: Unpack[Terms]
) -> Operation[P, R]:
    """`find` returns the function, so that importing it can wait until it is needed."""
    OPERATIONS.append(made := Operation(find, reply, routes, **terms))
    return made


def operation[**P, R](
    *routes: str, **terms: Unpack[Terms]
) -> Callable[[Function[P, R]], Operation[P, R]]:
    """For a higher layer, which declares an operation where it defines the function."""

    def register(function: Function[P, R]) -> Operation[P, R]:
        return declare(lambda: function, get_type_hints(function)["return"], *routes, **terms)

    return register


class Operator(Protocol):
    """Performs operations in one namespace, or raises their `ServiceError`."""

    async def __call__[**P, R](
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...
