"""Who is calling. Tokens are checked against a copy of their table, which is never old for long.

Credentials are required from the moment a database has its first token, and for ever after.
"""

import asyncio
import time
from collections.abc import Awaitable
from typing import Any

from perdure.api.errors import ServiceError, Unauthenticated, Unavailable
from perdure.core.credentials import SECRET_PREFIX, Credential, digest
from perdure.engine.background import Background
from perdure.store import credentials as store
from perdure.store.database import Database

REFRESH_S = 1.0
# No call is admitted on a copy older than this, and no token's open call outlasts one by much.
TRUSTED_S = 3.0
# However many unknown tokens come, they cause only one read in this time.
READ_GAP_S = 0.05

MISSING = (
    "this server needs a token, as the client's API key or in `Authorization: Bearer`;"
    " `perdure token create` makes one"
)
INVALID = "the token is not known here, or has been revoked"
# Strangers get this too, so it leaves out the cause, which may name the database's host or user.
UNCHECKED = "credentials cannot be checked, because the database is unavailable"


class NoTokens(Unauthenticated):
    """No token would do, as none is in use. The message says how to make the first."""


class Keyring:
    def __init__(self, database: Database, background: Background) -> None:
        self.required = False
        # What callers are told while tokens are required and there are none.
        self.first_step = ""
        self.in_use: dict[bytes, Credential] = {}
        self._database = database
        self._background = background
        self._revision: tuple[object, ...] = ()
        self._read_at = -float("inf")
        self._reading: asyncio.Task[None] | None = None
        self._failure = ""
        self._open_calls: dict[asyncio.Task[Any] | None, Credential | None] = {}
        self._ended: dict[asyncio.Task[Any] | None, ServiceError] = {}

    async def identify(self, authorization: bytes) -> Credential | None:
        """The token that a header proves, or None if this server asks for none."""
        now = time.monotonic()
        if self._read_at < now - TRUSTED_S:
            await self.read_since(now - TRUSTED_S)
        if not self.required:
            return None
        if not (secret := bearer(authorization)):
            raise self._refusal(MISSING)
        key = digest(secret)
        if key not in self.in_use and secret.startswith(SECRET_PREFIX.encode()):
            await asyncio.sleep(max(0.0, self._read_at + READ_GAP_S - now))
            await self.read_since(now)  # It may have been created a moment ago.
        if credential := self.in_use.get(key):
            return credential
        raise self._refusal(INVALID)

    def _refusal(self, message: str) -> Unauthenticated:
        if self.first_step and not self.in_use:
            return NoTokens(self.first_step)
        return Unauthenticated(message)

    def recognises(self, authorization: bytes) -> bool:
        """Whether the header holds a token that is sure to be in use, without asking anyone."""
        fresh = self._read_at >= time.monotonic() - TRUSTED_S
        return fresh and digest(bearer(authorization)) in self.in_use

    async def while_valid[T](self, credential: Credential | None, work: Awaitable[T]) -> T:
        """Await a call, and end it, as if its caller had hung up, if it loses its credentials."""
        task = asyncio.current_task()
        self._open_calls[task] = credential
        try:
            return await work
        except asyncio.CancelledError:
            if task and task in self._ended and not task.uncancel():
                raise self._ended[task] from None
            raise
        finally:
            del self._open_calls[task]
            self._ended.pop(task, None)

    async def read_since(self, moment: float) -> None:
        """Return once the copy is from a read that began after a moment of the monotonic clock."""
        while self._read_at < moment:
            if not self._reading or self._reading.done():
                self._reading = self._background.spawn(self._read())
            await asyncio.shield(self._reading)
            if self._failure:
                raise Unavailable(UNCHECKED if self.required else self._failure)

    async def follow_once(self) -> None:
        await asyncio.sleep(REFRESH_S)
        try:
            async with asyncio.timeout(TRUSTED_S):
                await self.read_since(time.monotonic())
        except Unavailable, TimeoutError:
            if self.required and self._read_at < time.monotonic() - TRUSTED_S:
                for task in self._open_calls:
                    self._end(task, Unavailable(UNCHECKED))
            return
        for task, credential in self._open_calls.items():
            if self.required and not (credential and credential.digest in self.in_use):
                self._end(task, Unauthenticated(INVALID if credential else MISSING))

    async def _read(self) -> None:
        began = time.monotonic()
        try:
            revision = await self._database.read(store.revision())
            if revision != self._revision:
                tokens = await self._database.read(store.load_all())
                self.required |= bool(tokens)
                self.in_use = {each.digest: each for each in tokens if not each.revoked_at}
        except Unavailable as error:
            self._failure = str(error)
        else:
            self._revision, self._read_at, self._failure = revision, began, ""

    def _end(self, task: asyncio.Task[Any] | None, error: ServiceError) -> None:
        if task and task not in self._ended:
            self._ended[task] = error
            task.cancel()


def bearer(authorization: bytes) -> bytes:
    scheme, _, secret = authorization.strip().partition(b" ")
    return secret.strip() if scheme.lower() == b"bearer" else b""
