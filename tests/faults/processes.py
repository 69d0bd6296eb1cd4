"""Servers and workers that run while a test's event loop goes on."""

import asyncio
from contextlib import asynccontextmanager, closing
from datetime import timedelta

import apsw
import httpx
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from tests.harness import Server


@asynccontextmanager
async def serving(database, *options):
    """A server which, whatever is done to it, must log no traceback and then stop cleanly."""
    server = Server(database, *options)
    await asyncio.to_thread(server.__enter__)
    try:
        yield server
        status = await asyncio.to_thread(server.stop)
        assert not server.tracebacks(), "\n\n".join(server.tracebacks())
        assert status == 0, server.log
    finally:
        print(server.log)  # pytest shows it if the test fails.
        await asyncio.to_thread(server.__exit__)


@asynccontextmanager
async def write_lock(path):
    """Hold a SQLite file's write lock, so that a server cannot commit."""
    with closing(apsw.Connection(path)) as intruder:
        intruder.set_busy_timeout(60_000)
        await asyncio.to_thread(intruder.execute, "BEGIN IMMEDIATE")
        yield


async def http_status(server, path):
    # Making a TLS context takes long enough to upset timings, and this is plain HTTP.
    async with httpx.AsyncClient(trust_env=False, verify=False, timeout=30) as http:
        return (await http.get(f"http://{server.address}{path}")).status_code


def worker(client, queue, workflows=(), activities=(), **options):
    return Worker(
        client,
        task_queue=queue,
        workflows=workflows,
        activities=activities,
        workflow_runner=UnsandboxedWorkflowRunner(),
        **{"graceful_shutdown_timeout": timedelta(seconds=30), **options},
    )
