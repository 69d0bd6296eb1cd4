"""PostgreSQL: everything lives in the schema `perdure`.

Most of a small transaction's cost is its round trips. So on a direct connection the settings are
made once, and neither a read nor a write of one statement needs BEGIN and COMMIT. Behind a pooler,
every transaction brings its own settings.
"""

import asyncio
import logging
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager, suppress
from functools import partial
from typing import Any, NamedTuple, Self

import asyncpg

from perdure.api.errors import DiskFull, Unavailable, UnusableDatabase
from perdure.core.time import Instant
from perdure.store import rewriting, schema
from perdure.store.database import Plan, Race, Runner, Step, change, fetch
from perdure.store.sessions import APPLICATION, FAULTS, Hosts, Pool, Session, describe

log = logging.getLogger("perdure.engine")

DIALECT = {
    "text": 'TEXT COLLATE "C"',
    "keyed": "",
    "rewritten": "WITH (fillfactor = 80)",
    # Dead rows at the head of a queue slow every scan of it.
    "churned": "WITH (autovacuum_vacuum_scale_factor = 0.01, autovacuum_vacuum_cost_delay = 0)",
}
# `to_regclass` refuses a user who may not use the schema. The search path would skip it in silence.
LIST_TABLES = (
    "SELECT tablename FROM pg_tables WHERE schemaname = 'perdure'"
    " AND to_regclass('perdure.' || quote_ident(tablename)) IS NOT NULL"
)
SIZE = (
    "SELECT sum(pg_total_relation_size(oid)) FROM pg_class"
    " WHERE relkind = 'r' AND relnamespace = 'perdure'::regnamespace"
)
MIGRATION_LOCK = int.from_bytes(b"perdure")
PATIENCE_S = 10
SEARCH_PATIENCE_S = 60
RECLAIM_S = 45
# Connections of each kind, so that no number of reads can keep a commit waiting.
READS, WRITES, SEARCHES = 4, 3, 3
LOOK_S = 0.25
# Without its synchronous standby a server still reads, and holds every commit for ever.
STANDBY_PATIENCE_S = 5.0
HELD_COMMITS = (
    "SELECT 1 FROM pg_stat_activity WHERE wait_event = 'SyncRep'"
    " AND query_start < clock_timestamp() - make_interval(secs => $1)"
)
AFTER_LOSS = (
    "acknowledged work may be lost: restart the workers of Temporal's SDKs, which may hold runs"
    " that are ahead of their histories"
)
# PostgreSQL has no time limit for a session that waits on its client in the middle of a statement:
# between preparing and running it, or with a reply that a Unix socket or a proxy has no room for.
# So whoever waits in vain for a lock ends those that are ours and have locked rows. Such a session
# has not begun to commit, and its process takes the loss like that of any connection.
STALLED_S = 4.0
END_STALLED = (
    "SELECT pid, client_addr::text, pg_terminate_backend(pid) FROM pg_stat_activity"
    " WHERE datname = current_database() AND usename = current_user"
    " AND split_part(application_name, ' ', 1) = $1 AND backend_xid IS NOT NULL"
    " AND state = 'active' AND wait_event_type = 'Client'"
    " AND query_start < clock_timestamp() - make_interval(secs => $2)"
)

SETTINGS = {
    "search_path": "perdure",
    "jit": "off",
    "default_transaction_isolation": "'read committed'",
    # These free our rows if this process stalls, and end the work of a caller who has given up.
    "idle_in_transaction_session_timeout": f"'{PATIENCE_S}s'",
    "statement_timeout": f"'{SEARCH_PATIENCE_S}s'",
}
SEARCHING = SETTINGS | {"plan_cache_mode": "force_custom_plan"}
# Plans are cached, and one made while a table was empty would go on scanning it as it grew.
BY_KEY = SETTINGS | {
    "plan_cache_mode": "force_generic_plan",
    "enable_seqscan": "off",
    "enable_bitmapscan": "off",
    "enable_hashjoin": "off",
    "enable_mergejoin": "off",
    "lock_timeout": "'5s'",
}
WRITING = BY_KEY | {
    # A durable commit is not left to the server's own setting.
    "synchronous_commit": "on",
    # A reply is sent with rows still locked. If this process stalls and does not read it, this
    # frees them before those who wait for them give up.
    "tcp_user_timeout": "'4s'",
}
BEGIN = "BEGIN ISOLATION LEVEL READ COMMITTED;"
# SQLSTATE classes that blame the statement or its data. Any other error is an outage.
OUR_FAULT = ("0A", "21", "22", "23", "42", "54")
# Unless someone has dropped, altered or locked us out of a table.
TAMPERING = (
    asyncpg.UndefinedTableError,
    asyncpg.InsufficientPrivilegeError,
    asyncpg.InvalidCachedStatementError,
)


