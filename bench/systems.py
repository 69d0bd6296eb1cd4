"""How each system is started: on loopback, with an empty database, for one measurement."""

import atexit
import functools
import os
import shutil
import subprocess
import tempfile
import time
import urllib.request
from collections.abc import Callable, Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from pathlib import Path

from bench.processes import announce
from tests.harness import Postgres, Server, free_port

TOOLS = Path(__file__).parent.parent / ".tools/bin"
START_S = 60
TEMPORAL_TUNING = [
    "system.enableActivityEagerExecution=true",
    "history.transferProcessorMaxPollRPS=1000",
    "history.visibilityProcessorMaxPollRPS=1000",
    "history.timerProcessorMaxPollRPS=1000",
    # By default it allows ten list calls a second, which would measure the limit.
    "frontend.namespaceRPS.visibility=2400",
]


@dataclass(frozen=True)
class Target:
    """A running system: where a driver finds it, and the processes that work for it."""

    address: str
    server_pid: int | None = None
    database_pid: int | None = None
    ready_s: float | None = None
    admin_address: str | None = None
    # If HTTP has a port of its own.
    http_address: str | None = None
    # In a cluster: each node's own address, and the processes besides the first node.
    node_addresses: tuple[str, ...] = ()
    other_pids: tuple[int, ...] = ()

    @property
    def pids(self) -> tuple[int, ...]:
        return tuple(pid for pid in (self.server_pid, self.database_pid, *self.other_pids) if pid)


Start = Callable[[], AbstractContextManager[Target]]


@contextmanager
def sqlite() -> Iterator[Target]:
    with _scratch() as directory:
        yield Target(f"{directory}/bench.db")


@functools.cache
def cluster() -> Postgres:
    """One PostgreSQL server for every system, until the benchmark exits."""
    started = Postgres().__enter__()
    atexit.register(started.__exit__)
    return started


@contextmanager
def postgres() -> Iterator[Target]:
    url = cluster().create_database()
    try:
        yield Target(url, database_pid=cluster().pid)
    finally:
        # Otherwise it would be vacuumed during another system's turn.
        cluster().execute(f"DROP DATABASE {url.rpartition('/')[2]} WITH (FORCE)")


@contextmanager
def perdure_on(database: Target, *options: str) -> Iterator[Target]:
    started_s = time.perf_counter()
    with Server(database.address, *options) as server:
        ready_s = time.perf_counter() - started_s
        announce("server", server.process.pid)
        yield replace(
            database, address=server.address, server_pid=server.process.pid, ready_s=ready_s
        )
        if faults := server.tracebacks():
            raise RuntimeError(f"perdure serve logged a fault:\n{faults[0]}")


@contextmanager
def perdure(start_database: Start) -> Iterator[Target]:
    with start_database() as database, perdure_on(database) as target:
        yield target


@contextmanager
def temporal(*, on_file: bool) -> Iterator[Target]:
    port, http_port = free_port(), free_port()
    command = [program("temporal"), "server", "start-dev", "--headless", "--ip", "127.0.0.1"]
    command += ["--port", str(port), "--http-port", str(http_port)]
    command += [f"--dynamic-config-value={setting}" for setting in TEMPORAL_TUNING]
    command += ["--db-filename", "temporal.db"] if on_file else []
    ready_url = f"http://127.0.0.1:{http_port}/api/v1/namespaces/default"
    with _peer(command, {}, f"127.0.0.1:{port}", ready_url) as target:
        yield replace(target, http_address=f"127.0.0.1:{http_port}")


@contextmanager
def restate() -> Iterator[Target]:
    ingress, admin = f"127.0.0.1:{free_port()}", f"127.0.0.1:{free_port()}"
    command = [program("restate-server"), "--listen-mode=tcp", "--bind-ip=127.0.0.1"]
    command += [f"--bind-port={free_port()}", "--advertised-host=127.0.0.1", "--log-filter=warn"]
    settings = {
        "RESTATE_DISABLE_TELEMETRY": "true",
        "RESTATE_INGRESS__BIND_ADDRESS": ingress,
        "RESTATE_ADMIN__BIND_ADDRESS": admin,
    }
    with _peer(command, settings, ingress, f"http://{admin}/deployments") as target:
        yield replace(target, admin_address=admin)


def program(name: str) -> str:
    places = [TOOLS, *os.get_exec_path()]
    found = shutil.which(name, path=os.pathsep.join(map(str, places)))
    if not found:
        raise SystemExit(f"{name} is in neither .tools/bin nor PATH; `make bench` installs it")
    return found


@contextmanager
def _peer(
    command: list[str], settings: dict[str, str], address: str, ready_url: str
) -> Iterator[Target]:
    with _scratch() as directory, Path(directory, "log").open("w") as log:
        started_s = time.perf_counter()
        process = subprocess.Popen(
            command, cwd=directory, env=os.environ | settings, stdout=log, stderr=log
        )
        try:
            while not _answers(ready_url):
                if process.poll() is not None or time.perf_counter() - started_s > START_S:
                    raise RuntimeError(f"{command[0]} did not start:\n{Path(log.name).read_text()}")
                time.sleep(0.02)
            announce("server", process.pid)
            yield Target(address, process.pid, ready_s=time.perf_counter() - started_s)
        finally:
            process.kill()
            process.wait()


def _answers(url: str) -> bool:
    without_proxy = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    try:
        with without_proxy.open(url, timeout=5):
            return True
    except OSError:
        return False


def _scratch() -> tempfile.TemporaryDirectory[str]:
    return tempfile.TemporaryDirectory(prefix="perdure-bench-")
