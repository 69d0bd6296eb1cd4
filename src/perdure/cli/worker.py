"""`perdure worker`."""

import importlib
import logging
import os
import sys
import threading
import time
from collections.abc import Awaitable
from datetime import timedelta
from pathlib import Path
from types import ModuleType
from typing import Annotated, Literal
lazy import asyncio

from cyclopts import Parameter, validators
lazy import uvloop
lazy from prometheus_client import REGISTRY, start_http_server

from perdure.cli import logs
from perdure.cli.options import Port
from perdure.cli.stopping import on_stop
from perdure.cli.targets import DEFAULT_DB, Target
lazy from perdure.api.errors import PerdureError, Unavailable
lazy from perdure.sdk.activity_tasks import THREAD_NAME
lazy from perdure.sdk.client import Client, Connecting, connect
lazy from perdure.sdk.errors import DefinitionError
lazy from perdure.sdk.meters import WorkerCollector
lazy from perdure.sdk.polling import COMPLAINT_INTERVAL_S, MAX_PAUSE_S
lazy from perdure.sdk.remote import Misconfigured
lazy from perdure.sdk.tls import Tls
lazy from perdure.sdk.worker import Worker, WorkerOptions, catalogue

log = logging.getLogger("perdure.worker")

CONNECT_S = 5.0


def worker(
    module: str,
    /,
    *more_modules: str,
    queue: str,
    db: str | None = None,
    address: str | None = None,
    namespace: str = "default",
    api_key: str | None = None,
    tls_ca: Path | None = None,
    tls_client_cert: Path | None = None,
    tls_client_key: Path | None = None,
    tls_server_name: str | None = None,
    max_activities: Annotated[int, Parameter(validator=validators.Number(gt=0))] = 100,
    max_cached_runs: Annotated[int, Parameter(validator=validators.Number(gte=0))] = 1000,
    build_id: str = "",
    deployment: str | None = None,
    versioning: Literal["pinned", "auto_upgrade"] | None = None,
    grace: Annotated[float, Parameter(validator=validators.Number(gte=0, lte=86_400))] = 10,
    metrics_port: Port = 0,
    metrics_host: str = "127.0.0.1",
    log_level: logs.Level = "info",
    log_format: logs.Format = "auto",
) -> None:
    """Run the workflows and activities that a module holds, until SIGINT or SIGTERM.

    Parameters
    ----------
    module
        As in `shop.orders` or `shop/orders.py`, found from the current directory.
    more_modules
        Further modules.
    queue
        The queue to take work from.
    db
        A SQLite file or a postgresql:// URL. The default is perdure.db.
    address
        A server's HOST:PORT, or https://HOST:PORT for TLS, instead of a database.
        The worker waits for a server that is not up yet.
    namespace
        The namespace that the queue is in.
    api_key
        A token, for a server that wants one. Prefer the variable: `ps` shows options.
    tls_ca
        A PEM file with the authority that signed the server's certificate.
    tls_client_cert
        A PEM file with this worker's certificate, for mutual TLS.
    tls_client_key
        A PEM file with that certificate's private key.
    tls_server_name
        The name in the server's certificate, if it is not the address's host.
    max_activities
        How many activities run at once.
    max_cached_runs
        How many runs stay in memory.
    build_id
        Recorded in history with each step that this worker takes.
    deployment
        With a build ID, take only the tasks that are for this build of the deployment.
    versioning
        Whether runs stay on this build. With a deployment, the default is pinned.
    grace
        Seconds for running activities to finish at shutdown. A second signal cuts it short.
    metrics_port
        Serve this worker's Prometheus metrics on this port. 0 serves none.
    metrics_host
        The address to serve them on. They need no token, and name the namespace and the queue.
    log_level
        The least severe events to log.
    log_format
        With auto: text on a terminal, and JSON lines otherwise.
    """
    Target(db, address).check()
    tls = None
    if tls_ca or tls_client_cert or tls_client_key or tls_server_name:
        tls = Tls(ca=tls_ca, cert=tls_client_cert, key=tls_client_key, server_name=tls_server_name)
    if address:
        address = as_grpc(address, has_tls=tls is not None)
    logs.configure(log_level, log_format)
    modules = [load_module(name) for name in (module, *more_modules)]
    if not any(catalogue(modules)):  # Before the database is created.
        raise DefinitionError(f"{module} holds no @perdure.workflow or @perdure.activity")
    options: WorkerOptions = {
        "max_activities": max_activities,
        "max_cached_runs": max_cached_runs,
        "build_id": build_id,
        "grace": timedelta(seconds=grace),
    }
    if deployment:
        options["deployment"] = deployment
    if versioning:
        options["versioning"] = versioning
    if metrics_port:
        _serve_metrics(metrics_host, metrics_port)
    target = address or db or DEFAULT_DB
    connecting = connect(target, namespace=namespace, api_key=api_key, tls=tls)
    opening = _reach(connecting, address) if address else connecting
    uvloop.run(_work(opening, queue, modules, options))
    _leave_stuck_threads()