class Sighting(NamedTuple):
    """The server that took writes at one check."""

    started_at: Instant
    seen_at: Instant
    is_synchronous: bool

    def may_lack_commits_of(self, earlier: Sighting) -> bool:
        """Unlike a server that was restarted, a standby was already running beside its primary."""
        was_standby = self.started_at != earlier.started_at and self.started_at < earlier.seen_at
        return was_standby and not earlier.is_synchronous


class Postgres:
    def __init__(self, hosts: Hosts) -> None:
        self.name = hosts.name
        self._reads = Pool(hosts, READS, BY_KEY)
        self._writes = Pool(hosts, WRITES, WRITING)
        self._searches = Pool(hosts, SEARCHES, SEARCHING)
        self._pools = (self._reads, self._writes, self._searches)
        self._tables = schema.tables()
        self._primary: Sighting | None = None

    @classmethod
    async def open(cls, url: str, leave: schema.Leave) -> Self:
        self = cls(Hosts(url))
        try:
            self._reads.give_back(await asyncio.wait_for(self._reads.take(), PATIENCE_S))
        except FAULTS as error:
            raise UnusableDatabase(f"cannot connect to {self.name}: {describe(error)}") from None
        try:
            found = await self.read(schema.inspect(self.name, LIST_TABLES))
            leave.check(self.name, found)
            if found < len(schema.migrations()):
                await self._migrate()
        except BaseException as error:
            await self.close()
            if isinstance(error, Unavailable | asyncpg.PostgresError):
                raise UnusableDatabase(f"cannot prepare {self.name}: {describe(error)}") from None
            raise
        return self

    async def read[T](self, plan: Plan[T]) -> T:
        async with self._use(self._reads, PATIENCE_S) as session:
            return await _run(session, plan)

    async def search[T](self, plan: Plan[T]) -> T:
        async with self._use(self._searches, SEARCH_PATIENCE_S) as session:
            return await _run(session, plan)

    async def write[T](self, plan: Plan[T]) -> T:
        try:
            first = next(plan)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        is_whole = isinstance(first, Race) and first.is_last
        async with self._use(self._writes, PATIENCE_S, begin=not is_whole) as session:
            return await _run(session, plan, await _execute(session, first), is_over=is_whole)

    @asynccontextmanager
    async def transaction(self) -> AsyncIterator[Runner]:
        async with self._use(self._writes, PATIENCE_S, begin=True) as session:
            yield partial(_run, session)

    async def others_wrote(self) -> None:
        await asyncio.sleep(LOOK_S)

    async def check(self) -> Instant:
        [(read_only, needs_standby, missing, started_at, now)] = await self.read(
            fetch(
                "SELECT current_setting('transaction_read_only') = 'on',"
                " current_setting('synchronous_standby_names') <> '',"
                " ARRAY(SELECT name FROM unnest($1::text[]) name WHERE to_regclass(name) IS NULL),"
                " (extract(epoch FROM pg_postmaster_start_time()) * 1000000)::bigint * 1000,"
                " (extract(epoch FROM clock_timestamp()) * 1000000)::bigint * 1000",
                self._tables,
            )
        )
        if read_only:
            self._drop_idle()
            raise Unavailable("PostgreSQL: the database is read-only")
        earlier, self._primary = self._primary, Sighting(started_at, now, needs_standby)
        if earlier and self._primary.may_lack_commits_of(earlier):
            log.error("asynchronous_standby_promoted", extra={"advice": AFTER_LOSS})
        if missing:
            what = "every table" if missing == self._tables else ", ".join(missing)
            raise Unavailable(f"PostgreSQL: {what} is missing from the schema perdure")
        if needs_standby and await self.read(fetch(HELD_COMMITS, STANDBY_PATIENCE_S)):
            raise Unavailable("PostgreSQL: commits are waiting for a synchronous standby")
        return int(now)

    async def reclaim(self) -> int:
        [(before,)] = await self.search(fetch(SIZE))
        tables = ", ".join(f"perdure.{table}" for table in self._tables)
        try:
            session = await self._searches.take()
            try:  # It cannot run in a transaction. What it has no time for is left to autovacuum.
                with suppress(asyncpg.QueryCanceledError, TimeoutError):
                    await session.connection.execute(
                        f"VACUUM (SKIP_LOCKED) {tables}", timeout=RECLAIM_S
                    )
            finally:
                session.connection.terminate()
                self._searches.give_back(session)
        except FAULTS as error:
            raise Unavailable(f"PostgreSQL: {describe(error)}") from error
        [(after,)] = await self.search(fetch(SIZE))
        return max(0, int(before - after))

    async def close(self) -> None:
        for pool in self._pools:
            pool.close()

    @asynccontextmanager
    async def altering(self) -> AsyncIterator[Runner]:
        """A transaction with no time limit, of which there is one at a time among all processes."""
        async with self._use(self._searches, None, begin=True) as session:
            run: Runner = partial(_run, session)
            await run(change("SET LOCAL statement_timeout = 0"))
            await run(change("SET LOCAL synchronous_commit = on"))
            await run(fetch("SELECT pg_advisory_xact_lock($1)", MIGRATION_LOCK))
            yield run
        self._searches.drop_idle()

    async def _migrate(self) -> None:
        async with self.altering() as run:
            # Asked first, because even IF NOT EXISTS needs the right to create schemas.
            if not await run(fetch("SELECT 1 FROM pg_namespace WHERE nspname = 'perdure'")):
                await run(change("CREATE SCHEMA perdure"))
            await run(schema.migrate(self.name, LIST_TABLES, DIALECT))

    @asynccontextmanager
    async def _use(
        self, pool: Pool, patience_s: float | None, *, begin: bool = False
    ) -> AsyncIterator[Session]:
        """Lend a session, inside a transaction if that is asked for or it is behind a pooler."""
        try:
            async with asyncio.timeout(patience_s):
                session = await pool.take()
                connection = session.connection
                opening = BEGIN if begin else ""
                if not session.is_direct:
                    opening = BEGIN + pool.set_locally
                try:
                    if opening:
                        await connection.execute(opening)
                    try:
                        yield session
                    except Exception as error:
                        if opening and not isinstance(error, FAULTS):
                            await connection.execute("ROLLBACK")
                        raise
                    if opening:
                        await connection.execute("COMMIT")
                except BaseException as error:
                    if isinstance(error, FAULTS) or not isinstance(error, Exception):
                        connection.terminate()  # It may be dead, or in the middle of something.
                    raise
                finally:
                    pool.give_back(session)
        except FAULTS as error:
            sqlstate = getattr(error, "sqlstate", None) or ""
            if sqlstate.startswith(OUR_FAULT) and not isinstance(error, TAMPERING):
                raise
            self._drop_idle()  # Or else each would have to be found dead in turn.
            if pool is self._writes and isinstance(error, asyncpg.LockNotAvailableError):
                await self._end_stalled()
            kind = DiskFull if isinstance(error, asyncpg.DiskFullError) else Unavailable
            raise kind(f"PostgreSQL: {describe(error)}") from error

    async def _end_stalled(self) -> None:
        with suppress(Unavailable):  # The next to wait in vain tries again.
            for pid, client, _ in await self.read(fetch(END_STALLED, APPLICATION, STALLED_S)):
                log.warning("stalled_session_ended", extra={"backend_pid": pid, "client": client})

    def _drop_idle(self) -> None:
        for pool in self._pools:
            pool.drop_idle()


async def _run[T](
    session: Session, plan: Plan[T], result: Any = None, *, is_over: bool = False
) -> T:
    """Send `result` to the plan, and run the rest of it."""
    while True:
        try:
            step = plan.send(result)
        except StopIteration as finished:
            return finished.value  # type: ignore[no-any-return]
        assert not is_over, "the plan went on after the step that it said was its last"
        result = await _execute(session, step)


async def _execute(session: Session, step: Step) -> Any:
    sql, args = rewriting.race(step) if isinstance(step, Race) else rewriting.statement(step)
    prepared = await session.prepare(sql)
    rows = await prepared.fetch(*args)
    if isinstance(step, Race):
        return rewriting.outcome(step, rows)
    if not step.counts:
        return rows
    count = (prepared.get_statusmsg() or "").rpartition(" ")[2]
    return int(count) if count.isdigit() else 0
