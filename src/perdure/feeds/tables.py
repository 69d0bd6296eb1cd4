"""A projection's tables, and the drafts in which a projector changes them.

A projector is plain synchronous code that reads and writes records in event order, yet no read
waits for the database. A batch is first run on the guess that every record not in memory is
absent. All the keys that it asked for are then fetched at once, and if a guess was wrong, the
batch runs again on what was found. That is why a projector must be a pure function.

An `update` asks for nothing until the batch has run, so a batch of them runs only once, and reads
and writes each record once.
"""

from collections.abc import Callable, Iterable
from copy import deepcopy
from typing import Any, overload

import msgspec

from perdure.feeds.home import encode

type Terms = str | int | Iterable[str | int | None] | None
KEY_BYTES = 1000
SMALL_RECORD_BYTES = 1000

_decode_terms = msgspec.msgpack.Decoder(tuple[msgspec.Raw, list[bytes]]).decode


class Table[R]:
    """Records of one type, under text keys: `Table("firms", Firm, town=lambda firm: firm.town)`.

    Each keyword is a look-up, which gives the value or values that a record is found by.
    """

    def __init__(self, name: str, record: type[R], /, **lookups: Callable[[R], Terms]) -> None:
        self.name = name
        self.lookups = dict(sorted(lookups.items()))
        # A record is stored with its terms, so that they can be removed with it.
        self._decode = msgspec.msgpack.Decoder(tuple[record, msgspec.Raw]).decode  # type: ignore[valid-type]

    def read(self, stored: bytes) -> R:
        record: R = self._decode(stored)[0]
        return record


def terms_of(stored: bytes | None) -> list[bytes]:
    return _decode_terms(stored)[1] if stored else []


def name_of(key: bytes) -> str:
    return key[1:].decode()


class Rows:
    """What one batch has learnt of the stored rows, and what its latest run did with them."""

    def __init__(self) -> None:
        self.stored: dict[bytes, bytes | None] = {}
        self.stored_keys: dict[bytes, list[bytes]] = {}
        # Off after a failure, which must be pinned on the event that caused it.
        self.defers = True
        # The numbers of the tables that have look-ups.
        self.indexed: set[int] = set()
        self.begin_run()

    def begin_run(self) -> None:
        # For each update: its draft, function and arguments, and where the key's one before it is.
        # A list for each key would be plainer, but would set off full garbage collections.
        self.updates: list[Any] = []
        # Where each key's latest update is.
        self.deferred: dict[bytes, int] = {}
        self.written: dict[bytes, bytes | None] = {}
        self.guessed: set[bytes] = set()
        self.guessed_terms: set[bytes] = set()
        # The keys that were written with each term, though they may have lost it since.
        self.written_keys: dict[bytes, list[bytes]] = {}

    def get(self, key: bytes) -> bytes | None:
        if key in self.written:
            return self.written[key]
        if key in self.stored:
            return self.stored[key]
        self.guessed.add(key)
        return None

    def catch_up(self) -> None:
        """Apply every deferred update."""
        for key in list(self.deferred):
            self.updates[self.deferred[key]]._catch_up(key)
        # Their drafts refer back here, so the whole batch would wait for a full garbage collection.
        self.updates = []


