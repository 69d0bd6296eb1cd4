"""How much a node takes on at once from the network. Past that, calls are refused, not queued.

Each kind of call has an allowance of its own. So however many starts are refused, and however
many clients wait for results, workers still get tasks and report on them, and the load drains.
"""

import asyncio
from collections.abc import Awaitable, Callable
from functools import cache

from google.protobuf.message import Message
from temporalio.api.errordetails.v1 import ResourceExhaustedFailure
from temporalio.api.workflowservice.v1 import GetWorkflowExecutionHistoryRequest

from perdure.api import enums
from perdure.api.errors import ResourceExhausted
from perdure.core.limits import MIB
from perdure.engine.background import Background

POLLS, WAITS, REPORTS, OTHERS = "polls for tasks", "waits", "workers' reports", "calls"
# The most calls, and the most bytes of their requests.
BOUNDS = {
    POLLS: (20_000, 64 * MIB),
    WAITS: (20_000, 128 * MIB),
    REPORTS: (10_000, 256 * MIB),
    OTHERS: (5000, 128 * MIB),
}
# By how a method's name begins. The first match counts.
KINDS = [
    (("PollWorkflowExecutionUpdate", "UpdateWorkflowExecutionRequest"), WAITS),
    (("QueryWorkflow", "ExecuteMultiOperation", "GetWorkflowExecutionHistoryRequest"), WAITS),
    (("Poll",), POLLS),
    (("Respond", "Record", "ShutdownWorker", "ResetStickyTaskQueue"), REPORTS),
]
OVERLOADED = ResourceExhaustedFailure(
    cause=enums.RESOURCE_EXHAUSTED_CAUSE_SYSTEM_OVERLOADED,
    scope=enums.RESOURCE_EXHAUSTED_SCOPE_SYSTEM,
)


class Allowance:
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.calls = self.bytes = 0
        self._most_calls, self._most_bytes = BOUNDS[kind]

    def take(self, calls: int, size: int) -> None:
        if self.calls + calls > self._most_calls:
            reached = f"{self._most_calls} {self.kind}"
        elif self.bytes + size > self._most_bytes:
            reached = f"{self._most_bytes // MIB} MiB of {self.kind}"
        else:
            self.calls += calls
            self.bytes += size
            return
        raise ResourceExhausted(f"this node is at its limit of {reached} in flight", OVERLOADED)

    def give_back(self, calls: int, size: int) -> None:
        self.calls -= calls
        self.bytes -= size


class Admission:
    def __init__(self, background: Background, flush: Callable[[], Awaitable[None]]) -> None:
        """`flush` returns once the writer is done with all that it had been given."""
        self._allowances = {kind: Allowance(kind) for kind in BOUNDS}
        self._background = background
        self._flush = flush
        self._abandoned: list[tuple[Allowance, int]] = []

    def allowance_for(self, request_type: type[Message]) -> Allowance:
        return self._allowances[_kind_of(request_type.__name__)]

    async def admit(self, request: Message, answer: Callable[[], Awaitable[Message]]) -> Message:
        allowance, size = self.allowance_for(type(request)), request.ByteSize()
        if allowance.kind == WAITS and _turns_a_page(request):
            allowance = self._allowances[REPORTS]
        allowance.take(1, size)
        is_over = True
        try:
            return await answer()
        except asyncio.CancelledError:
            # Its write is still queued. If that left the count, callers who time out and try
            # again would fill the memory of a node whose database is slow.
            is_over = allowance.kind == POLLS
            raise
        finally:
            if is_over:
                allowance.give_back(1, size)
            else:
                if not self._abandoned:
                    self._background.spawn(self._release_abandoned())
                self._abandoned.append((allowance, size))

    async def _release_abandoned(self) -> None:
        while count := len(self._abandoned):
            await self._flush()
            for allowance, size in self._abandoned[:count]:
                allowance.give_back(1, size)
            del self._abandoned[:count]


@cache
def _kind_of(name: str) -> str:
    return next((kind for beginnings, kind in KINDS if name.startswith(beginnings)), OTHERS)


def _turns_a_page(request: Message) -> bool:
    """Reading on in a history is how a worker gets the rest of its task."""
    return (
        isinstance(request, GetWorkflowExecutionHistoryRequest)
        and not request.wait_new_event
        and bool(request.next_page_token)
    )
