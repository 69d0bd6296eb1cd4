"""Wake-ups over PostgreSQL's LISTEN and NOTIFY, on one connection of their own.

A transaction that notifies takes a lock that serialises such commits, so no workflow's does.
"""

import base64
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

from perdure.api.errors import Unavailable
from perdure.store.channels import Receive, Send
from perdure.store.sessions import FAULTS, Hosts, describe

# A payload is text of less than 8,000 bytes. One transaction's payloads arrive together.
PART_CHARACTERS = 7900
NOTIFY = "SELECT pg_notify($1, part) FROM unnest($2::text[]) part"
BEHIND_POOLER = "LISTEN does not work through a connection pooler; use --redis"


class Notify:
    kind = "notify"

    def __init__(self, url: str) -> None:
        self._hosts = Hosts(url)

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
            await (await session.prepare(NOTIFY)).fetch(topic, payloads)

        try:
            session = await self._hosts.connect()
            connection = session.connection
            try:
                if not session.is_direct:
                    # It would take a LISTEN, leave it on a shared connection, and deliver nothing.
                    raise Unavailable(BEHIND_POOLER)
                await connection.add_listener(topic, hear)
                yield send
            finally:
                connection.terminate()
        except FAULTS as error:
            raise Unavailable(f"PostgreSQL: {describe(error)}") from error
