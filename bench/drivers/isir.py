"""Copying and replaying a generated register, beside only parsing its XML."""

import resource
import time
from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lxml import etree

import perdure
from bench.drivers.isir_events import Case, Generator
from bench.systems import Target
from bench.workloads import expect
from perdure.feeds.routes import replay_feed
from perdure.isir import sync
from perdure.isir.routes import isir_lookup
from perdure.isir.service import Service
from perdure.operator.desk import LocalOperator
from tests.isir.messages import reply
from tests.isir.register import Answer, Register

BATCH = 1000


class Spool(Register):
    """Serves replies that were written beforehand, so that making them is not measured."""

    def __init__(self, folder: Path, events: int) -> None:
        super().__init__()
        self._folder = folder
        generator = Generator()
        numbered = enumerate(islice(generator, events))
        for first in range(0, events, BATCH):
            (folder / f"{first}.xml").write_bytes(reply(islice(numbered, BATCH)))
        self._events = events
        # The last may have had only some of its first events.
        self.open_cases = generator.open[:-1][:: len(generator.open) // 20 + 1]

    def events_after(self, cursor: int) -> Answer:
        if cursor + 1 >= self._events:
            return Answer(reply())
        return Answer((self._folder / f"{cursor + 1}.xml").read_bytes())


@dataclass
class Phase:
    seconds: float = 0
    cpu_seconds: float = 0
    # What lxml took for the same events meanwhile: with the notes in the replies, and without.
    parsing_seconds: float = 0
    replies_seconds: float = 0


class Timings(NamedTuple):
    phases: dict[str, Phase]
    peak_mb: float


class _Stopwatch:
    """Steps of a phase take turns with the yardstick, so that the machine's drift hits both."""

    def __init__(self, folder: Path) -> None:
        self._folder = folder
        self.phases: dict[str, Phase] = {}

    async def time(
        self, name: str, step: Callable[[], Awaitable[bool]], count: Callable[[], Awaitable[int]]
    ) -> int:
        """Step until there is nothing to do, and return how many events `count` says are done."""
        phase = self.phases[name] = Phase()
        parsed, goes_on = 0, True
        while goes_on:
            began, cpu_began = time.perf_counter(), time.process_time()
            goes_on = await step()
            phase.seconds += time.perf_counter() - began
            phase.cpu_seconds += time.process_time() - cpu_began
            done = await count()
            while parsed < done:
                parsed += self._parse((self._folder / f"{parsed}.xml").read_bytes(), phase)
        return parsed

    def _parse(self, content: bytes, phase: Phase) -> int:
        began = time.perf_counter()
        envelope = etree.fromstring(content)
        phase.replies_seconds += time.perf_counter() - began
        # This frees the one before. To free each at once would have the next fault its memory in.
        self._envelope, count = envelope, 0
        for note in envelope.iter("poznamka"):
            etree.fromstring(note.text.encode())
            count += 1
        phase.parsing_seconds += time.perf_counter() - began
        return count


async def measure(
    target: Target, url: str, folder: Path, events: int, cases: list[Case]
) -> Timings:
    stopwatch = _Stopwatch(folder)
    async with perdure.connect(target.address) as client, Service(url) as service:
        ask = LocalOperator(client.connection.service, "default")
        feed = sync.declare(sync.Options(url, documents=None), service)
        feed.limits = ()  # They would allow 833 events a second.
        async with feed.poller(client) as poller:

            async def ingested() -> int:
                return (await feed.status(client)).events

            async def projected() -> int:
                [projection] = (await feed.status(client)).projections
                return (projection.replay or projection).events

            async def poll() -> bool:
                return not await poller.poll()

            expect(await stopwatch.time("ingest", poll, ingested), events, "ingest")
            count = await stopwatch.time("project", poller.derive_once, projected)
            expect(count, events, "the first projection")
            await ask(replay_feed, feed.name)
            count = await stopwatch.time("replay", poller.derive_once, projected)
            expect(count, events, "the replay")
        for case in cases:
            found = await ask(isir_lookup, case.ico, "ico")
            expect([each.number for each in found.cases], [case.number], f"IČO {case.ico}")
    return Timings(stopwatch.phases, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
