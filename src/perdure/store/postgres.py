"""PostgreSQL: everything lives in the schema `perdure`, and no state outlasts a transaction."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import lru_cache, partial
from typing import TYPE_CHECKING, Any, Self, TypeAlias
from urllib.parse import urlsplit

import asyncpg

from perdure.api.errors import Unavailable, UnusableDatabase
from perdure.core.time import Instant
from perdure.store import schema
from perdure.store.database import Plan, Runner, Statement, T, change, fetch

if TYPE_CHECKING:
    Connection: TypeAlias = asyncpg.pool.PoolConnectionProxy[asyncpg.Record]

DIALECT = {
    "text": 'TEXT COLLATE "C"',
    "keyed": "",
    "rewritten": "WITH (fillfactor = 80)",
    # Dead rows at the head of a queue slow every scan of it.
    "churned": "WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_cost_delay = 0)",
}
LIST_TABLES = "SELECT tablename FROM pg_tables WHERE schemaname = 'perdure'"
MIGRATION_LOCK = int.from_bytes(b"perdure")
PATIENCE_S = 10
SEARCH_PATIENCE_S = 60
CONNECTIONS = 8
SEARCHES = 3
LOOK_S = 0.25

BEGIN = (
    "BEGIN ISOLATION LEVEL READ COMMITTED; SET LOCAL search_path = perdure; SET LOCAL jit = off;"
)
# Plans are cached, and one made while a table was empty would go on scanning it as it grew.
BY_KEY = (
    "SET LOCAL enable_seqscan = off; SET LOCAL enable_bitmapscan = off;"
    "SET LOCAL enable_hashjoin = off; SET LOCAL enable_mergejoin = off;"
    "SET LOCAL plan_cache_mode = force_generic_plan;"
)
# The timeouts free our rows if this process stalls. A durable commit is not left to the server.
WRITING = (
    "SET LOCAL lock_timeout = '5s'; SET LOCAL idle_in_transaction_session_timeout = '10s';"
    "SELECT set_config('synchronous_commit', 'on', true)"
    " WHERE current_setting('synchronous_commit') = 'off'"
)
# SQLSTATE classes that blame the statement or its data. Any other error is an outage.
OUR_FAULT = ("0A", "21", "22", "23", "42", "54")
FAULTS = (
    asyncpg.PostgresError,
    asyncpg.InterfaceError,
    asyncpg.InternalClientError,
    OSError,
)


class Postgres:
    def __init__(self, name: str, pool: "asyncpg.Pool[asyncpg.Record]") -> None:
        self.name = name
        self._pool = pool
        self._searches = asyncio.Semaphore(SEARCHES)

    @classmethod
    async def open(cls, url: str, *, create: bool = True) -> Self:
        name = _without_secrets(url)
        try:
            pool = await asyncpg.create_pool(
                url, min_size=1, max_size=CONNECTIONS, timeout=PATIENCE_S, reset=_keep_session
            )
        except FAULTS as error:
            raise UnusableDatabase(f"cannot connect to {name}: {_describe(error)}") from None
        except ValueError:  # Its text may quote the password.
            raise UnusableDatabase("the PostgreSQL URL is malformed") from None
        self = cls(name, pool)
        try:
            if not create and not await self.search(schema.inspect(name, LIST_TABLES)):
                raise UnusableDatabase(f"{name} holds no Perdure database; check --db")
            await self._migrate()
        except BaseException as error:
            pool.terminate()
            if isinstance(error, Unavailable | asyncpg.PostgresError):
                raise UnusableDatabase(f"cannot prepare {name}: {error}") from None
            raise
        return self

    async def read(self, plan: Plan[T]) -> T:
        async with self._begin(BEGIN + BY_KEY, PATIENCE_S) as run:
            return await run(plan)

    async def search(self, plan: Plan[T]) -> T:
        begin = BEGIN + "SET LOCAL plan_cache_mode = force_custom_plan"
        async with self._searches, self._begin(begin, SEARCH_PATIENCE_S) as run:
            return await run(plan)

    async def write(self, plan: Plan[T]) -> T:
        async with self.transaction() as run:
            return await run(plan)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Runner]:
        async with self._begin(BEGIN + BY_KEY + WRITING, PATIENCE_S) as run:
            yield run

    async def others_wrote(self) -> None:
        await asyncio.sleep(LOOK_S)

    async def check(self) -> Instant:
        [(read_only, micros)] = await self.read(
            fetch(
                "SELECT current_setting('transaction_read_only') = 'on',"
                " (extract(epoch FROM clock_timestamp()) * 1000000)::bigint"
            )
        )
        if read_only:
            await self._pool.expire_connections()
            raise Unavailable("PostgreSQL: the database is read-only")
        return int(micros) * 1000

    async def close(self) -> None:
        try:
            await asyncio.wait_for(self._pool.close(), 2)
        except FAULTS:
            self._pool.terminate()

    async def _migrate(self) -> None:
        if await self.search(schema.inspect(self.name, LIST_TABLES)) == len(schema.migrations()):
            return
        async with self._begin(BEGIN, None) as run:
            await run(fetch("SELECT pg_advisory_xact_lock($1)", MIGRATION_LOCK))
            # Asked first, because even IF NOT EXISTS needs the right to create schemas.
            if not await run(fetch("SELECT 1 FROM pg_namespace WHERE nspname = 'perdure'")):
                await run(change("CREATE SCHEMA perdure"))
            await run(schema.migrate(self.name, LIST_TABLES, DIALECT))

    @asynccontextmanager
    async def _begin(self, begin: str, patience_s: float | None) -> AsyncIterator[Runner]:
        try:
            async with asyncio.timeout(patience_s), self._pool.acquire() as connection:
                try:
                    await connection.execute(begin)
                    yield partial(_run, connection)
                    await connection.execute("COMMIT")
                except (*FAULTS, asyncio.CancelledError):
                    _drop(connection)  # It may be dead, or attached to a demoted server.
                    raise
                except Exception:
                    await connection.execute("ROLLBACK")
                    raise
        except FAULTS as error:
            if (getattr(error, "sqlstate", None) or "").startswith(OUR_FAULT):
                raise
            raise Unavailable(f"PostgreSQL: {_describe(error)}") from error


async def _run(connection: "Connection", plan: Plan[T]) -> T:
    result = None
    while True:
        try:
            statement = plan.send(result)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        result = await _execute(connection, statement)


async def _execute(connection: "Connection", statement: Statement) -> Any:
    sql = _translate(statement.sql, statement.columns, len(statement.args))
    args = (*statement.args, *zip(*statement.given, strict=True))
    if not statement.counts:
        return await connection.fetch(sql, *args)
    count = (await connection.execute(sql, *args)).rpartition(" ")[2]
    return int(count) if count.isdigit() else 0


@lru_cache(maxsize=512)
def _translate(sql: str, columns: str, parameters: int) -> str:
    """Pass `given` as one array for each column."""
    if not columns:
        return sql
    names, types = zip(*(column.split() for column in columns.split(",")), strict=True)
    arrays = ", ".join(f"${number}::{kind}[]" for number, kind in enumerate(types, parameters + 1))
    return f"WITH given({', '.join(names)}) AS (SELECT * FROM unnest({arrays})) {sql}"


def _drop(connection: "Connection") -> None:
    with suppress(asyncpg.InterfaceError):  # The pool has already taken back a closed one.
        connection.terminate()


async def _keep_session(connection: object) -> None:
    """Replaces the pool's reset query, as there is no session state to reset."""


def _describe(error: BaseException) -> str:
    return str(error) or "no answer in time"


def _without_secrets(url: str) -> str:
    try:
        parts = urlsplit(url)
    except ValueError:
        raise UnusableDatabase("the PostgreSQL URL is malformed") from None
    if "@" in parts.path + parts.fragment:
        raise UnusableDatabase("percent-encode the special characters in the PostgreSQL password")
    return f"postgresql://{parts.netloc.rpartition('@')[2]}{parts.path}"
