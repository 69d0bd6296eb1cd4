"""Copying a live database to a file, and loading such a file, each by the database's own means."""

import asyncio
import os
import re
import shutil
import subprocess
import tempfile
from contextlib import closing, suppress
from pathlib import Path
from typing import Protocol
from urllib.parse import quote, unquote, unquote_plus, urlsplit

import apsw

from perdure.api.errors import FailedPrecondition, Unavailable, UnusableDatabase
from perdure.store import is_missing_file, is_postgres, postgres, schema, sqlite
from perdure.store.database import Plan, change, fetch
from perdure.store.sessions import Hosts

NOT_EMPTY = "a backup is restored only into an empty database"
# Where a PostgreSQL restore lies, out of every node's sight, until it is ready.
STAGE = "perdure_restoring"
# The parameters of a URL that are about the connection, and that PostgreSQL's programs know too.
OF_CONNECTION = re.compile(
    r"host|port|dbname|user|passfile|service|ssl\w+|target_session_attrs|krbsrvname|gsslib"
    r"|application_name|options"
)


class Site(Protocol):
    """Where a database is, or is to be. Nothing here migrates one that is in use."""

    kind: str
    name: str
    file_name: str
    list_tables: str

    async def peek[T](self, plan: Plan[T]) -> T: ...

    async def dump(self, file: Path) -> None:
        """Write one consistent state, holding up no writer."""
        ...

    async def load[T](self, file: Path, finish: Plan[T]) -> T:
        """The database appears only once it is whole, migrated and `finish`ed."""
        ...


def site_of(target: str) -> Site:
    return PostgresSite(target) if is_postgres(target) else SqliteSite(target)


def flush(*paths: Path) -> None:
    """Never for a database in use: closing a handle on its file drops the process's locks."""
    for path in paths:
        descriptor = os.open(path, os.O_RDONLY)
        try:
            os.fsync(descriptor)
        finally:
            os.close(descriptor)


class SqliteSite:
    kind, file_name, list_tables = "sqlite", "database.sqlite", sqlite.LIST_TABLES

    def __init__(self, path: str) -> None:
        self._is_missing = is_missing_file(path)
        if "://" in path or path.strip() in ("", sqlite.MEMORY):
            raise UnusableDatabase("give the path of a SQLite file, or a postgresql:// URL")
        self._path = Path(path).expanduser().resolve()
        self.name = str(self._path)

    async def peek[T](self, plan: Plan[T]) -> T:
        if self._is_missing:
            raise UnusableDatabase(f"there is no database at {self.name}; check --db")
        return await asyncio.to_thread(_read, self.name, plan)

    async def dump(self, file: Path) -> None:
        # Unlike the page-by-page backup, this is not sent back to its start by each commit.
        await self.peek(fetch("VACUUM INTO $1", str(file)))
        [(verdict,), *_] = await asyncio.to_thread(_read, str(file), fetch("PRAGMA quick_check(1)"))
        if verdict != "ok":
            raise UnusableDatabase(f"the copy of {self.name} is damaged: {verdict}")

    async def load[T](self, file: Path, finish: Plan[T]) -> T:
        if not self._is_missing:
            raise FailedPrecondition(f"{self.name} exists, and {NOT_EMPTY}")
        for log in (Path(f"{self.name}-{ending}") for ending in ("wal", "shm", "journal")):
            if log.exists():
                raise FailedPrecondition(
                    f"{log} is left of another database: stop its processes, and move it away"
                )
        if not (folder := self._path.parent).is_dir():
            raise UnusableDatabase(f"there is no folder {folder}")
        with tempfile.TemporaryDirectory(dir=folder, prefix=".restoring-") as stage:
            copy = Path(stage, self._path.name)
            await asyncio.to_thread(shutil.copyfile, file, copy)
            database = await sqlite.Sqlite.open(str(copy))
            try:
                result = await database.write(finish)
            finally:
                await database.close()
            await asyncio.to_thread(flush, copy)
            if self._path.is_file() and not self._path.stat().st_size:
                self._path.unlink()
            os.link(copy, self._path)  # Unlike a rename, it fails if a database has appeared.
        flush(folder)
        return result


def _read[T](path: str, plan: Plan[T]) -> T:
    """Through the same library as the engine, which keeps the locks of all its connections."""
    try:
        connection = sqlite.Connection(path, apsw.SQLITE_OPEN_READONLY)
        with closing(connection.sqlite):
            return connection.run(plan)
    except apsw.Error as error:
        raise UnusableDatabase(f"SQLite failed on {path}: {error}") from None


