"""Serving the application on a port."""

import asyncio
import os
import time
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import h2corn
from starlette.types import ASGIApp

from perdure.engine import Engine
from perdure.server.app import Application
from perdure.server.exposure import CannotListen, Exposure
from perdure.server.keyring import Keyring

# Long polls each hold a stream. With h2corn's default of 256 they would block completions.
STREAMS = 20_000
GRACE_S = 5


@asynccontextmanager
async def listen(
    engine: Engine, host: str = "127.0.0.1", port: int = 7233, exposure: Exposure | None = None
) -> AsyncIterator[str]:
    """Serve the engine until the block ends, and yield HOST:PORT. Port 0 picks a free one.

    Leaving the block ends the engine's long polls for good, so close the engine next.
    """
    exposure = exposure or Exposure()
    app = Application(engine, await open_keyring(engine, host, exposure), exposure.names)
    async with serving(app, host, port, exposure) as address:
        try:
            yield address
        finally:
            engine.end_polls()


async def open_keyring(engine: Engine, host: str, exposure: Exposure) -> Keyring:
    keyring = Keyring(engine.node.database, engine.node.background)
    await keyring.read_since(time.monotonic())
    if not keyring.in_use:
        exposure.refuse_if_public(host, engine.node.database.name)
    engine.node.background.repeat(keyring.follow_once)
    return keyring


@asynccontextmanager
async def serving(app: ASGIApp, host: str, port: int, exposure: Exposure) -> AsyncIterator[str]:
    host = host.strip("[]")
    bind = f"[{host}]:{port}" if ":" in host else f"{host}:{port}"
    config = h2corn.Config(
        bind=(bind,),
        grpc=True,
        lifespan="off",
        access_log=False,
        log_format="json",
        date_header=False,
        runtime_threads=1,
        max_concurrent_streams=STREAMS,
        timeout_graceful_shutdown=GRACE_S,
        certfile=exposure.tls_cert,
        keyfile=exposure.tls_key,
        ca_certs=exposure.tls_client_ca,
        cert_reqs="required" if exposure.tls_client_ca else "none",
    )
    server = h2corn.Server(app, config)
    running = asyncio.create_task(server.serve())
    try:
        with _without_banner():
            await server.wait_started()
    except (OSError, ValueError) as error:  # The second is for certificates and keys.
        await asyncio.gather(running, return_exceptions=True)
        why = getattr(error, "strerror", None) or error
        raise CannotListen(f"cannot listen on {bind}: {why}") from None
    try:
        yield server.addresses[0]
    finally:
        server.shutdown()
        await running


@contextmanager
def _without_banner() -> Iterator[None]:
    """h2corn writes its own name and version to descriptor 2, and has no option not to."""
    with open(os.dup(2), "wb") as stderr, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
