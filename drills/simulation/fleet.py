"""Nodes that crash, and the network between them and their callers."""

import asyncio
from contextlib import suppress
from dataclasses import dataclass
from datetime import timedelta

from google.protobuf.message import Message

import perdure
from drills import orders
from drills.simulation.storage import Link, Storage
from drills.simulation.world import World
from perdure.api.errors import ServiceError, Unavailable, UnusableDatabase
from perdure.engine import Caller, Clock, Engine, Settings
from perdure.engine.ids import Ids
from perdure.sdk.connection import Connection

QUEUE = "orders"


@dataclass(eq=False)
class Node:
    engine: Engine
    link: Link
    # For the workers in its process. Closing it closes the engine.
    client: perdure.Client


class Network:
    """One caller's `Service`. Each call goes to any node, as through a balancer."""

    def __init__(self, world: World, nodes: list[Node]) -> None:
        self._world = world
        self._nodes = nodes
        self._is_cut = False

    async def call[Reply: Message](
        self, request: Message, reply: type[Reply], *, timeout_s: float | None = None
    ) -> Reply:
        world = self._world
        sent = request.SerializeToString()
        if world.happens(world.odds.repeated_call):
            world.spawn(self._repeat(type(request).FromString(sent), timeout_s))
        await self._travel()
        answer = await self._deliver(type(request).FromString(sent), timeout_s)
        await self._travel()
        return reply.FromString(answer.SerializeToString())

    async def close(self) -> None:
        self._is_cut = True

    async def _deliver(self, request: Message, timeout_s: float | None) -> Message:
        if not self._nodes:
            raise Unavailable("no node is up")
        node = self._world.random.choice(self._nodes)
        answer = await node.engine.answer(request, Caller(timeout_s))
        if node.link.is_cut:
            raise Unavailable("the node has died")
        return answer

    async def _repeat(self, request: Message, timeout_s: float | None) -> None:
        await asyncio.sleep(self._world.random.choice([0, 0.005, 0.5, 5]))
        with suppress(ServiceError):
            await self._deliver(request, timeout_s)

    async def _travel(self) -> None:
        await self._world.hop()
        if self._is_cut or self._world.happens(self._world.odds.lost_call):
            raise Unavailable("the connection was reset")


class Fleet:
    def __init__(self, world: World) -> None:
        self._world = world
        self._storage = Storage()
        self.nodes: list[Node] = []
        self.workers: list[tuple[perdure.Worker, perdure.Client, Node | None]] = []

    def connect(self) -> perdure.Client:
        network = Network(self._world, self.nodes)
        return perdure.Client(Connection(network, "default", embedded=False))

    async def add_node(self) -> None:
        while True:
            link, ids = Link(self._world, self._storage), Ids(self._world.random.getrandbits(64))
            with suppress(UnusableDatabase):
                engine = await Engine.start(link, [link], Settings(), Clock(), ids)
                client = perdure.Client(Connection(engine, "default", embedded=True))
                return self.nodes.append(Node(engine, link, client))

    async def add_worker(self) -> None:
        """Some are embedded in a node, and take workflow tasks before their commit."""
        random = self._world.random
        host = random.choice([None, *self.nodes[:1]])
        client = host.client if host else self.connect()
        worker = perdure.Worker(
            client,
            QUEUE,
            orders.DEFINITIONS,
            max_cached_runs=random.choice([0, 2, 100]),
            max_activities=4,
            grace=timedelta(0),
            stall_timeout=None,
        )
        self.workers.append((worker, client, host))
        await worker.start()

    async def replace_node(self, *, crash: bool) -> None:
        node = self.nodes.pop(self._world.random.randrange(len(self.nodes)))
        node.link.is_cut = crash
        guests = [worker for worker, _, host in self.workers if host is node]
        self.workers = [each for each in self.workers if each[2] is not node]
        await asyncio.gather(node.client.close(), *(worker.stop() for worker in guests))
        await self.add_node()
        for _ in guests:
            await self.add_worker()

    async def replace_worker(self, *, crash: bool) -> None:
        worker, client, host = self.workers.pop(self._world.random.randrange(len(self.workers)))
        if crash and not host:
            await client.close()
        self._world.spawn(worker.stop())
        await self.add_worker()

    async def close(self) -> None:
        await asyncio.gather(*(worker.stop() for worker, _, _ in self.workers))
        await asyncio.gather(*(node.client.close() for node in self.nodes))
