"""The processes under test: a node, a worker and perhaps PostgreSQL, all on loopback."""

import asyncio
import sys
import tempfile
from collections.abc import AsyncIterator, Sequence
from contextlib import AsyncExitStack, ExitStack, asynccontextmanager
from dataclasses import dataclass
from pathlib import Path

import httpx
from msgspec.structs import replace

import perdure
from perdure.core.time import SECOND
from perdure.operator.remote import RemoteOperator
from perdure.operator.routes import list_workers
from perdure.store import namespaces, open_database
from perdure.store.database import Database
from tests.harness import Postgres, Server, eventually, free_port
from tests.harness.process import PERDURE, Process

STORES = ("sqlite", "postgres")
LEAKY = (sys.executable, "-m", "drills.soak.leaky")
QUEUE, BUILD_ID = "orders", "soak-1"


@dataclass
class Site:
    scratch: Path
    postgres: Postgres | None
    server: Server
    client: perdure.Client
    http: httpx.AsyncClient
    operator: RemoteOperator
    # A connection of the soak's own, to count rows and to do damage.
    database: Database
    worker: Process | None = None
    worker_metrics_url: str = ""


@asynccontextmanager
async def serving(
    store: str, retention_s: float, program: Sequence[str] = PERDURE
) -> AsyncIterator[Site]:
    async with AsyncExitStack() as stack:
        scratch = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="perdure-soak-")))
        blocking = ExitStack()  # Starting and stopping must not hold up another store's load.
        stack.push_async_callback(asyncio.to_thread, blocking.close)
        postgres, url = None, str(scratch / "soak.db")
        if store == "postgres":
            postgres = await asyncio.to_thread(blocking.enter_context, Postgres())
            url = await asyncio.to_thread(postgres.create_database)
        server = await asyncio.to_thread(blocking.enter_context, Server(url, program=program))
        database = await open_database(url)
        stack.push_async_callback(database.close)
        # No command sets a retention under an hour, and a soak must outlast its own many times.
        retention = round(retention_s * SECOND)
        await database.write(namespaces.update(1, lambda it: replace(it, retention=retention)))
        client = await stack.enter_async_context(perdure.connect(f"grpc://{server.address}"))
        http = httpx.AsyncClient(base_url=f"http://{server.address}", trust_env=False, timeout=60)
        await stack.enter_async_context(http)
        operator = RemoteOperator(http, "default", None)
        yield Site(scratch, postgres, server, client, http, operator, database)


@asynccontextmanager
async def working(site: Site) -> AsyncIterator[None]:
    port = free_port()
    command = [*PERDURE, "worker", "drills.orders", "drills.soak.workflows", "--queue", QUEUE]
    command += ["--address", site.server.address, "--build-id", BUILD_ID]
    command += ["--metrics-port", str(port)]
    site.worker = Process(site.scratch / "worker.log", command)
    site.worker_metrics_url = f"http://127.0.0.1:{port}/metrics"

    async def has_registered() -> bool:
        assert site.worker.process.poll() is None, site.worker.log
        return bool((await site.operator(list_workers)).workers)

    with site.worker:
        await eventually(has_registered, 60)
        yield
