"""What the store asks of a database.

A query is written as a *plan*: a generator that yields statements and is sent their results. It
does no I/O itself, so SQLite can run a whole plan on its thread in one hop, and PostgreSQL can
run the same plan on the event loop.

SQL is the dialect that both share, with `$1` parameters. A statement may also take many rows at
once, which it reads as the table `given`.
"""

from collections.abc import Generator, Sequence
from contextlib import AbstractAsyncContextManager
from typing import Any, NamedTuple, Protocol

from perdure.core.time import Instant

type Row = Sequence[Any]


class Statement(NamedTuple):
    sql: str
    args: Sequence[object] = ()
    # The columns of `given`, as "name type, name type". The first is never NULL.
    columns: str = ""
    given: Sequence[Row] = ()
    # Reply with the number of rows written, rather than with rows.
    counts: bool = False


class Prize(NamedTuple):
    """A write whose `given` is the winners' shares. There is a share for each entrant of a race."""

    sql: str
    columns: str
    shares: Sequence[Sequence[Row]]
    # Most races have no share of it.
    is_rare: bool = False


class Race(NamedTuple):
    """Writes that are made only for the entrants who win, in as few round trips as may be.

    Its result is the set of keys that the bids and the check returned, and the rider's rows. No
    part of it may touch another's rows, or depend on seeing them.
    """

    key_columns: str
    entrants: Sequence[Row]
    # Each ends in RETURNING the key, and writes a row for each given one that wins. They lock rows
    # in this order.
    bids: Sequence[Statement]
    # Selects the winners once the bids are made, for a database on which RETURNING is slow.
    recount: Statement
    prizes: Sequence[Prize]
    # Selects more keys, to save a round trip of its own.
    check: Statement
    # Selects rows of any shape, for the same reason.
    rider: Statement
    # The transaction has nothing after it. So if it is also the first step, it needs no BEGIN.
    is_last: bool


type Step = Statement | Race
type Plan[T] = Generator[Step, Any, T]


def fetch(sql: str, *args: object, columns: str = "", given: Sequence[Row] = ()) -> Plan[list[Row]]:
    if columns and not given:
        return []
    rows: list[Row] = yield Statement(sql, args, columns, given)
    return rows


def change(sql: str, *args: object, columns: str = "", given: Sequence[Row] = ()) -> Plan[int]:
    if columns and not given:
        return 0
    count: int = yield Statement(sql, args, columns, given, counts=True)
    return count


def in_turn(*plans: Plan[None]) -> Plan[None]:
    for plan in plans:
        yield from plan


class Runner(Protocol):
    async def __call__[T](self, plan: Plan[T], /) -> T: ...


class Database(Protocol):
    """Every method raises `Unavailable` if the database does not answer."""

    # Says which database this is, without any password.
    name: str

    async def read[T](self, plan: Plan[T]) -> T:
        """Run look-ups by key. Each statement sees one consistent state."""
        ...

    async def search[T](self, plan: Plan[T]) -> T:
        """Run reads that may be slow, without holding up look-ups."""
        ...

    async def write[T](self, plan: Plan[T]) -> T:
        """Run a plan as one transaction, and return once that is durable."""
        ...

    def transaction(self) -> AbstractAsyncContextManager[Runner]:
        """Like `write`, for several plans with decisions between them."""
        ...

    async def others_wrote(self) -> None:
        """Return when another process may have committed since the last such return."""
        ...

    async def check(self) -> Instant:
        """Confirm that the database takes writes, and return its time."""
        ...

    async def reclaim(self) -> int:
        """Give back the space of deleted rows, holding up no write. Return the bytes saved."""
        ...

    async def close(self) -> None: ...
