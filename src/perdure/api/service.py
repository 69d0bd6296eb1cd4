"""The one interface to an engine, whether it runs in this process or behind a port."""

from collections.abc import Awaitable
from typing import Protocol

from google.protobuf.message import Message

# The failure type with which a stopping worker returns an activity. It costs no attempt.
HANDED_BACK = "perdure.WorkerShutdown"


class Service(Protocol):
    """Answers the requests of Temporal's workflow and operator services."""

    def call[Reply: Message](
        self, request: Message, reply: type[Reply], *, timeout_s: float | None = None
    ) -> Awaitable[Reply]:
        """Run the method that `request` belongs to, or raise a `ServiceError`.

        A long poll returns its empty reply before `timeout_s`. Cancelling a call abandons the
        reply, not the work: a write that was already accepted may still commit.
        """
        ...

    async def close(self) -> None:
        """End open polls, finish accepted writes and release the connection."""
        ...
