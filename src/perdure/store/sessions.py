"""Connections to PostgreSQL: finding the host that takes writes, and pooling what was opened.

asyncpg's own pool is not used. It waits on a server that hangs when it retires a connection, and
one hanging host keeps it from trying the next.
"""

import asyncio
import itertools
import time
from collections.abc import Mapping
from urllib.parse import parse_qsl, urlencode, urlsplit

import asyncpg

from perdure.api.errors import Unavailable, UnusableDatabase

type Connection = asyncpg.Connection[asyncpg.Record]
type Prepared = asyncpg.prepared_stmt.PreparedStatement[asyncpg.Record]

FAULTS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)
MALFORMED = "the PostgreSQL URL is malformed"
# Shared between the hosts, so that the last has its turn before the caller's patience ends.
CONNECT_S = 8
HANGING_S = 1.5
# A firewall may have forgotten a connection that was idle for longer.
IDLE_S = 120
STATEMENTS = 256
# The first word of every session's `application_name`.
APPLICATION = "perdure"
# asyncpg changes a setting when it first meets an array type, so that is done here and rolled back.
PROBE = (
    "SELECT pg_backend_pid(), current_setting('transaction_read_only') = 'on',"
    " $1::bigint[], $2::bytea[], $3::float8[]"
)


class Session:
    """One connection. Behind a pooler, nothing on the server's side outlasts a transaction."""

    def __init__(self, connection: Connection, *, is_direct: bool) -> None:
        self.connection = connection
        self.is_direct = is_direct
        self.idle_since = 0.0
        self._numbers = itertools.count()
        self._statements: dict[str, Prepared] = {}

    async def prepare(self, sql: str) -> Prepared:
        statement = self._statements.pop(sql, None)
        if statement is None:
            if len(self._statements) >= STATEMENTS:
                del self._statements[next(iter(self._statements))]
            # One without a name is sent again with each use, in the same round trip.
            name = f"perdure_{next(self._numbers)}" if self.is_direct else ""
            statement = await self.connection.prepare(sql, name=name)
        self._statements[sql] = statement
        return statement


class Hosts:
    """The servers that a URL names."""

    def __init__(self, url: str) -> None:
        try:
            self.name = _without_secrets(url)
            self._urls = _split(url)
        except ValueError:  # Its text may quote the password.
            raise UnusableDatabase(MALFORMED) from None

    async def connect(self) -> Session:
        """Connect to the host that took writes last time, or else to the first that does."""
        reasons = []
        for host, url in list(self._urls.items()):
            began_at = time.monotonic()
            try:
                async with asyncio.timeout(CONNECT_S / len(self._urls)):
                    session = await _connect(url)
            except asyncio.CancelledError:
                if time.monotonic() - began_at > HANGING_S:  # Or the hasty would never get past it.
                    self._urls[host] = self._urls.pop(host)
                raise
            except ValueError:
                raise UnusableDatabase(MALFORMED) from None
            except (*FAULTS, Unavailable) as error:
                reasons.append((f"{host}: " if len(self._urls) > 1 else "") + describe(error))
            else:
                self._urls = {host: url} | self._urls
                return session
        raise ConnectionError("; ".join(reasons))


class Pool:
    """A few sessions with the same settings, opened when first needed."""

    def __init__(self, hosts: Hosts, size: int, settings: Mapping[str, str]) -> None:
        self._hosts = hosts
        self._places = asyncio.Semaphore(size)
        self._idle: list[Session] = []
        self._closed = False
        self._set = "".join(f"SET {name} = {value};" for name, value in settings.items())
        self.set_locally = self._set.replace("SET ", "SET LOCAL ")

    async def take(self) -> Session:
        await self._places.acquire()
        try:
            while self._idle:
                session = self._idle.pop()  # The latest, as it has the most statements prepared.
                is_fresh = time.monotonic() - session.idle_since < IDLE_S
                if is_fresh and not session.connection.is_closed():
                    return session
                session.connection.terminate()
            return await self._open()
        except BaseException:
            self._places.release()
            raise

    def give_back(self, session: Session) -> None:
        self._places.release()
        session.idle_since = time.monotonic()
        self._idle.append(session)
        if self._closed:
            self.drop_idle()

    def drop_idle(self) -> None:
        while self._idle:
            self._idle.pop().connection.terminate()

    def close(self) -> None:
        self._closed = True
        self.drop_idle()

    async def _open(self) -> Session:
        if self._closed:
            raise Unavailable("the database has been closed")
        session = await self._hosts.connect()
        if session.is_direct:
            try:
                await session.connection.execute(self._set)
            except BaseException:
                session.connection.terminate()
                raise
        return session


def describe(error: BaseException) -> str:
    return " ".join(str(error).split()) or "no answer in time"


async def _connect(url: str) -> Session:
    given = dict(parse_qsl(urlsplit(url).query)).get("application_name", "")
    label = {"application_name": f"{APPLICATION} {given}".strip()}
    connection = await asyncpg.connect(url, statement_cache_size=0, server_settings=label)
    try:
        # Asked, as a pooler may greet with what some earlier server told it.
        await connection.execute("BEGIN")
        [(pid, read_only, *_)] = await connection.fetch(PROBE, [], [], [])
        await connection.execute("ROLLBACK")
        if read_only:
            raise Unavailable("the database is read-only")
    except BaseException:
        connection.terminate()
        raise
    # A pooler makes up the process ID that it greets with.
    return Session(connection, is_direct=pid == connection.get_server_pid())


def _split(url: str) -> dict[str, str]:
    """A URL for each host, whether they are listed after the `@` or as `?host=a,b`."""
    parts = urlsplit(url)
    login, at, listed = parts.netloc.rpartition("@")
    if "," in listed:
        netlocs = {host: login + at + host for host in listed.split(",")}
        return {host: parts._replace(netloc=each).geturl() for host, each in netlocs.items()}
    options = dict(parse_qsl(parts.query))
    hosts, ports = options.get("host", "").split(","), options.get("port", "").split(",")
    if len(hosts) == 1:
        return {listed: url}
    urls = {}
    for host, port in zip(hosts, ports * len(hosts) if len(ports) == 1 else ports, strict=True):
        query = urlencode(options | {"host": host} | ({"port": port} if port else {}))
        urls[f"{host}:{port}".rstrip(":")] = f"{url.partition('?')[0]}?{query}"
    return urls


def _without_secrets(url: str) -> str:
    parts = urlsplit(url)
    if "@" in parts.path + parts.fragment:
        raise UnusableDatabase("percent-encode the special characters in the PostgreSQL password")
    return f"postgresql://{parts.netloc.rpartition('@')[2]}{parts.path}"
