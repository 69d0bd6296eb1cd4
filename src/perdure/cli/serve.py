"""`perdure serve`."""

import logging
from pathlib import Path
from typing import Annotated
lazy import asyncio
lazy import gc

from cyclopts import Parameter, validators
lazy import uvloop

from perdure.cli import logs
from perdure.cli.options import Port, Repeated
from perdure.cli.stopping import on_stop
from perdure.cli.targets import DEFAULT_DB
from perdure.core import limits
lazy from perdure.core.topology import Topology
lazy from perdure.engine import Engine, Settings
lazy from perdure.server import Exposure, listen
lazy from perdure.store import is_missing_file

log = logging.getLogger("perdure.server")


def serve(
    *,
    db: str = DEFAULT_DB,
    host: str = "127.0.0.1",
    port: Port = 7233,
    role: Repeated = (),
    shape: str | None = None,
    redis: str | None = None,
    allowed_host: Repeated = (),
    tls_cert: Path | None = None,
    tls_key: Path | None = None,
    tls_client_ca: Path | None = None,
    suggest_continue_as_new_events: Annotated[
        int, Parameter(validator=validators.Number(gt=0))
    ] = limits.SUGGEST_CONTINUE_AS_NEW_EVENTS,
    log_level: logs.Level = "info",
    log_format: logs.Format = "auto",
) -> None:
    """Serve Temporal's SDKs and CLI over gRPC, and HTTP on the same port.

    Parameters
    ----------
    db
        A SQLite file, created if it is missing, or a postgresql:// URL.
    host
        The address to listen on. Beyond loopback, first run `perdure token create`.
    port
        The port to listen on; 0 picks a free one.
    role
        A role or a process class, such as server_http_node or scheduler_node. May be repeated.
        By default the node serves everything, and offers to be the scheduler.
    shape
        standalone_server or split_control_execution, where the roles fit both.
    redis
        A redis:// URL through which nodes wake each other. By default they use PostgreSQL.
    allowed_host
        Answer HTTP under this public name and no other. May be repeated.
    tls_cert
        A PEM file with the server's certificate chain. The port then speaks only TLS.
    tls_key
        A PEM file with that certificate's private key.
    tls_client_ca
        A PEM file of authorities. Callers must show a certificate that one of them signed.
    suggest_continue_as_new_events
        Advise workflows to continue as new from this many history events on.
    log_level
        The least severe events to log.
    log_format
        With auto: text on a terminal, and JSON lines otherwise.
    """
    logs.configure(log_level, log_format)
    exposure = Exposure(allowed_host, tls_cert, tls_key, tls_client_ca)
    settings = Settings(suggest_continue_as_new_events, Topology.of_server(role, shape), redis)
    uvloop.run(_serve(db, host, port, exposure, settings))


async def _serve(db: str, host: str, port: int, exposure: Exposure, settings: Settings) -> None:
    if is_missing_file(db):  # Refuse before it is created.
        exposure.refuse_if_public(host, db)
    stop = asyncio.Event()
    on_stop(stop.set)
    engine = await Engine.open(db, settings)
    try:
        async with listen(engine, host, port, exposure) as address:
            gc.freeze()  # Modules never become garbage, so collections need not walk them.
            where = {"address": address, "console": exposure.console_url(address)}
            log.info("listening", extra=where | {"database": engine.node.database.name})
            if exposure.public_name(host) is not None and not exposure.tls_cert:
                log.warning("no_tls", extra={"risk": "tokens and payloads arrive unencrypted"})
            await stop.wait()
            log.info("stopping")
    finally:
        await engine.close()
    log.info("stopped")
