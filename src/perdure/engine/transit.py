"""The tasks that were sent a moment ago, and so may not have reached their workers.

Temporal's SDKs drop a task that comes after their shutdown's first empty reply. Such a reply
therefore waits until the worker has answered its last tasks, or they have had time to arrive.
"""

import asyncio
from collections import deque
from typing import NamedTuple

from google.protobuf.message import Message
from temporalio.api.workflowservice.v1 import PollWorkflowTaskQueueResponse

from perdure.core import leases
from perdure.engine.lines import Poller
from perdure.engine.wakeups import Wakeups
from perdure.engine.writer import Writer
from perdure.store.workflows import Key

ARRIVES_WITHIN_S = 0.1


class Sent(NamedTuple):
    arrives_by: float
    worker: str
    workflow: Key
    # None for a query, which leaves no trace once it is sent.
    lease: int | None


class Transit:
    def __init__(self, writer: Writer, wakeups: Wakeups) -> None:
        self._writer = writer
        self._wakeups = wakeups
        self._loop = asyncio.get_running_loop()
        self._sent: deque[Sent] = deque()

    def note_sent(self, poller: Poller, task: Message) -> None:
        now, workflow = self._loop.time(), (poller.namespace.id, poller.workflow_id)
        is_query = isinstance(task, PollWorkflowTaskQueueResponse) and task.HasField("query")
        lease = None if is_query else poller.holder.lease
        self._sent.append(Sent(now + ARRIVES_WITHIN_S, poller.worker, workflow, lease))
        while self._sent[0].arrives_by < now:
            self._sent.popleft()

    def longest_s(self, worker: str) -> float:
        """For how much longer a task may be on its way to this worker."""
        if self._wakeups.has_peers:  # One of them may just have sent it.
            return ARRIVES_WITHIN_S
        for sent in reversed(self._sent):
            if sent.worker == worker and not self._is_answered(sent):
                return max(0, sent.arrives_by - self._loop.time())
        return 0

    def _is_answered(self, sent: Sent) -> bool:
        workflow = self._writer.cached(sent.workflow)
        if workflow is None or sent.lease is None:
            return False
        return not leases.held_under(workflow, sent.lease)
