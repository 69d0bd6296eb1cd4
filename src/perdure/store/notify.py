"""Wake-ups over PostgreSQL's LISTEN and NOTIFY, on one connection of their own.

A transaction that notifies takes a lock that serialises such commits, so no workflow's does.
"""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import asyncpg

from perdure.api.errors import Unavailable
from perdure.store.channels import Receive, Send
from perdure.store.postgres import FAULTS

# A payload is text of less than 8,000 bytes. One transaction's payloads arrive together.
PART_CHARACTERS = 7900
NOTIFY = "SELECT pg_notify($1, part) FROM unnest($2::text[]) part"


class Notify:
    kind = "notify"

    def __init__(self, url: str) -> None:
        self._url = url

    @asynccontextmanager
    async def connect(self, topic: str, receive: Receive) -> AsyncIterator[Send]:
        parts: list[str] = []

        def hear(_connection: object, _pid: int, _topic: str, payload: object) -> None:
            left, _, part = str(payload).partition(" ")
            parts.append(part)
            if left == "0":
                whole = "".join(parts)
                parts.clear()
                receive(base64.b64decode(whole))

        async def send(message: bytes) -> None:
            text = base64.b64encode(message).decode()
            starts = range(0, len(text), PART_CHARACTERS)
            payloads = [f"{starts[-1] - at} {text[at : at + PART_CHARACTERS]}" for at in starts]
            await connection.execute(NOTIFY, topic, payloads)

        try:
            connection = await asyncpg.connect(self._url)
            try:
                await _refuse_pooler(connection)
                await connection.add_listener(topic, hear)
                yield send
            finally:
                connection.terminate()
        except FAULTS as error:
            raise Unavailable(f"PostgreSQL: {str(error) or 'no answer in time'}") from error


async def _refuse_pooler(connection: "asyncpg.Connection[asyncpg.Record]") -> None:
    """A pooler takes a LISTEN, leaves it on a connection that others use, and delivers nothing."""
    # It makes up the process ID that it greets with. Nothing is prepared, which it may not allow.
    same = f"SELECT WHERE pg_backend_pid() = {connection.get_server_pid():d}"
    if await connection.execute(same) != "SELECT 1":
        raise Unavailable("LISTEN does not work through a connection pooler; use --redis")
