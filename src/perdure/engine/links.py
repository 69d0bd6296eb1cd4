"""One channel to the other processes, kept connected. Nothing ever waits for it.

Each process says hello now and then. Hearing its own hello proves that the channel works, and
hearing no other's means that it need not send anything else.
"""

import asyncio
import contextlib
import logging
import time
from collections.abc import Callable

import msgspec

from perdure.api.errors import Unavailable
from perdure.engine import news
from perdure.engine.news import News
from perdure.store.channels import Channel, Send

log = logging.getLogger("perdure.engine")

HELLO_S = 2.0
PATIENCE_S = 2.0
FORGET_PEER_S = 4 * HELLO_S
SHORTEST_RETRY_S, LONGEST_RETRY_S = 0.1, 2.0
MOST_QUEUED = 64


class Link:
    def __init__(self, channel: Channel, me: int, hear: Callable[[News], None]) -> None:
        self.kind = channel.kind
        self.is_up = False
        # Why it is down. Empty until the first attempt has failed.
        self.problem = ""
        self.lost_at_monotonic = 0
        # When each other process was last heard.
        self.peers: dict[int, float] = {}
        self._channel = channel
        self._me = me
        self._hear = hear
        self._outbox: list[bytes] = []
        self._sent = b""
        self._posted = asyncio.Event()
        self._echoed = asyncio.Event()
        self._echoed.set()
        self._retry_s = SHORTEST_RETRY_S

    @property
    def is_flushed(self) -> bool:
        return not self.is_up or (self._echoed.is_set() and not self._outbox)

    def post(self, message: bytes) -> None:
        self._outbox.append(message)
        if len(self._outbox) > MOST_QUEUED:
            self._outbox = [news.encode(News(self._me, untold=True))]
        self._posted.set()

    async def serve_once(self, topic: str) -> None:
        """Connect, and carry messages until that fails."""
        try:
            async with contextlib.AsyncExitStack() as stack:
                async with asyncio.timeout(PATIENCE_S):
                    send = await stack.enter_async_context(
                        self._channel.connect(topic, self._receive)
                    )
                await self._carry(send)
        except (Unavailable, TimeoutError) as error:
            problem = str(error) or f"{self.kind} did not answer within {PATIENCE_S:g} s"
            if not self.problem:
                log.warning("wake_ups_lost", extra={"channel": self.kind, "reason": problem})
                self.lost_at_monotonic = time.monotonic_ns()
            self.problem = problem
        finally:
            self.is_up, self.peers, self._outbox = False, {}, []
        await asyncio.sleep(self._retry_s)
        self._retry_s = min(2 * self._retry_s, LONGEST_RETRY_S)

    async def _carry(self, send: Send) -> None:
        await self._send(send, news.encode(News(self._me, untold=True, arriving=True)))
        if self.problem:
            log.info("wake_ups_recovered", extra={"channel": self.kind})
        self.is_up, self.problem, self._retry_s = True, "", SHORTEST_RETRY_S
        loop = asyncio.get_running_loop()
        while True:
            hello = loop.call_later(HELLO_S, self.post, news.encode(News(self._me)))
            try:
                await self._posted.wait()
            finally:
                hello.cancel()
            self._posted.clear()
            while self._outbox:
                await self._send(send, self._outbox.pop(0))
            since = time.monotonic() - FORGET_PEER_S
            self.peers = {peer: at for peer, at in self.peers.items() if at > since}

    async def _send(self, send: Send, message: bytes) -> None:
        self._sent = message
        self._echoed.clear()
        async with asyncio.timeout(PATIENCE_S):
            await send(message)
            await self._echoed.wait()

    def _receive(self, message: bytes) -> None:
        if message == self._sent:
            self._echoed.set()
            return
        try:
            heard = news.decode(message)
        except msgspec.DecodeError, UnicodeDecodeError:  # From another release, perhaps.
            self._hear(News(0, untold=True))
            return
        if heard.sender == self._me:  # An echo that was given up on.
            return
        if heard.leaving:
            self.peers.pop(heard.sender, None)
        else:
            if heard.sender not in self.peers or heard.arriving:
                # It has not heard what this process did so far, nor perhaps that it is there.
                self.post(news.encode(News(self._me, untold=True)))
            self.peers[heard.sender] = time.monotonic()
        self._hear(heard)
