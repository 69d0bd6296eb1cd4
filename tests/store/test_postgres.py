"""What PostgreSQL makes of the store's statements: their plans, locks and number."""

import asyncio
import re
from contextlib import suppress
from pathlib import Path

import asyncpg
import pytest

import perdure
from perdure.api.errors import Unavailable, UnusableDatabase
from perdure.store import open_database, rewriting, sessions
from perdure.store import postgres as backend
from perdure.store import workflows as store
from perdure.store.database import fetch
from tests.harness import eventually

MANUAL = Path(__file__).parents[2] / "docs/deploying.md"
ROWS = 3000
TABLES = ["workflows", "runs", "run_details", "events", "pending", "receipts"]
FILL = f"""
INSERT INTO workflows SELECT 1, n, 1, n FROM generate_series(1, {ROWS}) n;
INSERT INTO runs SELECT n, 1, n, '' FROM generate_series(1, {ROWS}) n;
INSERT INTO run_details SELECT n, '' FROM generate_series(1, {ROWS}) n;
INSERT INTO events SELECT n, 1, '' FROM generate_series(1, {ROWS}) n;
INSERT INTO receipts SELECT 1, n, n, n, '' FROM generate_series(1, {ROWS}) n;
INSERT INTO pending (namespace_id, workflow_id, id, data)
    SELECT 1, n, 1, '' FROM generate_series(1, {ROWS}) n;
"""


def write(name, version_read, **rows):
    empty = dict.fromkeys(store.Write.__struct_fields__, ())
    return store.Write(**empty | rows | {"key": (1, name), "version_read": version_read})


@pytest.fixture
async def stored(postgres):
    """The store, and another connection to its database."""
    url = postgres.create_database()
    database = await open_database(url)
    other = await asyncpg.connect(url, server_settings={"search_path": "perdure"})
    yield database, other
    await other.close()
    await database.close()


async def until_blocked(saving, by):
    waiters = "SELECT FROM pg_locks WHERE pg_backend_pid() = ANY(pg_blocking_pids(pid))"
    while not (saving.done() or await by.fetch(waiters)):
        await asyncio.sleep(0.01)


def rows_read_by_key(name):
    def count():
        [(rows,)] = yield from fetch(
            "SELECT sum(pg_stat_get_xact_tuples_returned(oid))::bigint FROM pg_class"
            " WHERE relnamespace = 'perdure'::regnamespace"
        )
        return rows

    key, before = (1, name), (yield from count())
    yield from store.load([key], with_tail=True)
    yield from store.load_runs([(key, name)])
    yield from store.load_receipts([(key, name)])
    yield from store.versions([key], lock=True)
    yield from store.save([write(name, store.ABSENT, run_id=name)], 2, {(1, "1"): 1}, [(1, "2")])
    yield from store.save([write(name, 2, run_id="", removed=[(*key, 1)])], 3)
    return (yield from count()) - before


async def test_look_ups_stay_look_ups_whatever_size_the_tables_had_when_planned(stored):
    database, other = stored
    for table in TABLES:
        await other.execute(f"ALTER TABLE {table} SET (autovacuum_enabled = off)")
    await other.execute(f"ANALYZE {', '.join(TABLES)}")
    await database.write(rows_read_by_key("planned while empty"))

    await other.execute(FILL)
    assert 0 < await database.write(rows_read_by_key("grown since")) < 50
    await other.execute(f"ANALYZE {', '.join(TABLES)}")
    assert 0 < await database.write(rows_read_by_key("planned while full")) < 50


async def test_rows_are_locked_in_the_order_of_their_keys(stored):
    database, other = stored
    names = ["é", "b", "Z", "a", "10", "9"]
    await other.executemany("INSERT INTO workflows VALUES (1, $1, 1, '')", [[n] for n in names])
    await other.execute("ANALYZE workflows")

    async with other.transaction():
        await other.execute("SELECT FROM workflows WHERE workflow_id = 'a' FOR UPDATE")
        saving = asyncio.create_task(
            database.write(store.save([write(name, 1, run_id=name) for name in names], 2))
        )
        await until_blocked(saving, other)
        free = await other.fetch("SELECT workflow_id FROM workflows FOR UPDATE SKIP LOCKED")

    assert sorted(name for (name,) in free) == ["a", "b", "é"]
    assert len((await saving).current) == len(names)


