"""The processes of one drill: two nodes behind nginx, their database, Redis, and two workers."""

import asyncio
import sys
from collections.abc import Callable, Iterable, Sequence
from contextlib import AsyncExitStack
from pathlib import Path

import httpx
from temporalio.client import Client

from perdure.operator.remote import RemoteOperator
from tests.harness import Postgres, Server, eventually
from tests.harness.process import Process
from tests.harness.programs import Balancer, Redis
from tests.workflows.wire import Wire

PYTHON = (sys.executable,)
# Each SDK's worker has a queue of that name.
SDKS = ("perdure", "temporal")
PATIENCE_S = 90


async def together(action: Callable, things: Iterable) -> None:
    await asyncio.gather(*(asyncio.to_thread(action, each) for each in things))


class Node(Server):
    async def ask(self, path: str) -> httpx.Response:
        async with self.http() as http:
            return await http.get(path)

    def http(self) -> httpx.AsyncClient:
        # Making a TLS context is slow, and this is plain HTTP.
        url = f"http://{self.address}"
        return httpx.AsyncClient(base_url=url, trust_env=False, verify=False, timeout=30)

    async def wire(self, queue: str = "") -> Wire:
        """Calls by hand, to this node and not to the balancer."""
        return Wire(await self.connect(lazy=True), queue)

    async def holds_duty(self) -> bool:
        reply = await self.ask("/api/cluster/info")
        return reply.is_success and reply.json()["scheduler"]["held_here"]

    async def becomes(self, readiness: str) -> None:
        async def has_become() -> bool:
            await asyncio.sleep(0.1)
            return (await self.ask("/api/ready")).json()["status"] == readiness

        await eventually(has_become, PATIENCE_S)


def worker_command(sdk: str, address: str, python: Sequence[str] = PYTHON) -> list[str]:
    if sdk == "perdure":
        where = "--address", address, "--queue", sdk
        return [*python, "-m", "perdure", "worker", "drills.orders", *where]
    return [*python, "-m", "drills.temporal_orders", address, sdk]


class Site:
    def __init__(self, stack: AsyncExitStack, folder: Path) -> None:
        self.stack = stack
        self.folder = folder
        self.nodes: list[Node] = []
        self.workers: list[Process] = []

    async def keep(self, part):
        """Start a program, which is stopped when the drill ends."""
        await asyncio.to_thread(part.__enter__)
        self.stack.push(part)
        return part

    async def new_database(self, store: str, within: Path | None = None) -> str:
        if store == "sqlite":
            return str((within or self.folder) / "perdure.db")
        self.postgres = await self.keep(Postgres(within))
        return self.postgres.url()

    async def open(
        self, databases: Sequence[str], pythons: Sequence[Sequence[str]] = (PYTHON,) * 4
    ) -> None:
        """`databases` has each node's way to the same one. `pythons` run nodes, then workers."""
        options = []
        if "://" in databases[0]:
            self.redis = await self.keep(Redis())
            options = ["--redis", self.redis.url]
        for database, python in zip(databases, pythons[:2], strict=True):
            node = Node(database, *options, program=(*python, "-m", "perdure"))
            self.nodes.append(self.stack.push(node))
            self.stack.callback(node.kill)  # Even if paused.
        await together(Node.start, self.nodes)
        self.balancer = await self.keep(Balancer([node.address for node in self.nodes]))
        for sdk, python in zip(SDKS, pythons[2:], strict=True):
            command = worker_command(sdk, self.balancer.address, python)
            self.workers.append(
                await self.keep(Process(self.folder / f"{sdk}-worker.log", command))
            )
        http = await self.stack.enter_async_context(self.nodes[0].http())
        self.operator = RemoteOperator(http, "default", None)

    def kill(self) -> None:
        for each in [*self.nodes, *self.workers]:
            each.kill()

    async def start(self) -> None:
        await together(Node.start, self.nodes)
        await eventually(self._balancer_answers, PATIENCE_S)
        for worker in self.workers:
            worker.start()

    async def _balancer_answers(self) -> bool:
        """nginx shuns nodes that failed lately, and a worker that cannot connect exits."""
        try:
            await Client.connect(self.balancer.address)
        except RuntimeError:
            return False
        return True

    async def by_duty(self) -> list[Node]:
        """The scheduler, and then the other node."""

        async def find() -> list[Node] | None:
            for nodes in self.nodes, self.nodes[::-1]:
                if await nodes[0].holds_duty():
                    return nodes
            return None

        return await eventually(find, PATIENCE_S)

    def logs(self) -> dict[str, str]:
        logs = {f"node-{number}.log": node.log for number, node in enumerate(self.nodes)}
        return logs | {worker.log_file.name: worker.log for worker in self.workers}
