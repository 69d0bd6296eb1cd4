"""SQLite: a write-ahead log with `synchronous=FULL`, and a thread for each connection."""

import asyncio
import os
import re
import time
from collections.abc import AsyncIterator, Callable, Iterator
from contextlib import asynccontextmanager, contextmanager, suppress
from functools import lru_cache
from itertools import chain, compress
from pathlib import Path
from typing import Any, Self

import apsw

from perdure.api.errors import DiskFull, Unavailable, UnusableDatabase
from perdure.core.time import Instant
from perdure.store import schema
from perdure.store.database import Plan, Race, Row, Runner, Statement, fetch
from perdure.store.thread import Thread

MEMORY = ":memory:"
DIALECT = {
    "text": "TEXT",
    "keyed": "WITHOUT ROWID",
    "rewritten": "WITHOUT ROWID",
    "churned": "WITHOUT ROWID",
}
LIST_TABLES = "SELECT name FROM sqlite_schema WHERE name NOT LIKE 'sqlite%'"
LOCK_PATIENCE_S = 10
LOCK_RETRY_S = 0.001
# How often to look for other processes' commits: rarely, until one has been seen lately.
QUIET_LOOK_S, BUSY_LOOK_S, LATELY_S = 0.1, 0.005, 2.0
MOST_ROWS = 128
SMALLEST_PAGE = 512
# Space is given back in short transactions, so that other writes come in between.
RECLAIM_PAGES, RECLAIM_S = 1024, 45
# Faults of the machine rather than of the statement.
OUTAGES = (
    apsw.BusyError,
    apsw.LockedError,
    apsw.IOError,
    apsw.FullError,
    apsw.ReadOnlyError,
    apsw.CantOpenError,
    apsw.CorruptError,
    apsw.NotADBError,
    apsw.ProtocolError,
    apsw.ConnectionClosedError,
)


class Connection:
    """One connection, used only on its own thread."""

    def __init__(self, path: str, flags: int) -> None:
        self.sqlite = apsw.Connection(path, flags, statementcachesize=200)
        self.sqlite.set_busy_handler(_wait_for_lock)
        self.sqlite.create_scalar_function("set_config", lambda *_: None, 3)  # PostgreSQL's.
        self._thread = Thread("perdure-sqlite")

    async def call[T](self, function: Callable[..., T], *args: object) -> T:
        try:
            return await self._thread.call(function, *args)
        except OUTAGES as error:
            kind = DiskFull if isinstance(error, apsw.FullError) else Unavailable
            raise kind(f"SQLite: {error}") from error

    def run[T](self, plan: Plan[T]) -> T:
        result = None
        while True:
            try:
                step = plan.send(result)
            except StopIteration as finished:
                return finished.value  # type: ignore[no-any-return]
            result = self._race(step) if isinstance(step, Race) else self._execute(step)

    def run_and_commit[T](self, plan: Plan[T]) -> T:
        self.sqlite.execute("BEGIN IMMEDIATE")
        try:
            result = self.run(plan)
            self.sqlite.execute("COMMIT")
        except BaseException:
            self.roll_back()
            raise
        return result

    def checkpoint(self) -> None:
        """Fold the log into the file and empty it, as far as that needs no waiting for readers."""
        self.sqlite.set_busy_handler(None)
        try:
            self.sqlite.pragma("wal_checkpoint", "truncate")
        finally:
            self.sqlite.set_busy_handler(_wait_for_lock)

    def roll_back(self) -> None:
        if self.sqlite.in_transaction:
            self.sqlite.execute("ROLLBACK")

    async def close(self) -> None:
        await self.call(self.sqlite.close)

    def _race(self, race: Race) -> tuple[set[Row], list[Row]]:
        # Each row that a statement returns waits for the GIL, so the bids are only counted.
        count = 0
        for sql, args, columns, given, _ in race.bids:
            sql = sql.partition(" RETURNING ")[0]
            count += self._execute(Statement(sql, args, columns, given, counts=True))
        winners = set(race.entrants if count == len(race.entrants) else self._execute(race.recount))
        has_won = [key in winners for key in race.entrants]
        for sql, columns, shares, _ in race.prizes:
            if given := [row for share in compress(shares, has_won) for row in share]:
                self._execute(Statement(sql, (), columns, given))
        return winners.union(self._execute(race.check)), self._execute(race.rider)

    def _execute(self, statement: Statement) -> Any:
        rows: list[Any] = []
        count = 0
        for sql, args in _expand(statement):
            rows += self.sqlite.execute(sql, args)
            count += self.sqlite.changes() if statement.counts else 0
        return count if statement.counts else rows


