"""What one process tells the others after it has committed. All of it is a hint."""

from typing import NamedTuple

import msgspec

from perdure.core.records import Queue
from perdure.core.time import Instant
from perdure.store.departures import Departure
from perdure.store.queues import Ready


class Changed(NamedTuple):
    namespace_id: int
    workflow_id: str
    version: int
    # Empty if the current run has closed.
    open_run_id: str


class Offer(NamedTuple):
    """A task that no poller took where it was made."""

    queue: Queue
    pin: str
    lane: str
    task: Ready


class Claim(NamedTuple):
    """A task that a poller has taken, so that others can drop their hints of it."""

    queue: Queue
    version: str
    lane: str
    task: Ready


class News(msgspec.Struct, omit_defaults=True):
    """With nothing but its sender, it says that the sender is there."""

    sender: int
    changed: list[Changed] = []
    offers: list[Offer] = []
    claims: list[Claim] = []
    # Queues with more new tasks than are worth naming.
    queues: set[Queue] = set()
    # The earliest new deadline of any workflow, and of any schedule.
    due_at: Instant = 0
    schedule_due_at: Instant = 0
    departures: list[Departure] = []
    # The catalog, a namespace or a search attribute has changed.
    settings: bool = False
    # Some news has gone untold, so look for everything.
    untold: bool = False
    # The sender has just connected, or is about to close.
    arriving: bool = False
    leaving: bool = False


encode = msgspec.msgpack.Encoder().encode
decode = msgspec.msgpack.Decoder(News).decode
