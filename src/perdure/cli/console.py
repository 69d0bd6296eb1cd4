"""`perdure console`."""

import logging
from pathlib import Path
lazy import asyncio
lazy from contextlib import AsyncExitStack

lazy import uvloop

from perdure.cli import logs
from perdure.cli.options import Port, Repeated
from perdure.cli.stopping import on_stop
from perdure.cli.targets import DEFAULT_DB, HERE, Target
lazy from perdure.engine import Engine, Settings
lazy from perdure.server import Exposure
lazy from perdure.server.console.apart import listen_apart
lazy from perdure.server.listener import open_keyring, serving
lazy from perdure.server.web import Web

log = logging.getLogger("perdure.console")


def console(
    *,
    target: Target = HERE,
    host: str = "127.0.0.1",
    port: Port = 8233,
    allowed_host: Repeated = (),
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
) -> None:
    """Serve the console alone, for a server's namespace or an embedded application's database.

    Parameters
    ----------
    host
        The address to listen on. Beyond loopback, users must sign in with a token.
    port
        The port to listen on; 0 picks a free one.
    allowed_host
        Answer under this public name and no other. May be repeated.
    tls_cert
        A PEM file with the console's certificate chain. The port then speaks only TLS.
    tls_key
        A PEM file with that certificate's private key.
    """
    logs.configure("info", "json" if target.json else "auto")
    logging.getLogger("httpx").setLevel(logging.WARNING)
    uvloop.run(_serve(target, host, port, Exposure(allowed_host, tls_cert, tls_key)))


async def _serve(target: Target, host: str, port: int, exposure: Exposure) -> None:
    target.check()
    stop = asyncio.Event()
    on_stop(stop.set)
    async with AsyncExitStack() as stack:
        if target.address:
            server = await stack.enter_async_context(target.http_client())
            listening = listen_apart(server, target.namespace, target.api_key, host, port, exposure)
        else:
            engine = await Engine.open(target.db or DEFAULT_DB, Settings(visiting=True))
            stack.push_async_callback(engine.close)
            await engine.node.namespaces.named(target.namespace)
            keyring = await open_keyring(engine, host, exposure)
            web = Web(engine, keyring, exposure.names, home=target.namespace)
            listening = serving(web, host, port, exposure)
        address = await stack.enter_async_context(listening)
        log.info("listening", extra={"address": address, "console": exposure.console_url(address)})
        await stop.wait()
