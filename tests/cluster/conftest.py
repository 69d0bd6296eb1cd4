"""Nodes that share one PostgreSQL database: as real processes, or as engines in this one."""

import asyncio
from contextlib import AsyncExitStack, ExitStack

import httpx
import pytest

from perdure.engine import Engine, Settings
from tests.engine.conftest import EngineWire
from tests.harness import Server
from tests.harness.programs import Redis
from tests.workflows.wire import Wire


class Node(Wire):
    """A real process, and a queue on it."""

    def __init__(self, server, client, queue):
        super().__init__(client, queue)
        self.server = server

    async def get(self, path):
        async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
            return await http.get(f"http://{self.server.address}{path}")

    async def info(self):
        return (await self.get("/api/cluster/info")).json()

    async def readiness(self):
        return (await self.get("/api/ready")).json()["status"]

    async def holds_duty(self):
        return (await self.info())["scheduler"]["held_here"]


@pytest.fixture
def url(postgres):
    return postgres.create_database()


@pytest.fixture
def redis():
    with Redis() as started:
        yield started


@pytest.fixture
async def start_nodes(url, queue):
    """Start a process for each line of options, all at the same moment."""
    servers = []

    async def start_nodes(*lines, database=url):
        new = [Server(database, *line.split()) for line in lines]
        for server in new:
            stack.push(server)
            stack.callback(lambda server=server: print(server.log))  # Shown if the test fails.
        servers.extend(new)
        await asyncio.gather(*(asyncio.to_thread(server.start) for server in new))
        return [Node(server, await server.connect(), queue) for server in new]

    with ExitStack() as stack:
        yield start_nodes
        for server in servers:
            server.kill()
        assert not [text for server in servers for text in server.tracebacks()]


@pytest.fixture
async def open_engine(queue):
    async with AsyncExitStack() as stack:

        async def open_engine(database, **settings):
            engine = await Engine.open(database, Settings(**settings))
            stack.push_async_callback(engine.close)
            return EngineWire(engine, queue)

        yield open_engine
