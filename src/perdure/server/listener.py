"""Serving the application on a port."""

import asyncio
import os
from collections.abc import AsyncIterator, Iterator
from contextlib import asynccontextmanager, contextmanager

import h2corn

from perdure.api.errors import PerdureError
from perdure.engine import Engine
from perdure.server.app import Application, is_loopback

# Long polls each hold a stream. With h2corn's default of 256 they would block completions.
STREAMS = 20_000
GRACE_S = 5


class CannotListen(PerdureError):
    """The address is taken, or is not one that the server may use."""


def check_host(host: str) -> None:
    if not is_loopback(host.strip("[]")):
        raise CannotListen(
            f"cannot listen on {host}: the server has no authentication, so it serves only"
            " loopback addresses such as 127.0.0.1"
        )


@asynccontextmanager
async def listen(engine: Engine, host: str = "127.0.0.1", port: int = 7233) -> AsyncIterator[str]:
    """Serve the engine until the block ends, and yield HOST:PORT. Port 0 picks a free one.

    Leaving the block ends the engine's long polls for good, so close the engine next.
    """
    check_host(host)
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
    )
    server = h2corn.Server(Application(engine), config)
    serving = asyncio.create_task(server.serve())
    try:
        with _without_banner():
            await server.wait_started()
    except OSError as error:
        await asyncio.gather(serving, return_exceptions=True)
        raise CannotListen(f"cannot listen on {bind}: {error.strerror or error}") from None
    try:
        yield server.addresses[0]
    finally:
        engine.end_polls()
        server.shutdown()
        await serving


@contextmanager
def _without_banner() -> Iterator[None]:
    """h2corn writes its own name and version to descriptor 2, and has no option not to."""
    with open(os.dup(2), "wb") as stderr, open(os.devnull, "wb") as nowhere:
        os.dup2(nowhere.fileno(), 2)
        try:
            yield
        finally:
            os.dup2(stderr.fileno(), 2)
