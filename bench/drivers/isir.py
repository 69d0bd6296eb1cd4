"""Copying and replaying a generated register, beside only parsing its XML."""

import resource
import time
from collections.abc import Iterator
from contextlib import contextmanager
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from lxml import etree

import perdure
from bench.drivers.isir_events import Case, Generator
from bench.systems import Target
from bench.workloads import expect
from perdure.isir import sync
from perdure.isir.lookup import isir_lookup
from perdure.isir.service import Service
from perdure.operator.operations import LocalOperator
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


class Timings(NamedTuple):
    # By phase.
    seconds: dict[str, float]
    cpu_seconds: dict[str, float]
    peak_mb: float


async def measure(
    target: Target, url: str, folder: Path, events: int, cases: list[Case]
) -> Timings:
    seconds: dict[str, float] = {}
    cpu_seconds: dict[str, float] = {}

    @contextmanager
    def timed(phase: str) -> Iterator[None]:
        began, cpu_began = time.perf_counter(), time.process_time()
        yield
        seconds[phase] = seconds.get(phase, 0) + time.perf_counter() - began
        cpu_seconds[phase] = cpu_seconds.get(phase, 0) + time.process_time() - cpu_began

    parsed = 0
    for file in folder.iterdir():
        content = file.read_bytes()
        with timed("parse"):
            with timed("envelopes"):
                envelope = etree.fromstring(content)
            for note in envelope.iter("poznamka"):
                etree.fromstring(note.text.encode())
                parsed += 1
    expect(parsed, events, "parsing")

    async with perdure.connect(target.address) as client, Service(url) as service:
        feed = sync.declare(sync.Options(url, documents=None), service)
        feed.limits = ()  # They would allow 833 events a second.
        async with feed.poller(client) as poller:
            with timed("ingest"):
                while not await poller.poll():
                    pass
            with timed("project"):
                await poller.derive()
        with timed("replay"):
            status = await feed.replay(client)
        expect((status.events, status.projections[0].events), (events, events), "the replay")
        ask = LocalOperator(client.connection.service, "default")
        for case in cases:
            found = await ask(isir_lookup, case.ico, "ico")
            expect([each.number for each in found.cases], [case.number], f"IČO {case.ico}")
    return Timings(seconds, cpu_seconds, resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1e3)
