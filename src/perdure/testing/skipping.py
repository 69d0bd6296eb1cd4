"""An engine whose clock jumps to the next deadline when everyone is waiting for one.

It judges by the calls that it answers, so it works the same for the workers of any SDK.
"""

import asyncio
from collections.abc import Awaitable

from google.protobuf.message import Message
from temporalio.api.enums.v1 import HistoryEventFilterType
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.errors import NotFound
from perdure.core.time import SECOND, Instant, Nanos
from perdure.engine import Caller, Engine
from perdure.engine.node import Node
from perdure.store.work import newest_ready

LOOK_S = 0.001
# A worker that is starting, or is between two polls, gets this long to take a task.
UNTAKEN_PATIENCE = SECOND
# A workflow task's lease is not in its reply. This is the default.
WORKFLOW_TASK_LEASE = 10 * SECOND

_POLLS = (rpc.PollWorkflowTaskQueueRequest, rpc.PollActivityTaskQueueRequest)
_CLOSE_EVENT = HistoryEventFilterType.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT


class SkippingEngine(Engine):
    def __init__(self, node: Node) -> None:
        super().__init__(node)
        self._in_hand: dict[bytes, Instant] = {}
        """The tokens of tasks that workers hold, and when each lease ends at the latest."""
        self._changes = 0
        self._outcomes_awaited = 0
        self._awaited = asyncio.Event()

    def answer(self, request: Message, caller: Caller) -> Awaitable[Message]:
        return self._observe(request, super().answer(request, caller))

    async def skip_while_awaited(self) -> None:
        """Skip only while a caller waits for an outcome, so a test can signal before a timeout."""
        while True:
            await self._awaited.wait()
            deadline = await self._next_deadline_at_rest()
            if deadline is not None and self._outcomes_awaited:
                self._jump_to(deadline)

    async def skip(self, span: Nanos) -> None:
        """Visit each deadline on the way, and return when the work that they caused is done."""
        await self._next_deadline_at_rest()  # A timer that is about to start counts from now.
        target = self.node.clock.now() + span
        while True:
            deadline = await self._next_deadline_at_rest()
            if deadline is None or deadline > target:
                self._jump_to(target)
                return
            self._jump_to(deadline)

    def _jump_to(self, instant: Instant) -> None:
        self.node.clock.advance(max(0, instant - self.node.clock.now()))

    async def _next_deadline_at_rest(self) -> Instant | None:
        while True:
            changes = self._changes
            await asyncio.sleep(LOOK_S)
            if any(ends > self.node.clock.now() for ends in self._in_hand.values()):
                continue
            deadline = await self.next_deadline()
            ready_at = await self.node.database.read(newest_ready())
            now = self.node.clock.now()
            due = deadline is not None and deadline <= now
            untaken = ready_at is not None and now < ready_at + UNTAKEN_PATIENCE
            # A deadline read before the look for ready tasks may have just made one.
            settled = deadline == await self.next_deadline() and changes == self._changes
            if settled and not (due or untaken):
                return deadline

    async def _observe(self, request: Message, answer: Awaitable[Message]) -> Message:
        awaits_outcome = _awaits_outcome(request)
        self._changes += not isinstance(request, _POLLS)
        self._count_awaited(awaits_outcome)
        token: bytes = getattr(request, "task_token", b"")
        try:
            reply = await answer
            self._note_tasks(reply)
            return reply
        except NotFound:
            self._in_hand.pop(token, None)
            raise
        finally:
            self._changes += 1
            self._count_awaited(-awaits_outcome)
            if not isinstance(request, rpc.RecordActivityTaskHeartbeatRequest):
                self._in_hand.pop(token, None)

    def _count_awaited(self, change: int) -> None:
        self._outcomes_awaited += change
        if self._outcomes_awaited:
            self._awaited.set()
        else:
            self._awaited.clear()

    def _note_tasks(self, reply: Message) -> None:
        now = self.node.clock.now()
        match reply:
            case rpc.PollWorkflowTaskQueueResponse() if reply.task_token:
                self._in_hand[reply.task_token] = now + WORKFLOW_TASK_LEASE
            case rpc.PollActivityTaskQueueResponse() if reply.task_token:
                lease = reply.start_to_close_timeout.ToNanoseconds()
                self._in_hand[reply.task_token] = now + lease
            case rpc.StartWorkflowExecutionResponse():
                self._note_tasks(reply.eager_workflow_task)
            case rpc.RespondWorkflowTaskCompletedResponse():
                for task in (reply.workflow_task, *reply.activity_tasks):
                    self._note_tasks(task)
            case _:
                pass


def _awaits_outcome(request: Message) -> bool:
    if isinstance(request, rpc.GetWorkflowExecutionHistoryRequest):
        return request.wait_new_event and request.history_event_filter_type == _CLOSE_EVENT
    return isinstance(
        request,
        rpc.UpdateWorkflowExecutionRequest
        | rpc.PollWorkflowExecutionUpdateRequest
        | rpc.ExecuteMultiOperationRequest,
    )
