"""The lease on scheduler duty, and the fence that its holder's writes must pass."""

from collections.abc import Callable
from typing import NamedTuple

from perdure.api.errors import Unavailable
from perdure.core.time import Instant
from perdure.store.database import Plan, change, fetch

# A holder that is paused with the row locked must lose the lock before its lease runs out.
BRIEFLY = "set_config('idle_in_transaction_session_timeout', '4s', true)"


class Lease(NamedTuple):
    term: int
    expires_at: Instant
    # Empty if nobody holds it.
    host: str
    pid: int


VACANT = Lease(0, 0, "", 0)


class Fence:
    """One term of duty. Once a later one has been seen, it is broken for good."""

    def __init__(self, term: int) -> None:
        self.term = term
        self.is_broken = False

    def holds(self) -> Plan[bool]:
        """The lock keeps the duty from moving until this transaction has ended."""
        query = f"SELECT {BRIEFLY} FROM duties WHERE name = 'scheduler' AND term = $1 FOR UPDATE"
        if not (yield from fetch(query, self.term)):
            self.is_broken = True
        return not self.is_broken

    def guard[T](self, plan: Plan[T]) -> Plan[T]:
        yield from self.holds()
        self._check()
        return (yield from plan)

    def around[**P, T](self, rule: Callable[P, T]) -> Callable[P, T]:
        """For a write path that decides again when `holds` has failed."""

        def fenced(*args: P.args, **kwargs: P.kwargs) -> T:
            self._check()
            return rule(*args, **kwargs)

        return fenced

    def _check(self) -> None:
        if self.is_broken:
            raise Unavailable("scheduler duty has moved to another process")


def load() -> Plan[Lease]:
    [row] = yield from fetch(
        "SELECT term, expires_at, host, pid FROM duties WHERE name = 'scheduler'"
    )
    return Lease(*row)


def replace(old: Lease, new: Lease) -> Plan[bool]:
    """Fails if the lease has been renewed or taken since `old` was read."""
    yield from fetch(f"SELECT {BRIEFLY}")
    changed = yield from change(
        "UPDATE duties SET term = $1, expires_at = $2, host = $3, pid = $4"
        " WHERE name = 'scheduler' AND term = $5 AND expires_at = $6",
        *(*new, old.term, old.expires_at),
    )
    return changed == 1