class Draft[R]:
    """A table as a projector sees it: a mapping, as the events before this one left it.

    A record that is read is a copy. To change it, assign it back.
    """

    def __init__(self, table: Table[R], number: int, rows: Rows) -> None:
        self._table = table
        self._read = table.read
        self._decode = table._decode
        self._rows = rows
        self._prefix = bytes([number])
        if table.lookups:
            rows.indexed.add(number)
        self._lookups = {
            name: (bytes([number, index]), function)
            for index, (name, function) in enumerate(table.lookups.items())
        }

    @overload
    def get(self, key: str) -> R | None: ...
    @overload
    def get[D](self, key: str, default: D) -> R | D: ...
    def get(self, key: str, default: Any = None) -> Any:
        stored = self._rows.get(self._key(key))
        return default if stored is None else self._read(stored)

    def __getitem__(self, key: str) -> R:
        if (stored := self._rows.get(self._key(key))) is None:
            raise KeyError(key)
        return self._read(stored)

    def __contains__(self, key: str) -> bool:
        return self._rows.get(self._key(key)) is not None

    def __setitem__(self, key: str, record: R) -> None:
        self._put(self._key(key), record)

    def update[*Args](self, key: str, change: Callable[[R | None, *Args], R], *args: *Args) -> None:
        """As `draft[key] = change(draft.get(key), *args)`, and quicker.

        `change` may be called later, so it must not use a draft, or what has changed by then.
        """
        rows, full_key = self._rows, self._full_key(key)
        earlier = rows.deferred.get(full_key)
        rows.deferred[full_key] = len(rows.updates)
        rows.updates += self, change, args, earlier
        if not rows.defers:
            self._catch_up(full_key)

    def _catch_up(self, full_key: bytes) -> None:
        rows = self._rows
        stored, updates, at = rows.get(full_key), rows.updates, rows.deferred.pop(full_key)
        record: Any = None if stored is None else self._decode(stored)[0]
        places = [at]
        while (at := updates[at + 3]) is not None:
            places.append(at)
        # A change may keep parts of its event, which the next must not alter. So the record is
        # copied between them, or the arguments once that is the cheaper.
        is_large = False
        while places:
            at = places.pop()
            args = deepcopy(updates[at + 2]) if is_large else updates[at + 2]
            record = updates[at + 1](record, *args)
            if places and not is_large:
                data = encode((record, ()))
                record, is_large = self._decode(data)[0], len(data) > SMALL_RECORD_BYTES
        self._put(full_key, record, stored)

    def _put(self, full_key: bytes, record: R, old: bytes | None = None) -> None:
        terms = self._terms(record) if self._lookups else ()
        if (stored := encode((record, terms))) == old:
            return
        self._decode(stored)  # Better to stop at this event than to fail every reader.
        self._rows.written[full_key] = stored
        for term in terms:
            self._rows.written_keys.setdefault(term, []).append(full_key)

    def __delitem__(self, key: str) -> None:
        """Deleting what is absent is no error."""
        self._rows.written[self._key(key)] = None

    def __iter__(self) -> Any:
        raise TypeError("a projector cannot go through a whole table: give it a look-up")

    def find(self, **lookup: str | int) -> dict[str, R]:
        """The records with this value, in key order: `firms.find(town="Brno")`."""
        [(name, value)] = lookup.items()
        term, rows = self._lookups[name][0] + str(value).encode(), self._rows
        rows.catch_up()
        if term not in rows.stored_keys:
            rows.guessed_terms.add(term)
        keys = sorted({*rows.stored_keys.get(term, ()), *rows.written_keys.get(term, ())})
        return {
            name_of(key): self._read(stored)
            for key in keys
            if (stored := rows.get(key)) and term in terms_of(stored)
        }

    def _key(self, key: str) -> bytes:
        """For using a record now, so after the updates that wait for it."""
        if (full_key := self._full_key(key)) in self._rows.deferred:
            self._catch_up(full_key)
        return full_key

    def _full_key(self, key: str) -> bytes:
        if not isinstance(key, str):
            raise TypeError(f"a key of {self._table.name!r} is text, not {type(key).__name__}")
        if len(full_key := self._prefix + key.encode()) > KEY_BYTES + 1:
            raise ValueError(f"a key of {self._table.name!r} is at most {KEY_BYTES} bytes")
        return full_key

    def _terms(self, record: R) -> list[bytes]:
        terms = []
        for prefix, function in self._lookups.values():
            if (values := function(record)) is None:
                continue
            for value in (values,) if isinstance(values, str | int) else values:
                if value is not None:
                    terms.append(term := prefix + str(value).encode())
                    if len(term) > KEY_BYTES + 2:
                        raise ValueError(f"a look-up's value is at most {KEY_BYTES} bytes")
        return sorted(set(terms)) if len(terms) > 1 else terms