class Sqlite:
    _writer: Connection
    _reader: Connection
    _searcher: Connection

    def __init__(self, path: str) -> None:
        self.name = path
        self._writing = asyncio.Lock()
        self._searching = asyncio.Lock()
        self._files: tuple[int, ...] = ()
        self._data_version = 0
        self._others_wrote_at = -LATELY_S

    @classmethod
    async def open(cls, path: str, leave: schema.Leave = schema.Leave.CREATE_OR_MIGRATE) -> Self:
        if "://" in path:
            scheme = path.partition("://")[0]
            raise UnusableDatabase(f"{scheme}:// is not a SQLite path or a postgresql:// URL")
        if not path.strip():
            raise UnusableDatabase("the database path is empty")
        self = cls(path if path == MEMORY else str(Path(path).expanduser().resolve()))
        if os.path.isdir(self.name):
            raise UnusableDatabase(f"cannot open {self.name}: it is a folder")
        try:
            await asyncio.to_thread(self._prepare, leave)
        except apsw.NotADBError:
            raise UnusableDatabase(f"{self.name} is not a SQLite database") from None
        except apsw.Error as error:
            folder = Path(self.name).parent
            why = error if folder.is_dir() else f"there is no folder {folder}"
            raise UnusableDatabase(f"cannot open {self.name}: {why}") from None
        return self

    async def read[T](self, plan: Plan[T]) -> T:
        return await self._look(self._reader, plan)

    async def search[T](self, plan: Plan[T]) -> T:
        async with self._searching:  # So that an interrupt can hit no other caller's plan.
            try:
                return await self._look(self._searcher, plan)
            except asyncio.CancelledError:
                # Left running, a scan would hold up later searches and the log's checkpoints.
                if self.name != MEMORY:
                    with suppress(apsw.ConnectionClosedError):
                        self._searcher.sqlite.interrupt()
                raise

    async def write[T](self, plan: Plan[T]) -> T:
        async with self._writing:
            await self._check_files()
            result: T = await self._writer.call(self._writer.run_and_commit, plan)
            await self._check_files()
            return result

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Runner]:
        async with self._writing:
            await self._check_files()
            writer = self._writer

            async def run[T](plan: Plan[T]) -> T:
                return await writer.call(writer.run, plan)

            try:
                await writer.call(writer.sqlite.execute, "BEGIN IMMEDIATE")
                yield run
                await writer.call(writer.sqlite.execute, "COMMIT")
            except BaseException:
                await writer.call(writer.roll_back)
                raise
            await self._check_files()

    async def others_wrote(self) -> None:
        while True:
            lately = time.monotonic() - self._others_wrote_at < LATELY_S
            await asyncio.sleep(BUSY_LOOK_S if lately else QUIET_LOOK_S)
            if self._identify_files() != self._files:
                await self.check()
            # Only on the writing connection does this leave out our own commits.
            version = await self._writer.call(self._writer.sqlite.pragma, "data_version")
            if version != self._data_version:
                self._data_version, self._others_wrote_at = version, time.monotonic()
                return

    async def check(self) -> Instant:
        await self.write(schema.inspect(self.name, LIST_TABLES))
        return time.time_ns()

    async def reclaim(self) -> int:
        before = await self.read(_size())
        ends_at = time.monotonic() + RECLAIM_S
        for _ in range(0, await self.read(_pragma("freelist_count")), RECLAIM_PAGES):
            if time.monotonic() < ends_at:
                await self.write(fetch(f"PRAGMA incremental_vacuum({RECLAIM_PAGES})"))
        async with self._writing:  # The file is cut only by a checkpoint.
            await self._writer.call(self._writer.checkpoint)
        return max(0, before - await self.read(_size()))

    async def close(self) -> None:
        async with self._writing:
            await self._disconnect()

    async def _look[T](self, connection: Connection, plan: Plan[T]) -> T:
        if self.name == MEMORY:  # Its one connection would show a transaction's unfinished work.
            async with self._writing:
                return await connection.call(connection.run, plan)
        if self._identify_files() != self._files:
            await self.check()  # Raises, having reconnected.
        return await connection.call(connection.run, plan)

    def _prepare(self, leave: schema.Leave) -> None:
        if self.name != MEMORY and os.path.exists(self.name):
            if 0 < os.path.getsize(self.name) < SMALLEST_PAGE:  # SQLite takes some for empty.
                raise apsw.NotADBError
            # Read-only, so that a file which is not ours is not even checkpointed.
            with _closing(Connection(self.name, apsw.SQLITE_OPEN_READONLY)) as visitor:
                leave.check(self.name, visitor.run(schema.inspect(self.name, LIST_TABLES)))
        self._connect(apsw.SQLITE_OPEN_CREATE)

    def _connect(self, flags: int = 0) -> None:
        writer = Connection(self.name, apsw.SQLITE_OPEN_READWRITE | flags)
        try:
            if not writer.sqlite.pragma("page_count"):
                writer.sqlite.pragma("auto_vacuum", "incremental")  # It cannot be set later.
            _use_wal(writer.sqlite, self.name)
            writer.sqlite.execute(
                "PRAGMA synchronous = FULL; PRAGMA fullfsync = ON; PRAGMA temp_store = MEMORY;"
                "PRAGMA cache_size = -4000; PRAGMA wal_autocheckpoint = 4000;"
                "PRAGMA journal_size_limit = 67108864"
            ).fetchall()
            writer.run_and_commit(schema.migrate(self.name, LIST_TABLES, DIALECT))
        except BaseException:
            writer.sqlite.close()
            raise
        self._writer = self._reader = self._searcher = writer
        self._data_version = writer.sqlite.pragma("data_version")
        if self.name != MEMORY:
            self._reader = Connection(self.name, apsw.SQLITE_OPEN_READONLY)
            self._searcher = Connection(self.name, apsw.SQLITE_OPEN_READONLY)
        self._files = self._identify_files()

    async def _disconnect(self) -> None:
        # The writer goes last, as the last to close folds the log into the main file.
        for connection in dict.fromkeys((self._searcher, self._reader, self._writer)):
            await connection.close()

    def _identify_files(self) -> tuple[int, ...]:
        if self.name == MEMORY:
            return ()
        try:
            return os.stat(self.name).st_ino, os.stat(f"{self.name}-wal").st_ino
        except FileNotFoundError:
            return (0,)

    async def _check_files(self) -> None:
        """Never acknowledge a commit to a log that has been unlinked.

        If any code in this process opens and closes the database file, POSIX drops our locks.
        Another process may then think itself the last user and delete the log, while our commits
        to it still succeed.
        """
        files = self._identify_files()
        if files == self._files:
            return
        if not os.path.exists(self.name):
            raise Unavailable(f"{self.name} has been moved or deleted")
        self._files = ()  # If reopening fails, the next call tries again.
        with suppress(apsw.ConnectionClosedError):
            self._writer.sqlite.config(apsw.SQLITE_DBCONFIG_NO_CKPT_ON_CLOSE, 1)
        stale = (self._searcher, self._reader, self._writer)
        for connection in stale:
            await connection.call(connection.sqlite.close)
        await self._writer.call(self._connect)
        self._data_version = -1
        raise Unavailable(f"the log of {self.name} was replaced while in use; it has been reopened")


