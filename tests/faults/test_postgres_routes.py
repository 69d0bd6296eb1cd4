"""The ways to PostgreSQL: through a pooler, to whichever host takes writes, and past a hang."""

import asyncio
import subprocess
import sys

import pytest
from temporalio.api.workflowservice import v1 as api

import perdure
from perdure.api.errors import Unavailable, UnusableDatabase
from perdure.engine import Engine
from perdure.store import notes, open_database, sessions
from perdure.store import postgres as store
from perdure.store.database import change, fetch
from tests.harness import Postgres, eventually, free_port
from tests.harness.postgres import Standby
from tests.harness.programs import Pooler
from tests.harness.proxy import Proxy


@perdure.activity
async def double(number: int) -> int:
    return 2 * number


@perdure.workflow
async def quadruple(number: int) -> int:
    return await double(await double(number))


class Hanging(Proxy):
    """Once told to, it takes connections and data, and passes nothing on."""

    hangs = False

    async def intercept(self, data, client):
        while self.hangs and not client.is_closing():
            await asyncio.sleep(0.02)


def by_way_of(url, cluster, *ports):
    hosts = ",".join(f"127.0.0.1:{port}" for port in ports)
    return url.replace(f"127.0.0.1:{cluster.port}", hosts)


async def test_two_nodes_work_through_a_pooler_and_leave_nothing_on_its_connections(postgres):
    with Pooler(postgres.port) as pooler:
        url = by_way_of(postgres.create_database(), postgres, pooler.port)
        async with (
            perdure.connect(url) as client,
            perdure.connect(url) as other,
            perdure.Worker(other, "sums", [quadruple, double]),
        ):
            runs = [await client.start(quadruple, n, id=str(n), queue="sums") for n in range(8)]
            assert await asyncio.gather(*(run.result() for run in runs)) == list(range(0, 32, 4))

        for _ in range(2):
            session = await sessions.Hosts(url).connect()
            left = await session.connection.execute(
                "SELECT name FROM pg_prepared_statements UNION ALL"
                " SELECT name FROM pg_settings WHERE source = 'session' AND setting <> reset_val"
                " AND name <> 'application_name'"  # The pooler sets it for each of its clients.
            )
            session.connection.terminate()
            assert left == "SELECT 0"


async def test_a_promoted_standby_takes_over(caplog):
    with Postgres() as primary:
        url = primary.create_database()
        await (await open_database(url)).close()
        with Standby(primary) as standby:
            with pytest.raises(UnusableDatabase, match="read-only"):
                await open_database(by_way_of(url, primary, standby.port))
            database = await open_database(by_way_of(url, primary, standby.port, primary.port))
            await database.write(change("INSERT INTO namespaces VALUES (1, 'before', '')"))
            copy = by_way_of(url, primary, standby.port)
            await eventually(lambda: standby.execute("SELECT 1 FROM perdure.namespaces", copy))
            await database.check()

            primary.crash()
            for _ in range(2):  # Not even reads go to a server that may be behind.
                with pytest.raises(Unavailable):
                    await database.read(fetch("SELECT name FROM namespaces"))
            standby.promote()

            await database.write(change("INSERT INTO namespaces VALUES (2, 'after', '')"))
            rows = await database.read(fetch("SELECT name FROM namespaces ORDER BY id"))
            assert [name for (name,) in rows] == ["before", "after"]
            for _ in range(2):
                await database.check()
            assert caplog.messages == ["asynchronous_standby_promoted"]
            await database.close()


def test_neither_a_restart_nor_a_synchronous_promotion_is_taken_for_a_loss():
    alone, mirrored = store.Sighting(10, 50, False), store.Sighting(10, 50, True)
    restarted, promoted = store.Sighting(55, 60, False), store.Sighting(20, 60, False)

    assert promoted.may_lack_commits_of(alone)
    assert not restarted.may_lack_commits_of(alone)
    assert not promoted.may_lack_commits_of(mirrored)


