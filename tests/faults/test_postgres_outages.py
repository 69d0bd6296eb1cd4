"""PostgreSQL fails and comes back. The server says so meanwhile, and needs no restart."""

import asyncio
import re
from contextlib import asynccontextmanager
from datetime import timedelta

import pytest
from temporalio.service import RPCStatusCode

from tests.faults import scaled
from tests.faults.load import Load
from tests.faults.processes import http_status, serving
from tests.harness import Postgres, eventually
from tests.harness.proxy import Proxy
from tests.workflows.commands import timer
from tests.workflows.wire import Wire, new_id, refused

OUTAGE_SECONDS = scaled(2)
UNAVAILABLE = {RPCStatusCode.UNAVAILABLE}
# A commit of workflows is one prepared statement, with no COMMIT after it.
PREPARES_COMMIT = re.compile(rb"(perdure_\d+)\0WITH entrants")
BINDS = re.compile(rb"B....\0(perdure_\d+)\0", re.DOTALL)


class Link(Proxy):
    """The network between the server and PostgreSQL."""

    def __init__(self, target_port):
        super().__init__(target_port)
        self.commits_to_spoil = 0
        self.commit_delay_s = 0
        # A node's own bookkeeping is written in transactions, which come at any moment.
        self.spoils_transactions = True
        self._whole_commits = set()

    async def intercept(self, data, client):
        """Hang up on what commits a write, which then reaches PostgreSQL all the same."""
        self._whole_commits |= {(client, name) for name in PREPARES_COMMIT.findall(data)}
        runs_one = any((client, name) in self._whole_commits for name in BINDS.findall(data))
        ends_one = self.spoils_transactions and b"COMMIT\0" in data
        if (runs_one or ends_one) and self.commits_to_spoil:
            self.commits_to_spoil -= 1
            client.transport.abort()
            await asyncio.sleep(self.commit_delay_s)


@pytest.fixture(scope="module")
def cluster():
    """Not the cluster that other tests use, since these faults strike all of its databases."""
    with Postgres() as cluster:
        yield cluster


@pytest.fixture
async def link(cluster):
    async with Link(cluster.port) as link:
        yield link


@pytest.fixture
async def node(cluster, link):
    url = cluster.create_database().replace(f":{cluster.port}/", f":{link.port}/")
    async with serving(url) as server:
        yield server


@asynccontextmanager
async def unreachable(cluster, link):
    link.refusing = True
    link.drop_connections()
    try:
        yield
    finally:
        link.refusing = False


@asynccontextmanager
async def crashed(cluster, link):
    await asyncio.to_thread(cluster.crash)
    try:
        yield
    finally:
        await asyncio.to_thread(cluster.start)


@asynccontextmanager
async def read_only(cluster, link):
    def switch(value):
        cluster.execute(f"ALTER SYSTEM SET default_transaction_read_only = {value}")
        cluster.execute("SELECT pg_reload_conf()")

    await asyncio.to_thread(switch, "on")
    try:
        yield
    finally:
        await asyncio.to_thread(switch, "off")


async def becomes(node, path, status):
    async def answers():
        return await http_status(node, path) == status

    await eventually(answers)


@pytest.mark.parametrize("outage", [unreachable, crashed, read_only])
async def test_an_outage_is_reported_and_then_made_good(cluster, link, node, outage):
    async with Load(await node.connect(), UNAVAILABLE).running() as load:
        wire, unborn = load.wire.other_queue(), new_id()
        sleeper = await wire.begin(timer(timedelta(seconds=OUTAGE_SECONDS)))

        async with outage(cluster, link):
            await becomes(node, "/api/ready", 503)
            with refused("UNAVAILABLE"):
                await wire.start(workflow_id=unborn)
            with refused("UNAVAILABLE"):
                await sleeper.signal()
            await asyncio.sleep(OUTAGE_SECONDS)
            assert await http_status(node, "/api/ready") == 503
            assert await http_status(node, "/api/health") == 200

        await becomes(node, "/api/ready", 200)
        await load.progress()

    assert len(await sleeper.wait_for_all("TimerFired", 1)) == 1
    assert await sleeper.all("WorkflowExecutionSignaled") == []
    with refused("NOT_FOUND"):
        await wire.run(unborn).describe()


@pytest.mark.parametrize("outage", [unreachable, crashed, read_only])
async def test_an_idle_server_notices_an_outage_and_its_end(cluster, link, node, outage):
    async with outage(cluster, link):
        await becomes(node, "/api/ready", 503)

    await becomes(node, "/api/ready", 200)


async def test_an_outage_is_never_taken_for_an_answer(cluster, link, node, queue):
    wire = Wire(await node.connect(), queue)
    run = await wire.start()

    async with unreachable(cluster, link):
        # Another server might have changed the one, or started the other.
        for target in (run, wire.run(new_id())):
            for call in (target.describe, target.page, target.signal):
                with refused("UNAVAILABLE"):
                    await call()


async def test_work_goes_on_while_connections_keep_dropping(cluster, node):
    async with Load(await node.connect(), UNAVAILABLE).running() as load:
        for _ in range(scaled(3)):
            dropped = await asyncio.to_thread(
                cluster.execute,
                "SELECT pg_terminate_backend(pid) FROM pg_stat_activity WHERE datname LIKE 'test%'",
            )
            assert dropped
            await load.progress()


@pytest.mark.parametrize("delay_s", [0, 0.5], ids=["at once", "after the retry"])
async def test_a_commit_whose_reply_is_lost_is_not_repeated(link, node, queue, delay_s):
    wire = Wire(await node.connect(), queue)
    link.commit_delay_s, link.spoils_transactions = delay_s, False

    async def spoil_and_retry(call, **fields):
        fields["request_id"] = new_id()
        link.commits_to_spoil = 1
        with refused("UNAVAILABLE"):
            await call(**fields)
        assert not link.commits_to_spoil
        return await call(**fields)

    run = await spoil_and_retry(wire.start, workflow_id=new_id())
    await spoil_and_retry(run.signal)

    await asyncio.sleep(delay_s)
    assert await run.current.events() == await run.events()
    assert await run.names() == [
        "WorkflowExecutionStarted",
        "WorkflowTaskScheduled",
        "WorkflowExecutionSignaled",
    ]
    assert (await wire.poll()).workflow_execution.run_id == run.run_id


async def test_nothing_is_lost_or_doubled_when_many_commit_replies_are_lost(link, node):
    async with Load(await node.connect(), UNAVAILABLE).running() as load:
        for _ in range(scaled(20)):
            link.commit_delay_s = load.random.choice([0, 0, 0.2])
            link.commits_to_spoil = 1
            await load.until(lambda: not link.commits_to_spoil)
            await asyncio.sleep(load.random.uniform(0, 0.2))