async def test_a_commit_is_one_statement_however_many_tables_it_writes(stored, monkeypatch):
    database, other = stored
    await other.execute("INSERT INTO workflows VALUES (1, 'old', 1, 'old'), (1, 'other', 1, '')")
    await database.write(store.save([write("first", store.ABSENT, run_id="first")], 1))
    prepare, sent = sessions.Session.prepare, []
    monkeypatch.setattr(asyncpg.Connection, "execute", lambda self, sql: sent.append(sql))
    monkeypatch.setattr(
        sessions.Session, "prepare", lambda self, sql: sent.append(sql) or prepare(self, sql)
    )
    writes = [
        write("old", 1, run_id="old", runs=[("old", 1, "old", b"run")]),
        write("new", store.ABSENT, run_id="new", events=[("new", 3, b"events")]),
    ]

    saved = await database.write(store.save(writes, 2, wanted=[(1, "other")], is_last=True))

    assert (len(saved.current), len(saved.fetched), len(sent)) == (2, 1, 1)
    rows = await other.fetch("SELECT data FROM runs UNION ALL SELECT data FROM events")
    assert [data for (data,) in rows] == [b"run", b"events"]


def test_batches_of_different_steps_share_one_statement_and_so_one_plan():
    starts = [write(name, store.ABSENT, run_id=name, events=[(name, 1, b"")]) for name in "ab"]
    ends = [write(name, 1, run_id=name, removed=[(1, name, 1)]) for name in "cd"]
    plans = store.save(starts, 2), store.save(ends, 2), store.save(ends[:1], 2, {(1, "e"): 1})

    assert len({rewriting.race(next(plan))[0] for plan in plans}) == 1


async def test_a_write_that_waited_for_a_lock_and_then_lost_leaves_no_row(stored):
    database, other = stored
    await other.execute("INSERT INTO workflows VALUES (1, 'a', 1, ''), (1, 'b', 1, '')")
    versions = {"a": 1, "b": 1, "c": store.ABSENT, "d": store.ABSENT}
    writes = [write(n, read, run_id=n, events=[(n, 1, b"")]) for n, read in versions.items()]

    async with other.transaction():
        await other.execute("UPDATE workflows SET version = 5 WHERE workflow_id = 'a'")
        await other.execute("INSERT INTO workflows VALUES (1, 'c', 5, '')")
        saving = asyncio.create_task(database.write(store.save(writes, 2, is_last=True)))
        await until_blocked(saving, other)

    assert (await saving).current == {(1, "b"), (1, "d")}
    assert sorted(name for (name,) in await other.fetch("SELECT run_id FROM events")) == ["b", "d"]


async def test_a_commit_of_one_statement_is_whole_or_nothing(stored):
    database, other = stored
    twice = write("a", store.ABSENT, run_id="a", events=[("a", 1, b"")] * 2)

    with pytest.raises(asyncpg.UniqueViolationError):
        await database.write(store.save([twice], 2, is_last=True))

    assert not await other.fetch("SELECT FROM workflows")


async def test_a_process_that_stops_reading_a_commits_reply_loses_its_locks(stored, monkeypatch):
    """The rider's rows are sent before the commit ends, and may be more than the sockets hold."""
    database, other = stored
    await other.execute("INSERT INTO workflows VALUES (1, 'mine', 1, ''), (1, 'big', 1, 'big')")
    await other.execute("INSERT INTO runs VALUES ('big', 1, 'big', repeat('x', 20000000)::bytea)")
    prepare, stalled = sessions.Session.prepare, asyncio.Future()

    async def prepare_and_stall(session, sql):
        connection, prepared = session.connection, await prepare(session, sql)
        limit = "SELECT setting::int FROM pg_settings WHERE name = 'tcp_user_timeout'"
        await connection.execute(f"SET tcp_user_timeout = {await connection.fetchval(limit) // 20}")
        connection._transport.pause_reading()
        stalled.set_result(connection.get_server_pid())
        return prepared

    async def has_ended():
        return not await other.fetch("SELECT FROM pg_stat_activity WHERE pid = $1", await stalled)

    monkeypatch.setattr(sessions.Session, "prepare", prepare_and_stall)
    plan = store.save([write("mine", 1, run_id="mine")], 2, wanted=[(1, "big")], is_last=True)
    saving = asyncio.create_task(database.write(plan))
    await eventually(has_ended)

    assert saving.cancel(), "it was the caller that gave up, which a paused one cannot"
    assert await other.fetchval("SELECT max(version) FROM workflows") == 1


