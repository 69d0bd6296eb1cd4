"""Kinds of option that many commands take, read as people type them."""

import re
from collections.abc import Sequence
from typing import Annotated, Any

from cyclopts import Parameter, Token, convert, validators

lazy from perdure.core import literals
lazy from perdure.core.time import SECOND


def _seconds(_: type, tokens: Sequence[Token]) -> float:
    text = tokens[0].value.strip()
    return literals.length(f"{text}s" if re.fullmatch(r"[0-9.]+", text) else text) / SECOND


def _unrounded(kind: Any, tokens: Sequence[Token]) -> Any:
    """Left to itself, the parser takes 1.5 for 2, and a thousand written as 1.000 for 1."""
    if "." in tokens[0].value:
        raise ValueError("write a whole number, with no point in it")
    return convert(kind, tokens)


WHOLE = Parameter(converter=_unrounded)
Flag = Annotated[bool, Parameter(negative=())]
# A number of them, or a duration such as 5m.
Seconds = Annotated[float, Parameter(converter=_seconds)]
Db = Annotated[str, Parameter(help="A SQLite file or a postgresql:// URL.")]
Json = Annotated[bool, Parameter(negative=(), help="Print JSON.")]
Port = Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))]
# It may be given more than once.
Repeated = Annotated[tuple[str, ...], Parameter(negative=())]
