"""Work on every run of a namespace goes in short calls, each of which says where it stopped."""

import time
from collections.abc import Iterator
from typing import Annotated

import msgspec

from perdure.api.errors import InvalidArgument
from perdure.core.literals import LARGEST
from perdure.operator.page_tokens import token_bytes, token_text

CALL_S = 2.0


type _Number = Annotated[int, msgspec.Meta(ge=0, le=LARGEST)]
type _Text = Annotated[str, msgspec.Meta(pattern="^[^\\x00]*$")]


class Cursor(msgspec.Struct, array_like=True):
    """After which run, by ID alone or in the order of the summaries."""

    by_start: bool = False
    started_at: _Number = 0
    run_id: _Text = ""
    runs_done: _Number = 0

    def __str__(self) -> str:
        return token_text(msgspec.json.encode(self)) or ""

    @classmethod
    def read(cls, text: str) -> Cursor:
        try:
            return msgspec.json.decode(token_bytes(text), type=cls) if text else cls()
        except InvalidArgument, msgspec.DecodeError, UnicodeError:
            raise InvalidArgument("cursor is not one that this server issued") from None


def turns() -> Iterator[None]:
    """One turn, and more until the call has had its time."""
    ends_at = time.monotonic() + CALL_S
    yield
    while time.monotonic() < ends_at:
        yield