def as_grpc(address: str, *, has_tls: bool) -> str:
    """What `connect` takes for an address that other commands, which speak HTTP, take too."""
    scheme, _, place = address.strip().rpartition("://")
    known = {"": "grpcs" if has_tls else "grpc", "http": "grpc", "https": "grpcs"}
    return f"{known.get(scheme.lower(), scheme.lower())}://{place.rstrip('/')}"


def _serve_metrics(host: str, port: int) -> None:
    REGISTRY.register(WorkerCollector())
    try:
        start_http_server(port, host)
    except OSError as error:
        raise PerdureError(f"cannot serve metrics on {host}:{port}: {error.strerror}") from None


def load_module(name: str) -> ModuleType:
    root, dotted = Path.cwd(), name
    if name.endswith(".py") or os.sep in name:
        path = Path(os.path.abspath(name.removesuffix(".py")))
        root = root if path.is_relative_to(root) else path.parent
        dotted = ".".join(path.relative_to(root).parts)
        sys.path.append(str(path.parent))  # For its neighbours, as `python FILE` would.
    sys.path.insert(0, str(root))
    if not all(dotted.split(".")):
        raise DefinitionError(f"{name!r} is not the name of a module")
    try:
        return importlib.import_module(dotted)
    except ModuleNotFoundError as error:
        if not f"{dotted}.".startswith(f"{error.name}."):
            raise  # The module is there, and one of its own imports is not.
        raise DefinitionError(f"there is no module {name!r} in {root}, or installed") from None


async def _reach(connecting: Connecting, address: str) -> Client:
    """Wait for a server that is away, as a running worker would. A refusal is raised."""
    complain_at = 0.0
    while True:
        try:
            async with asyncio.timeout(CONNECT_S):
                return await connecting
        except Misconfigured:
            raise
        except (Unavailable, TimeoutError) as error:
            if time.monotonic() >= complain_at:
                complain_at = time.monotonic() + COMPLAINT_INTERVAL_S
                reason = str(error) or f"no answer from {address} in {CONNECT_S:g} s"
                log.warning("waiting_for_server", extra={"reason": reason})
        await asyncio.sleep(MAX_PAUSE_S)


async def _work(
    connecting: Awaitable[Client],
    queue: str,
    modules: list[ModuleType],
    options: WorkerOptions,
) -> None:
    opening, stop = asyncio.ensure_future(connecting), asyncio.Event()
    running: Worker | None = None

    def on_signal() -> None:
        opening.cancel()
        if running and stop.is_set():
            running.hurry()
        stop.set()

    on_stop(on_signal)
    await asyncio.wait([opening])
    if opening.cancelled():
        log.info("stopped")
        return
    async with opening.result() as client:
        running = Worker(client, queue, modules, **options)
        async with running:
            found = {"workflows": list(running.workflows), "activities": list(running.activities)}
            log.info("working", extra={"queue": queue, **found})
            await stop.wait()
            log.info("stopping")
    log.info("stopped")


def _leave_stuck_threads() -> None:
    """Python would wait for ever for a thread whose activity has been handed to another worker."""
    for thread in threading.enumerate():
        if thread.name.startswith(THREAD_NAME):
            thread.join(0.5)
            if thread.is_alive():
                sys.stdout.flush()
                os._exit(0)
