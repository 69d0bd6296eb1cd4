"""An engine in the test's own process, reached as the CLI and the console reach it."""

from contextlib import AsyncExitStack
from dataclasses import dataclass

import httpx
import pytest

import perdure
from perdure.engine import Engine
from perdure.operator.desk import LocalOperator
from perdure.operator.remote import RemoteOperator
from perdure.sdk.connection import Connection
from perdure.server import listen


@dataclass
class Site:
    engine: Engine
    address: str
    client: perdure.Client
    http: httpx.AsyncClient
    local: LocalOperator
    remote: RemoteOperator


@pytest.fixture
async def open_site():
    async with AsyncExitStack() as stack:

        async def open_site(database, settings=None):
            engine = await Engine.open(database, settings)
            client = perdure.Client(Connection(engine, "default", embedded=True))
            await stack.enter_async_context(client)
            address = await stack.enter_async_context(listen(engine, port=0))
            # Plain HTTP has no use for the system's authorities, which are slow to load.
            http = httpx.AsyncClient(base_url=f"http://{address}", verify=False, trust_env=False)
            await stack.enter_async_context(http)
            local = LocalOperator(engine, "default", in_process=True)
            return Site(engine, address, client, http, local, RemoteOperator(http, "default", None))

        yield open_site


@pytest.fixture
async def site(open_site, database):
    """On both stores."""
    return await open_site(database)


@pytest.fixture
async def memory_site(open_site):
    """For what does not depend on the store."""
    return await open_site(":memory:")