@contextmanager
def _closing(connection: Connection) -> Iterator[Connection]:
    try:
        yield connection
    finally:
        connection.sqlite.close()


def _pragma(name: str) -> Plan[int]:
    [(value,)] = yield from fetch(f"PRAGMA {name}")
    return int(value)


def _size() -> Plan[int]:
    return (yield from _pragma("page_count")) * (yield from _pragma("page_size"))


def _wait_for_lock(attempts: int) -> bool:
    # SQLite's own handler backs off to 100 ms, which lets a busy process starve the others.
    time.sleep(LOCK_RETRY_S)
    return attempts < LOCK_PATIENCE_S / LOCK_RETRY_S


def _use_wal(sqlite: apsw.Connection, name: str) -> None:
    attempts = 0
    while True:
        try:
            mode = sqlite.pragma("journal_mode", "wal")
            break
        except apsw.BusyError:  # Switching does not wait for other processes that are starting.
            attempts += 1
            if not _wait_for_lock(attempts):
                raise
    if mode != "wal" and name != MEMORY:
        raise UnusableDatabase(f"{name} is on a file system that cannot hold a write-ahead log")


def _expand(statement: Statement) -> Iterator[tuple[str, tuple[Any, ...]]]:
    """Pass `given` as one VALUES list. A call per row would wait for the GIL each time."""
    args = tuple(statement.args)
    if not statement.columns:
        yield _translate(statement.sql, "", 0, 0), args
    for start in range(0, len(statement.given), MOST_ROWS):
        rows = statement.given[start : start + MOST_ROWS]
        # Padded to a power of two, so that few statements need preparing.
        size = 1 << (len(rows) - 1).bit_length()
        padding = (None,) * (len(rows[0]) * (size - len(rows)))
        sql = _translate(statement.sql, statement.columns, size, len(rows[0]))
        yield sql, (*chain.from_iterable(rows), *padding, *args)


@lru_cache(maxsize=512)
def _translate(sql: str, columns: str, rows: int, width: int) -> str:
    sql = re.sub(r"\$(\d+)", lambda match: f"?{int(match[1]) + rows * width}", sql)
    sql = re.sub(r"\s+FOR UPDATE( OF \w+)?", "", sql)  # A write transaction holds the whole file.
    if not columns:
        return sql
    names = ", ".join(column.split()[0] for column in columns.split(","))
    values = ", ".join([f"({', '.join('?' * width)})"] * rows)
    return f"WITH given({names}) AS (SELECT * FROM (VALUES {values}) WHERE column1 NOT NULL) {sql}"
