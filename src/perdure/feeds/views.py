"""Reading a projection, together with how far it can be trusted."""

from collections.abc import AsyncIterator, Iterable
from typing import Any, Self

import msgspec

from perdure.core.time import SECOND, Instant
from perdure.feeds import generations
from perdure.feeds.events import Unknown
from perdure.feeds.generations import Generation, Stage
from perdure.feeds.home import FeedState, Home, past
from perdure.feeds.reports import Doubt, Freshness
from perdure.feeds.tables import Table, name_of, terms_of
from perdure.operator.reports import moment_if_any
from perdure.store.database import Plan

PAGE = 1000


def freshness_of(state: FeedState, live: Generation, now: Instant) -> Freshness:
    progress = live.progress
    # An empty replica may have been begun anew, further back, since the projector last looked.
    current_at = min(progress.current_at, state.caught_up_at)
    lag = max(0, now - current_at) if current_at else None
    doubts = {
        Doubt.PARTIAL: state.is_partial,
        Doubt.NEVER_CAUGHT_UP: lag is None,
        Doubt.BEHIND: lag is not None and lag > state.max_lag,
        Doubt.STOPPED: progress.fault is not None,
    }
    return Freshness(
        [doubt for doubt, applies in doubts.items() if applies],
        live.version,
        progress.event_id,
        moment_if_any(current_at),
        None if lag is None else round(lag / SECOND, 3),
    )


class View:
    """For one question, not for keeping: its records are at least as new as `freshness` says."""

    def __init__(self, home: Home, live: Generation | None, freshness: Freshness) -> None:
        self._home = home
        self._live = live
        self.freshness = freshness

    @classmethod
    async def open(cls, home: Home, projector: str) -> Self:
        read = home.node.database.read
        live = generations.pick(await read(generations.load(home)), projector, Stage.LIVE)
        if live is None:
            return cls(home, None, Freshness([Doubt.NOT_BUILT]))
        state, _ = await read(home.load())
        return cls(home, live, freshness_of(state, live, home.now()))

    async def get[R](self, table: Table[R], key: str) -> R | None:
        return (await self.get_many(table, [key])).get(key)

    async def get_many[R](self, table: Table[R], keys: Iterable[str]) -> dict[str, R]:
        """Keys without a record are left out."""
        if not self._live:
            return {}
        prefix = _prefix(self._live, table)
        wanted = {prefix + _bytes(key) for key in keys}
        plan = generations.records(self._home, self._live.id, wanted)
        return _decoded(table, await self._fetch(plan))

    async def find[R](self, table: Table[R], /, **lookup: str | int) -> dict[str, R]:
        """The records with this value, in key order: `await view.find(firms, town="Brno")`."""
        [(name, value)] = lookup.items()
        if name not in table.lookups:
            raise TypeError(f"the table {table.name!r} has no look-up {name!r}")
        if not (live := self._live):
            return {}
        term = _prefix(live, table, name) + _bytes(str(value))

        def page(after: bytes) -> Plan[dict[bytes, bytes | None]]:
            keys = yield from generations.keys_with(self._home, live.id, term, after, PAGE)
            rows = yield from generations.records(self._home, live.id, keys)
            # A record may have lost the value between the two statements.
            return {key: rows[key] if term in terms_of(rows[key]) else None for key in keys}

        found: dict[str, R] = {}
        after = b""
        while True:
            rows = await self._fetch(page(after))
            found |= _decoded(table, rows)
            if len(rows) < PAGE:
                return found
            after = max(rows)

    async def items[R](self, table: Table[R], prefix: str = "") -> AsyncIterator[tuple[str, R]]:
        """The records whose keys begin with `prefix`, in key order."""
        if not (live := self._live):
            return
        least = _prefix(live, table) + _bytes(prefix)
        bound = past(least)
        while True:
            plan = generations.records_between(self._home, live.id, least, bound, PAGE)
            rows = await self._fetch(plan)
            for item in _decoded(table, rows).items():
                yield item
            if len(rows) < PAGE:
                return
            least = max(rows) + b"\0"

    async def _fetch(self, plan: Plan[dict[bytes, bytes | None]]) -> dict[bytes, bytes | None]:
        def checked() -> Plan[dict[bytes, bytes | None]]:
            rows = yield from plan
            # Afterwards, as rows that a purge took would otherwise pass for absent.
            for each in (yield from generations.load(self._home)):
                if self._live and each.id == self._live.id and each.stage is not Stage.PURGING:
                    return rows
            raise Unknown("the projection was replaced while this view was open; open another")

        return await self._home.node.database.read(checked())


def _prefix(live: Generation, table: Table[Any], lookup: str | None = None) -> bytes:
    """By the stored generation's numbering, which may be another version's than the reader's."""
    try:
        numbers = [list(live.shape).index(table.name)]
        return bytes(
            numbers if lookup is None else [*numbers, live.shape[table.name].index(lookup)]
        )
    except ValueError:
        what = f"table {table.name!r}" + (f" with the look-up {lookup!r}" if lookup else "")
        raise Unknown(f"version {live.version} of {live.projector!r} has no {what}") from None


def _decoded[R](table: Table[R], rows: dict[bytes, bytes | None]) -> dict[str, R]:
    try:
        return {name_of(key): table.read(stored) for key, stored in rows.items() if stored}
    except msgspec.DecodeError as error:
        raise Unknown(f"a record of {table.name!r} is from another version: {error}") from None


def _bytes(text: str) -> bytes:
    return text.encode(errors="surrogatepass")  # Such a key is never stored, so it finds nothing.
