"""Wake-ups over Redis's publish and subscribe. Nothing is stored there."""

import asyncio
from collections.abc import AsyncIterator, Callable
from contextlib import asynccontextmanager, suppress
from typing import cast

from redis.asyncio import Connection, ConnectionPool
from redis.exceptions import RedisError

from perdure.api.errors import PerdureError, Unavailable
from perdure.store.channels import Receive, Send

FAULTS = (RedisError, OSError)


class Redis:
    kind = "redis"

    def __init__(self, url: str) -> None:
        try:
            # Only a maker of connections: the client's retries would hide an outage.
            pool = ConnectionPool.from_url(url.strip(), protocol=2, socket_timeout=None)
            self._connection = cast(Callable[[], Connection], pool.make_connection)
            self._connection()  # This checks the URL's options.
        except ValueError, TypeError:  # Its text may quote the password.
            raise PerdureError(
                "the Redis URL is malformed; it looks like redis://host:6379, rediss:// or unix://"
            ) from None

    @asynccontextmanager
    async def connect(self, topic: str, receive: Receive) -> AsyncIterator[Send]:
        publisher, subscriber = self._connection(), self._connection()

        async def send(message: bytes) -> None:
            await publisher.send_command("PUBLISH", topic, message)
            await publisher.read_response()

        try:
            await subscriber.send_command("SUBSCRIBE", topic)
            await subscriber.read_response()
            listening = asyncio.create_task(_listen(subscriber, receive))
            try:
                yield send
            finally:
                listening.cancel()
        except FAULTS as error:
            raise Unavailable(f"Redis: {str(error) or 'no answer in time'}") from error
        finally:
            await publisher.disconnect(nowait=True)
            await subscriber.disconnect(nowait=True)


async def _listen(subscriber: Connection, receive: Receive) -> None:
    with suppress(*FAULTS):  # The sender notices that its own messages no longer come back.
        while True:
            _, _, message = await subscriber.read_response()
            receive(message)
