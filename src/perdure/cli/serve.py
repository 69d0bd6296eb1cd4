"""`perdure serve`."""

import logging
import signal
from typing import TYPE_CHECKING, Annotated

from cyclopts import Parameter, validators

from perdure.cli import logs
from perdure.core import limits

if TYPE_CHECKING:
    from perdure.engine import Settings

log = logging.getLogger("perdure.server")


def serve(
    *,
    db: str = "perdure.db",
    host: str = "127.0.0.1",
    port: Annotated[int, Parameter(validator=validators.Number(gte=0, lte=65535))] = 7233,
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
        The loopback address to listen on.
    port
        The port to listen on; 0 picks a free one.
    suggest_continue_as_new_events
        Advise workflows to continue as new from this many history events on.
    log_level
        The least severe events to log.
    log_format
        With auto: text on a terminal, and JSON lines otherwise.
    """
    import uvloop

    from perdure.engine import Settings

    logs.configure(log_level, log_format)
    uvloop.run(_serve(db, host, port, Settings(suggest_continue_as_new_events)))


async def _serve(db: str, host: str, port: int, settings: "Settings") -> None:
    import asyncio
    import gc

    from perdure.engine import Engine
    from perdure.server import check_host, listen

    check_host(host)  # Before the database is created.
    stop = asyncio.Event()
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, stop.set)
    engine = await Engine.open(db, settings)
    try:
        async with listen(engine, host, port) as address:
            gc.freeze()  # Modules never become garbage, so collections need not walk them.
            log.info("listening", extra={"address": address, "database": engine.node.database.name})
            await stop.wait()
            log.info("stopping")
    finally:
        await engine.close()
    log.info("stopped")
