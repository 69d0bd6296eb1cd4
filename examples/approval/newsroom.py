"""The activities: the workflow's effects on the world, which here is one file of JSON lines.

Every execution adds a line, so a repeated step would show. Your own activities should be
idempotent instead: one whose worker dies half-way through it is run again.
"""

import json
from dataclasses import asdict, dataclass
from pathlib import Path

from temporalio import activity


@dataclass
class Entry:
    worker: str
    step: str
    article: str
    slot: str


def read_ledger(ledger: Path) -> list[Entry]:
    whole_lines = ledger.read_text().split("\n")[:-1]
    return [Entry(**json.loads(line)) for line in whole_lines]


@dataclass
class Newsroom:
    ledger: Path
    worker: str

    @activity.defn
    async def reserve_slot(self, article: str) -> str:
        taken = sum(entry.step == "reserve_slot" for entry in read_ledger(self.ledger))
        slot = f"{9 + taken:02}:00"
        self._record("reserve_slot", article, slot)
        return slot

    @activity.defn
    async def publish(self, article: str, slot: str) -> None:
        self._record("publish", article, slot)

    @activity.defn
    async def release_slot(self, article: str, slot: str) -> None:
        self._record("release_slot", article, slot)

    def _record(self, step: str, article: str, slot: str) -> None:
        with self.ledger.open("a") as file:
            file.write(json.dumps(asdict(Entry(self.worker, step, article, slot))) + "\n")
