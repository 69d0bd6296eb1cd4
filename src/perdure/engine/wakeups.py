"""Telling other processes what this one has committed, so that they need not look for it.

A commit's news, of however many workflows, is one message, which under load several commits share.
It goes out on the first channel on which each peer is heard, so nodes with Redis and embedded
processes without it wake each other.
"""

import asyncio
import time
from collections import Counter, deque
from collections.abc import Callable
from functools import partial
from typing import NamedTuple

from perdure.core import leases
from perdure.core.records import AnyTask, Queue, queue_of
from perdure.core.time import Instant, Nanos, tightest
from perdure.core.versioning import pin_of
from perdure.core.workflow import Workflow
from perdure.engine import news
from perdure.engine.background import Background
from perdure.engine.links import Link
from perdure.engine.news import Changed, Claim, News, Offer
from perdure.engine.pace import Pace
from perdure.store.channels import Channel
from perdure.store.departures import Departure
from perdure.store.queues import Ready

OFFERS_PER_QUEUE = 32
MOST_CLAIMS = 1024
FAREWELL_S = 0.25
# While commits may wait, their news waits this many times as long, and so covers several.
NEWS_SLACK = 2.5


class Status(NamedTuple):
    # "redis", "notify", or "sqlite", whose processes see each other's commits in the file.
    channel: str
    # Why that channel does not work. Empty if it does.
    problem: str
    peers: int | None


class Wakeups:
    def __init__(
        self, channels: list[Channel], me: int, hear: Callable[[News], None], pace: Pace
    ) -> None:
        self.me = me
        self._pace = pace
        self._links = [Link(channel, me, hear) for channel in channels]
        self.has_channels = bool(channels)
        self._news: News | None = None
        self._claims: deque[Claim] = deque(maxlen=MOST_CLAIMS)
        self._ready: list[tuple[Workflow, list[AnyTask]]] = []

    @property
    def are_working(self) -> bool:
        return self.has_channels and self._links[0].is_up

    @property
    def has_peers(self) -> bool:
        return self.has_channels and any(link.peers for link in self._links)

    @property
    def down_for(self) -> Nanos:
        """How long the channel has had its problem. Zero if it has none."""
        if not self.status.problem:
            return 0
        return time.monotonic_ns() - self._links[0].lost_at_monotonic

    @property
    def status(self) -> Status:
        if not self.has_channels:
            return Status("sqlite", "", None)
        peers = {peer for link in self._links for peer in link.peers}
        return Status(self._links[0].kind, self._links[0].problem, len(peers))

    def start(self, background: Background, topic: str) -> None:
        for link in self._links:
            background.repeat(partial(link.serve_once, topic))

    async def leave(self) -> None:
        """A short-lived process may not have heard of its peers yet, so it tells everyone."""
        self._flush()
        for link in self._links:
            link.post(news.encode(News(self.me, untold=True, leaving=True)))
        give_up_at = asyncio.get_running_loop().time() + FAREWELL_S
        while not all(link.is_flushed for link in self._links):
            if asyncio.get_running_loop().time() > give_up_at:
                return
            await asyncio.sleep(0.001)

    def tell_commit(self, workflow: Workflow, version: int, ready: list[AnyTask]) -> None:
        if draft := self._draft():
            open_run_id = workflow.run.run_id if workflow.is_open else ""
            draft.changed.append(Changed(workflow.namespace.id, workflow.id, version, open_run_id))
            if ready:
                self._ready.append((workflow, ready))

    def tell_claim(self, queue: Queue, version: str, lane: str, task: Ready) -> None:
        """It goes with the next message, which the lease's own commit is about to cause."""
        if self.has_peers:
            self._claims.append(Claim(queue, version, lane, task))

    def tell_deadline(self, due_at: Instant) -> None:
        if draft := self._draft():
            draft.due_at = tightest(draft.due_at, due_at)

    def tell_schedule(self, due_at: Instant) -> None:
        if draft := self._draft():
            draft.schedule_due_at = tightest(draft.schedule_due_at, due_at)

    def tell_departure(self, departure: Departure) -> None:
        if draft := self._draft():
            draft.departures.append(departure)
            # Until the others hear, they hand the worker tasks that it will drop.
            asyncio.get_running_loop().call_soon(self._flush)

    def tell_settings(self) -> None:
        if draft := self._draft():
            draft.settings = True

    def _draft(self) -> News | None:
        """The next message, or None if nobody would hear it."""
        if self._news is None and self.has_peers:
            self._news = News(self.me)
            asyncio.get_running_loop().call_later(NEWS_SLACK * self._pace.slack_s, self._flush)
        return self._news

    def _flush(self) -> None:
        draft, self._news = self._news, None
        if draft is None:
            return
        self._add_offers(draft)
        draft.claims = list(self._claims)
        self._claims.clear()
        message, reached = news.encode(draft), set[int]()
        for link in self._links:
            if link.peers.keys() - reached:
                link.post(message)
                reached.update(link.peers)

    def _add_offers(self, draft: News) -> None:
        ready, self._ready = self._ready, []
        offered = Counter[object]()
        for workflow, tasks in ready:
            for task in tasks:
                if not leases.is_ready(workflow, task):  # A poller here has taken it.
                    continue
                queue = queue_of(workflow.namespace.id, task)
                offered[queue] += 1
                if offered[queue] > OFFERS_PER_QUEUE:
                    draft.queues.add(queue)
                    continue
                hint = Ready(task.ready_at, workflow.id, task.id, task.rank.weight)
                draft.offers.append(Offer(queue, pin_of(workflow, task), task.rank.lane, hint))
