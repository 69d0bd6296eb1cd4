"""The TypeScript programs in src/, built and run as processes, and the gateway that they call."""

import asyncio
import json
import shutil
import subprocess
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import pytest

from tests.harness import missing

PROJECT = Path(__file__).parent
PATIENCE_SECONDS = 60


class Call(NamedTuple):
    worker: str
    step: str
    article: str


class Gateway:
    """The outside system. It records every call, and answers only while `open` is set."""

    def __init__(self):
        self.calls = []
        self.open = asyncio.Event()
        self.url = None

    async def answer(self, reader, writer):
        request = await reader.readuntil(b"\r\n\r\n")
        call = Call(*request.split()[1].decode().split("/")[1:])
        self.calls.append(call)
        await self.open.wait()
        writer.write(f"HTTP/1.1 200 OK\r\nconnection: close\r\n\r\n{call.step} ok".encode())
        writer.close()


class Programs:
    def __init__(self, build, address, gateway):
        self._build = build
        self._address = address
        self._gateway = gateway
        self.processes = []

    async def client(self, *arguments):
        """Run a client to its end, and return its answer."""
        process = await self._spawn("client.js", *arguments)
        output, _ = await asyncio.wait_for(process.communicate(), PATIENCE_SECONDS)
        assert process.returncode == 0
        return json.loads(output)

    async def worker(self, name, queue):
        worker = await self._spawn("worker.js", queue, self._gateway.url, name)
        await self.enters(worker, "RUNNING")
        return worker

    async def enters(self, worker, state):
        await asyncio.wait_for(worker.stdout.readuntil(state.encode()), PATIENCE_SECONDS)

    async def _spawn(self, script, *arguments):
        process = await asyncio.create_subprocess_exec(
            "node", self._build / script, self._address, *arguments, stdout=subprocess.PIPE
        )
        self.processes.append(process)
        return process


@pytest.fixture(scope="session")
def build(tmp_path_factory):
    packages = PROJECT / "node_modules"
    if not (shutil.which("node") and (packages / ".package-lock.json").exists()):
        missing("Temporal's TypeScript SDK is not installed: `make test` needs Node.js 26 for it")
    directory = tmp_path_factory.mktemp("typescript")
    (directory / "node_modules").symlink_to(packages)
    subprocess.run([packages / ".bin" / "tsc", "-p", PROJECT, "--outDir", directory], check=True)
    subprocess.run(["node", "bundle.js"], cwd=directory, check=True)
    return directory


@pytest.fixture
async def gateway():
    gateway = Gateway()
    async with await asyncio.start_server(gateway.answer, "127.0.0.1", 0) as listener:
        gateway.url = f"http://127.0.0.1:{listener.sockets[0].getsockname()[1]}"
        yield gateway
        gateway.open.set()


@pytest.fixture
async def typescript(build, address, gateway):
    programs = Programs(build, address, gateway)
    yield programs
    for process in programs.processes:
        with suppress(ProcessLookupError):
            process.kill()
        await process.wait()