async def test_a_primary_whose_commits_wait_for_a_standby_is_not_ready(monkeypatch):
    def await_standbys(names):
        primary.execute(f"ALTER SYSTEM SET synchronous_standby_names = '{names}'")
        primary.execute("SELECT pg_reload_conf()")

    async def is_held():
        writes.append(asyncio.create_task(database.write(notes.put("note", len(writes)))))
        try:
            await database.check()
        except Unavailable as error:
            return "waiting for a synchronous standby" in str(error)
        return False

    monkeypatch.setattr(store, "STANDBY_PATIENCE_S", 0.05)
    with Postgres() as primary:
        database, writes = await open_database(primary.url()), []
        await_standbys("absent")
        await eventually(is_held)
        await_standbys("")
        await asyncio.gather(*writes)
        await database.check()
        await database.close()


async def test_a_server_that_hangs_is_given_up_on_and_then_used_again(postgres, monkeypatch):
    async with Hanging(postgres.port) as link:
        database = await open_database(by_way_of(postgres.create_database(), postgres, link.port))
        await database.write(fetch("SELECT 1"))
        link.hangs = True
        with monkeypatch.context() as patch:
            patch.setattr(store, "PATIENCE_S", 0.1)
            for run in (database.write, database.read):  # On an old connection, then a new one.
                with pytest.raises(Unavailable, match="no answer in time"):
                    await run(fetch("SELECT 1"))
        link.hangs = False
        await database.check()
        link.hangs = True
        await asyncio.wait_for(database.close(), 5)


@pytest.mark.parametrize("hasty", [False, True])
async def test_a_host_that_hangs_does_not_hide_the_next(postgres, monkeypatch, hasty):
    monkeypatch.setattr(sessions, *(("HANGING_S", 0) if hasty else ("CONNECT_S", 1)))
    async with Hanging(postgres.port) as link:
        link.hangs = True
        ports = f"{link.port},{postgres.port}"
        hosts = sessions.Hosts(
            f"postgresql://perdure@/postgres?host=127.0.0.1,127.0.0.1&port={ports}"
        )
        if hasty:
            with pytest.raises(TimeoutError):
                await asyncio.wait_for(hosts.connect(), 0.05)

        async def connects():
            try:
                return await asyncio.wait_for(hosts.connect(), 3)
            except OSError:
                return None

        (await eventually(connects)).connection.terminate()


def test_starting_while_the_database_is_down_prints_one_line():
    hosts = [f"127.0.0.1:{free_port()}" for _ in range(2)]
    url = f"postgresql://ann:s3cret@{','.join(hosts)}/shop"
    command = [sys.executable, "-m", "perdure", "serve", "--port", "0", "--db", url]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)

    [line] = (done.stdout + done.stderr).splitlines()
    assert done.returncode == 1
    assert line.startswith(f"perdure: cannot connect to postgresql://{','.join(hosts)}/shop: ")
    assert all(f"{host}: " in line for host in hosts)
    assert "s3cret" not in line


async def test_a_missing_table_or_schema_is_an_outage_and_not_an_answer(postgres):
    url = postgres.create_database()
    engine = await Engine.open(url)
    request = api.DescribeWorkflowExecutionRequest(
        namespace="default", execution={"workflow_id": "order"}
    )
    for damage, missing in [("TABLE perdure.runs", "runs"), ("SCHEMA perdure", "every table")]:
        await asyncio.to_thread(postgres.execute, f"DROP {damage} CASCADE", url)
        with pytest.raises(Unavailable, match="does not exist"):
            await engine.call(request, api.DescribeWorkflowExecutionResponse)
        with pytest.raises(Unavailable, match=f"{missing} is missing"):
            await engine.check()
        if missing == "runs":
            with pytest.raises(UnusableDatabase, match="runs is missing"):
                await Engine.open(url)
    await engine.close()