@pytest.fixture
async def peer(postgres, stored, monkeypatch):
    """Another process on the database, with little patience for locks."""
    monkeypatch.setitem(backend.WRITING, "lock_timeout", "'50ms'")
    monkeypatch.setattr(backend, "STALLED_S", 0.01)
    await stored[1].execute("INSERT INTO workflows VALUES (1, 'mine', 1, '')")
    database = await open_database(postgres.url(await stored[1].fetchval("SELECT current_catalog")))
    yield database
    await database.close()


async def moves(database):
    with suppress(Unavailable):
        plan = store.save([write("mine", 1, run_id="mine")], 3, is_last=True)
        return (await database.write(plan)).current


@pytest.mark.parametrize("statement", ["prepared", "half read"])
async def test_a_peer_ends_a_session_that_stalls_where_no_time_limit_applies(
    stored, peer, monkeypatch, caplog, statement
):
    database, _ = stored
    prepare, stalled, woken = sessions.Session.prepare, asyncio.Event(), asyncio.Event()
    large = "SELECT repeat('x', 20000000)"

    async def prepare_and_stall(session, sql):
        prepared = await prepare(session, sql)
        if sql == large:
            transport = session.connection._transport
            transport.pause_reading()
            reply = asyncio.create_task(prepared.fetch()) if statement == "half read" else None
            stalled.set()
            await woken.wait()
            transport.resume_reading()
            await (reply or prepared.fetch())
        return prepared

    def commit():
        yield from fetch("SET LOCAL tcp_user_timeout = 0")  # As it is on a Unix socket.
        yield from store.save([write("mine", 1, run_id="mine")], 2)
        yield from fetch(large)

    monkeypatch.setattr(sessions.Session, "prepare", prepare_and_stall)
    saving = asyncio.create_task(database.write(commit()))
    await stalled.wait()

    assert await eventually(lambda: moves(peer), 5) == {(1, "mine")}
    assert "stalled_session_ended" in caplog.messages
    woken.set()
    with pytest.raises(Unavailable):
        await saving


async def test_a_peer_spares_other_programs_and_sessions_that_are_at_work(stored, peer):
    database, other = stored
    async with other.transaction():
        await other.execute("SELECT FROM workflows FOR UPDATE")
        await other.execute("SELECT pg_advisory_xact_lock(7)")
        await other.prepare("SELECT 'it stalls here'")

        def slow():
            yield from store.save([write("slow", store.ABSENT, run_id="slow")], 2)
            yield from fetch("SELECT pg_advisory_xact_lock(7)")

        saving = asyncio.create_task(database.write(slow()))
        for _ in range(3):
            assert not await moves(peer)

    await saving


async def test_a_direct_connection_plans_a_statement_once(stored):
    database, _ = stored
    uses = "SELECT generic_plans FROM pg_prepared_statements WHERE statement = $1"
    assert [(await database.read(fetch(uses, uses)))[0][0] for _ in range(3)] == [1, 2, 3]


async def test_a_user_who_does_not_own_the_tables_needs_only_the_manuals_grants(postgres):
    owners = postgres.create_migrated_database()
    postgres.execute("CREATE ROLE app LOGIN")
    url = owners.replace("perdure@", "app@")
    with pytest.raises(UnusableDatabase, match="permission denied for schema perdure"):
        await open_database(url)

    for grant in re.search(r"```sql\n(.*?);\n```", MANUAL.read_text(), re.DOTALL)[1].split(";"):
        postgres.execute(grant, owners)

    async with perdure.connect(url) as client:
        await (await client.start("order", queue="shop")).terminate()
        assert await client.count("ExecutionStatus = 'Terminated'") == 1