class PostgresSite:
    kind, file_name, list_tables = "postgresql", "database.dump", postgres.LIST_TABLES

    def __init__(self, url: str) -> None:
        self._hosts = Hosts(url)
        self.name = self._hosts.name
        self._url, password = _for_programs(url)
        self._environment = {"PGCONNECT_TIMEOUT": "10", "PGTARGETSESSIONATTRS": "read-write"}
        self._environment |= os.environ | ({"PGPASSWORD": password} if password else {})

    async def peek[T](self, plan: Plan[T]) -> T:
        database = postgres.Postgres(self._hosts)
        try:
            return await database.read(plan)
        finally:
            await database.close()

    async def dump(self, file: Path) -> None:
        options = "--format=custom", "--schema=perdure", "--no-privileges", f"--file={file}"
        await asyncio.to_thread(self._run, [*self._command("pg_dump"), *options])

    async def load[T](self, file: Path, finish: Plan[T]) -> T:
        database = postgres.Postgres(self._hosts)
        try:
            # Its lock makes a node that starts meanwhile wait, and not create tables of its own.
            async with database.altering() as run:
                await run(change("SET LOCAL idle_in_transaction_session_timeout = 0"))
                if await run(fetch(self.list_tables)):
                    raise FailedPrecondition(f"{self.name} has Perdure's tables, and {NOT_EMPTY}")
                await asyncio.to_thread(self._stage, file)
                await run(change(f"ALTER SCHEMA {STAGE} RENAME TO perdure"))
                await run(schema.migrate(self.name, self.list_tables, postgres.DIALECT))
                await run(change(f"ANALYZE {', '.join(schema.tables())}"))
                return await run(finish)
        finally:
            await database.close()

    def _stage(self, file: Path) -> None:
        """One transaction, which is told to commit only if the whole dump could be read."""
        reader = [_program("pg_restore"), "--no-owner", "--file=-", str(file)]
        command = [*self._command("psql"), "--no-psqlrc", "--quiet", "--set=ON_ERROR_STOP=1"]
        with tempfile.TemporaryFile() as errors:
            with subprocess.Popen(
                command, 0, None, subprocess.PIPE, subprocess.DEVNULL, errors, env=self._environment
            ) as psql:
                assert psql.stdin
                with suppress(BrokenPipeError):  # It has stopped, and says why.
                    psql.stdin.write(_BEFORE)
                    failed = subprocess.call(reader, stdout=psql.stdin, stderr=errors)
                    psql.stdin.write(b"" if failed else _AFTER)
            errors.seek(0)
            if psql.returncode or failed:
                raise Unavailable(f"cannot restore into {self.name}: {_line(errors.read())}")

    def _command(self, name: str) -> list[str]:
        return [_program(name), "--no-password", f"--dbname={self._url}"]

    def _run(self, command: list[str]) -> None:
        ended = subprocess.run(command, env=self._environment, capture_output=True, check=False)
        if ended.returncode:
            raise Unavailable(f"cannot back up {self.name}: {_line(ended.stderr)}")


_BEFORE = (
    "BEGIN; SET client_min_messages = warning; DROP SCHEMA IF EXISTS perdure;"
    f" DROP SCHEMA IF EXISTS {STAGE} CASCADE;\n"
).encode()
_AFTER = f"\nALTER SCHEMA perdure RENAME TO {STAGE}; COMMIT;\n".encode()


def _program(name: str) -> str:
    if found := shutil.which(name):
        return found
    raise FailedPrecondition(
        f"{name} is not on PATH: install PostgreSQL's client programs, no older than the server"
    )


def _line(errors: bytes) -> str:
    return " ".join(errors.decode(errors="replace").split())[:500] or "it was interrupted"


def _for_programs(url: str) -> tuple[str, str]:
    """The password comes apart, as every user of the machine can read a command line."""
    parts = urlsplit(url)
    login, at, hosts = parts.netloc.rpartition("@")
    user, _, password = login.partition(":")
    options, settings = [], []
    for option in filter(None, parts.query.split("&")):
        name, _, value = option.partition("=")
        if unquote(name) == "password":
            password = password or value.replace("+", " ")
        elif not OF_CONNECTION.fullmatch(unquote(name)):  # asyncpg takes it for a setting.
            settings.append("-c " + re.sub(r"([ \\])", r"\\\1", unquote_plus(option)))
        elif unquote(name) == "options":
            settings.append(unquote_plus(value))
        elif unquote(name) != "sslpassword":
            options.append(option)
    if settings:
        options.append(f"options={quote(' '.join(settings), safe='')}")
    query = "?" * bool(options) + "&".join(options)
    return f"postgresql://{user}{at}{hosts}{parts.path}{query}", unquote(password)
