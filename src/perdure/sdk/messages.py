"""Typed names for signals, queries and updates, shared by a workflow and its callers."""

import typing
from collections.abc import Callable
from functools import cached_property
from typing import Any, ClassVar

from temporalio.api.common.v1 import Payloads

from perdure.sdk.errors import DefinitionError
from perdure.sdk.options import text
from perdure.sdk.payloads import UNTYPED, Converter, Signature, converter_for


class _Message:
    noun: ClassVar[str]

    def __init__(self, name: str) -> None:
        self.name = text(f"the name of a {self.noun}", name)

    def __str__(self) -> str:
        return f"{self.noun} {self.name!r}"

    @property
    def _types(self) -> tuple[Any, ...]:
        # `Signal[bool]("x")` learns of `bool` only after `__init__` has returned.
        types = typing.get_args(getattr(self, "__orig_class__", None))
        if not types:
            kind = type(self).__name__
            raise DefinitionError(f"{self} needs its types, as in {kind}[int]({self.name!r})")
        return types


class Signal[T](_Message):
    """A value sent to a workflow: `decision = Signal[bool]("decision")`."""

    noun = "signal"
    # Never set. With it, type checkers hold both ends of a message to exactly the declared type.
    _exactly: Callable[[T], T]

    @cached_property
    def converter(self) -> Converter:
        return converter_for(self._types[0])

    @cached_property
    def signature(self) -> Signature:
        return Signature.of_types(str(self), self._types, Any)


class _Request(_Message):
    @cached_property
    def signature(self) -> Signature:
        return Signature.of_types(str(self), self._types[:-1], self._types[-1])


class Query[*Args, R](_Request):
    """A question to a workflow. Its types are the arguments, then the result: `Query[str]`."""

    noun = "query"
    _exactly: Callable[[R], R]


class Update[*Args, R](_Request):
    """A change that answers. Its types are the arguments, then the result: `Update[str, int]`."""

    noun = "update"
    _exactly: Callable[[R], R]


def name_of(message: _Message | str) -> str:
    return message.name if isinstance(message, _Message) else text("a name", message)


def write_signal[T](signal: Signal[T] | str, value: T, into: Payloads) -> None:
    """No value is sent as no argument, which is what other SDKs' bare handlers take."""
    if isinstance(signal, Signal):
        signal.converter.write(value, into, str(signal))
    elif value is not None:
        UNTYPED.write(value, into, f"signal {signal!r}")
