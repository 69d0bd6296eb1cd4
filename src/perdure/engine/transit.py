"""The tasks that were sent a moment ago, and so may not have reached their workers.

Temporal's SDKs drop a task that comes after their shutdown's first empty reply. Such a reply
therefore waits a little, unless it is known that no task can be on its way.
"""

import asyncio
from collections import defaultdict, deque
from contextlib import suppress
from typing import NamedTuple

from google.protobuf.message import Message
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueResponse

from perdure.api.errors import Unavailable
from perdure.core import leases
from perdure.engine.gathering import Gathering
from perdure.engine.lines import Poller
from perdure.engine.members import Members
from perdure.engine.wakeups import Wakeups
from perdure.engine.writer import Writer
from perdure.store.workflows import Key

HEAD_START_S = 0.1
ARRIVED_AFTER_S = 1.0


class Sent(NamedTuple):
    at: float
    workflow: Key
    # None for a query, which leaves no trace once it is sent.
    lease: int | None


class Transit:
    def __init__(self, writer: Writer, wakeups: Wakeups, members: Members) -> None:
        self._writer = writer
        self._wakeups = wakeups
        self._members = members
        self._loop = asyncio.get_running_loop()
        self._sent: defaultdict[str, deque[Sent]] = defaultdict(deque)
        self._is_listed_alone = False
        self._looks = Gathering[None](self._look_for_others)

    def note_sent(self, poller: Poller, task: Message) -> None:
        is_query = isinstance(task, PollWorkflowTaskQueueResponse) and task.HasField("query")
        lease = None if is_query else poller.holder.lease
        now, sent = self._loop.time(), self._sent[poller.worker]
        sent.append(Sent(now, (poller.namespace.id, poller.workflow_id), lease))
        while sent[0].at < now - ARRIVED_AFTER_S:
            sent.popleft()

    def forget_idle(self) -> None:
        since = self._loop.time() - ARRIVED_AFTER_S
        for worker in [worker for worker, sent in self._sent.items() if sent[-1].at < since]:
            del self._sent[worker]

    async def let_arrive(self, worker: str) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(HEAD_START_S):
                # Behind a balancer, another node may just have sent it a task.
                if (
                    any(map(self._may_travel, self._sent.get(worker, ())))
                    or await self._has_company()
                ):
                    await self._loop.create_future()

    def _may_travel(self, sent: Sent) -> bool:
        if sent.at < self._loop.time() - ARRIVED_AFTER_S:
            return False
        workflow = self._writer.cached(sent.workflow)
        if workflow is None or sent.lease is None:
            return True
        return bool(leases.held_under(workflow, sent.lease))

    async def _has_company(self) -> bool:
        """On SQLite, and behind a pooler, no wake-up tells of the others."""
        if self._wakeups.has_peers:
            return True
        try:
            await self._looks.add([None])
        except Unavailable:
            return True
        return not self._is_listed_alone

    async def _look_for_others(self, _: object) -> None:
        self._is_listed_alone = all(
            each.id == self._members.me for each in await self._members.all()
        )
