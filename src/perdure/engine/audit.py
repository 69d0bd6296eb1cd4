"""Recording operators' actions.

An entry is durable before its action begins, so none happens unrecorded, and is given its outcome
before the caller is. Entries that are ready at the same time share a commit.
"""

import asyncio
import contextlib
import logging
import os
import pwd
import socket
from collections.abc import Awaitable, Callable, Mapping

from google.protobuf.message import Message

from perdure.api.errors import Code, ServiceError, Unavailable
from perdure.core import audit
from perdure.core.audit import Entry
from perdure.core.credentials import Credential
from perdure.engine.background import Background
from perdure.engine.clock import Clock
from perdure.engine.ids import Ids
from perdure.store import audit as store
from perdure.store.database import Database

log = logging.getLogger("perdure.audit")


TRIM_EVERY = 1000
ANONYMOUS = "anonymous"


def local_actor() -> str:
    """Who acts on the database directly, where no token is asked for."""
    try:
        user = pwd.getpwuid(os.getuid()).pw_name
    except KeyError:  # Containers often run as a number with no name.
        user = str(os.getuid())
    return f"local:{user}@{socket.gethostname()}"


def actor_of(credential: Credential | None) -> str:
    return f"token:{credential.name}" if credential else ANONYMOUS


class Audit:
    def __init__(self, database: Database, clock: Clock, ids: Ids, background: Background) -> None:
        self._database = database
        self._clock = clock
        self._ids = ids
        self._background = background
        self._waiting: list[tuple[Entry, asyncio.Future[None]]] = []
        self._flushing: asyncio.Task[None] | None = None
        self._untrimmed = TRIM_EVERY  # So that even short-lived processes trim.

    async def perform[T](self, entry: Entry, act: Callable[[], Awaitable[T]]) -> T:
        await self._put(entry)
        outcome = audit.UNKNOWN  # An action that is cut short may still commit.
        try:
            reply = await act()
            outcome = audit.OK
            return reply
        except ServiceError as error:
            if error.code not in (Code.UNAVAILABLE, Code.DEADLINE_EXCEEDED):
                outcome = error.code.name.lower()
            raise
        finally:
            await self._conclude(entry._replace(outcome=outcome))

    async def deny(self, entry: Entry) -> None:
        await self._conclude(entry._replace(outcome=audit.DENIED))

    def draft(self, request: Message, actor: str) -> Entry:
        return audit.draft(request, actor, self._clock.now(), self._ids.nonce())

    def draft_named(
        self, action: str, namespace: str, target: str, facts: Mapping[str, object], actor: str
    ) -> Entry:
        """Like `draft`, for an action that is no call of the protocol."""
        entry = Entry(self._clock.now(), self._ids.nonce(), actor, action, namespace, target)
        return audit.with_facts(entry, facts.items())

    async def _conclude(self, entry: Entry) -> None:
        told = ("actor", "action", "namespace", "target", "outcome")
        log.info("audit", extra={name: getattr(entry, name) for name in told})
        if entry.outcome != audit.UNKNOWN:
            with contextlib.suppress(Unavailable):  # The caller is still owed the true answer.
                await self._put(entry)

    def _put(self, entry: Entry) -> asyncio.Future[None]:
        stored: asyncio.Future[None] = asyncio.get_running_loop().create_future()
        self._waiting.append((entry, stored))
        if not self._flushing or self._flushing.done():
            self._flushing = self._background.spawn(self._flush())
        return stored

    async def _flush(self) -> None:
        batch = []
        failure: Exception = Unavailable("the engine has stopped")
        try:
            while self._waiting:
                batch, self._waiting = self._waiting, []
                trim = self._untrimmed >= TRIM_EVERY
                await self._database.write(store.put([entry for entry, _ in batch], trim=trim))
                self._untrimmed = 0 if trim else self._untrimmed + len(batch)
                for _, stored in batch:
                    if not stored.done():
                        stored.set_result(None)
        except Exception as error:
            failure = error
        finally:
            unstored, self._waiting = batch + self._waiting, []
            for _, stored in unstored:
                if not stored.done():
                    stored.set_exception(failure)
