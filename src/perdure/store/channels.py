"""What wake-ups ask of a transport: one message to every process, this one included, or to none."""

import os
from collections.abc import Awaitable, Callable
from contextlib import AbstractAsyncContextManager
from importlib.util import find_spec
from typing import Protocol

from perdure.api.errors import PerdureError
from perdure.store import is_postgres
lazy from perdure.store.notify import Notify
lazy from perdure.store.redis import Redis

type Send = Callable[[bytes], Awaitable[None]]
type Receive = Callable[[bytes], None]


class Channel(Protocol):
    kind: str

    def connect(self, topic: str, receive: Receive) -> AbstractAsyncContextManager[Send]:
        """Subscribe until the block ends. Any call may hang, or raise `Unavailable`."""
        ...


def channels_for(database: str | os.PathLike[str], redis_url: str | None) -> list[Channel]:
    """The preferred one comes first. Nothing is connected yet."""
    url = os.fspath(database)
    if not is_postgres(url):
        if redis_url:
            raise PerdureError(
                "Redis is for nodes on PostgreSQL; processes on a SQLite file wake each other"
                " without it"
            )
        return []
    if not redis_url:
        return [Notify(url)]
    if not find_spec("redis"):
        raise PerdureError("Redis needs an extra: pip install 'perdure[redis]'")
    return [Redis(redis_url), Notify(url)]
