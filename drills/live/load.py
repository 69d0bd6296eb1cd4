"""Customers of both SDKs, each placing one order after another, and a schedule that ticks."""

import asyncio
import time
from collections import Counter
from collections.abc import Coroutine
from datetime import datetime, timedelta
from random import Random

from temporalio.client import Client

import perdure
from drills import checker, orders, temporal_orders
from drills.checker import Finding
from drills.ledger import Entry
from drills.live.site import PATIENCE_S, SDKS
from drills.orders import Order
from tests.harness import eventually

CUSTOMERS_PER_SDK = 12
# How long an activity works, and a timer waits.
STEP_S = 1.0
TICK = timedelta(seconds=1)
TICK_ID = "tick-%Y-%m-%dT%H:%M:%SZ"


class Load:
    def __init__(self) -> None:
        self.ledger: list[Entry] = []
        self.findings: list[Finding] = []
        self.in_flight: dict[asyncio.Task, Entry] = {}
        self.finished = Counter[str]()
        self._random = Random(0)
        self._customers: list[asyncio.Task] = []

    async def connect(self, address: str) -> None:
        self.client = await perdure.connect(f"grpc://{address}")
        theirs = temporal_orders.Customers(await Client.connect(address))
        self._clients = dict(zip(SDKS, [self.client, theirs], strict=True))
        self._schedule = await self.client.schedules.create(
            orders.order,
            Order([], 0, closed=True),
            id="tick",
            queue="perdure",
            every=TICK,
            overlap="allow_all",
        )

    def let_in(self) -> None:
        async def customer(sdk: str) -> None:
            while not self.findings:
                await asyncio.wait([self.place(sdk)])

        self._customers = [asyncio.create_task(customer(sdk)) for sdk in SDKS * CUSTOMERS_PER_SDK]

    def place(self, sdk: str, state: Order | None = None) -> asyncio.Task:
        self.ledger.append(entry := Entry(f"{sdk}-{len(self.ledger)}"))
        random, pace_s = Random(self._random.random()), state.seconds if state else STEP_S

        async def place() -> None:
            await orders.place(self._clients[sdk], sdk, entry, random, pace_s, state)
            self.finished[sdk] += 1

        return self.follow(entry, place())

    def follow(self, entry: Entry, errand: Coroutine) -> asyncio.Task:
        async def follow() -> None:
            try:
                await errand
            except Exception as error:
                self.findings.append(Finding(checker.LOST, entry.id, f"its customer got {error!r}"))

        task = asyncio.create_task(follow())
        self.in_flight[task] = entry
        task.add_done_callback(self.in_flight.pop)
        return task

    async def progress(self, each: int = 3) -> None:
        """Wait until each SDK has finished this many more orders."""
        goal = self.finished + Counter(SDKS * each)
        await eventually(lambda: self.finished >= goal, PATIENCE_S)

    async def abandon(self) -> None:
        tasks = [*self._customers, *self.in_flight]
        for task in tasks:
            task.cancel()
        await asyncio.gather(*tasks, return_exceptions=True)

    async def finish(self) -> None:
        """Place no more, and give all that is open its time. What is left is for the checker."""
        for customer in self._customers:
            customer.cancel()
        await self._end_ticks()
        deadline = time.monotonic() + PATIENCE_S
        while time.monotonic() < deadline and (
            self.in_flight or await self.client.count("ExecutionStatus = 'Running'")
        ):
            await asyncio.sleep(0.2)
        for entry in self.in_flight.values():
            self.findings.append(Finding(checker.STRANDED, entry.id, "its customer still waits"))
        await self.abandon()

    async def _end_ticks(self) -> None:
        """Every second from the schedule's first until now is owed one run."""

        async def ticks() -> list[datetime]:
            await asyncio.sleep(0.2)
            runs = self.client.list("TemporalScheduledById = 'tick'")
            return sorted([datetime.strptime(run.id[:25], TICK_ID) async for run in runs])

        async def has_caught_up() -> bool:
            return len(await ticks()) >= owed

        async def all_ticks() -> list[datetime] | None:
            found = await ticks()
            return found if len(found) >= (await self._schedule.describe()).started else None

        first = (await eventually(ticks, PATIENCE_S))[0]
        owed = int(time.time() - (first - datetime(1970, 1, 1)).total_seconds())
        await eventually(has_caught_up, PATIENCE_S)
        await self._schedule.pause()
        last = (await eventually(all_ticks, PATIENCE_S))[-1]
        for number in range((last - first) // TICK + 1):
            self.ledger.append(Entry(f"{first + number * TICK:{TICK_ID}}", endings=["COMPLETED"]))
