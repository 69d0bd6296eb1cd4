"""What a client, its handles and its workers share: a service, a namespace and a way to retry."""

import asyncio
import os
import socket
import time
from collections.abc import AsyncIterator
from random import uniform

from google.protobuf.message import Message
from temporalio.api.common.v1 import WorkflowExecution
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import (
    GetWorkflowExecutionHistoryRequest,
    GetWorkflowExecutionHistoryResponse,
)

from perdure.api.errors import ResourceExhausted, Unavailable
from perdure.api.service import Service
from perdure.sdk.errors import DefinitionError, NotDurable
from perdure.sdk.run import running

LONG_POLL_S = 70.0
PATIENCE_S = 30.0
"""How long an engine may stay unavailable before a call gives up."""


class Connection:
    def __init__(self, service: Service, namespace: str, *, embedded: bool) -> None:
        self.service = service
        self.namespace = namespace
        self.embedded = embedded
        self.identity = f"{os.getpid()}@{socket.gethostname()}"
        self.closed = False
        self._loop = asyncio.get_running_loop()
        self._closing = asyncio.Event()
        self._closer = asyncio.create_task(self._close_with_loop()) if embedded else None

    async def call[Reply: Message](
        self, request: Message, reply: type[Reply], timeout_s: float | None = None
    ) -> Reply:
        """Call the service, riding out a short outage. Request IDs and tokens make that safe."""
        if asyncio.get_running_loop() is not self._loop:
            if running():
                raise NotDurable("workflow code cannot use a client: move that to an activity")
            raise DefinitionError(
                "a client works only on the event loop that connected it; "
                "for threads, use perdure.connect_blocking()"
            )
        give_up_at = None
        pause_s = 0.02
        while not self.closed:
            try:
                return await self.service.call(request, reply, timeout_s=timeout_s)
            except Unavailable, ResourceExhausted:
                give_up_at = give_up_at or time.monotonic() + PATIENCE_S
                if time.monotonic() > give_up_at:
                    raise
            await asyncio.sleep(uniform(pause_s / 2, pause_s))
            pause_s = min(2 * pause_s, 1.0)
        raise Unavailable("the client is closed")

    async def pages[Reply: Message](
        self, request: Message, reply: type[Reply]
    ) -> AsyncIterator[Reply]:
        """Every page of a list, from the one that the request's `next_page_token` names."""
        while True:
            page = await self.call(request, reply)
            yield page
            if not (token := page.next_page_token):  # type: ignore[attr-defined]
                return
            request.next_page_token = token  # type: ignore[attr-defined]

    async def read_history(
        self, execution: WorkflowExecution, page_token: bytes = b""
    ) -> list[HistoryEvent]:
        """Every event so far, from the page that `page_token` names."""
        events: list[HistoryEvent] = []
        while True:
            request = GetWorkflowExecutionHistoryRequest(
                namespace=self.namespace, execution=execution, next_page_token=page_token
            )
            page = await self.call(request, GetWorkflowExecutionHistoryResponse)
            events.extend(page.history.events)
            page_token = page.next_page_token
            if not page_token:
                return events

    async def close(self) -> None:
        if not self.closed:
            self.closed = True
            self._closing.set()
            await self.service.close()

    async def _close_with_loop(self) -> None:
        """`asyncio.run` ends by cancelling every task. With the engine's gone, calls would hang."""
        try:
            await self._closing.wait()
        except asyncio.CancelledError:
            await self.close()
            raise
