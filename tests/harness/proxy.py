"""A loopback TCP proxy that fails on request."""

import asyncio
from contextlib import suppress


class Proxy:
    """`async with Proxy(port) as proxy` forwards `proxy.port` to `port`, on this event loop."""

    def __init__(self, target_port):
        self.port = None
        self.bytes_sent = 0
        self.refusing = False
        self._target_port = target_port
        self._clients = set()
        self._relays = set()

    async def __aenter__(self):
        self._listener = await asyncio.start_server(self._accept, "127.0.0.1", 0)
        self.port = self._listener.sockets[0].getsockname()[1]
        return self

    async def __aexit__(self, *_):
        self.refusing = True
        self._listener.close()
        self.drop_connections()
        await asyncio.gather(*self._relays)

    def drop_connections(self):
        for client in self._clients:
            client.transport.abort()

    async def intercept(self, data, client):
        """Called before `data` goes from `client` to the target, for a subclass to interfere."""

    async def _accept(self, from_client, client):
        self._clients.add(client)
        self._relays.add(relay := asyncio.current_task())
        try:
            if not self.refusing:
                with suppress(OSError):
                    await self._relay(from_client, client)
        finally:
            client.close()
            self._clients.discard(client)
            self._relays.discard(relay)

    async def _relay(self, from_client, client):
        from_target, target = await asyncio.open_connection("127.0.0.1", self._target_port)
        replies = asyncio.create_task(self._return_replies(from_target, client))
        try:
            while data := await from_client.read(1 << 16):
                await self.intercept(data, client)
                target.write(data)
                self.bytes_sent += len(data)
        finally:
            replies.cancel()
            target.close()

    async def _return_replies(self, from_target, client):
        with suppress(OSError):
            while (data := await from_target.read(1 << 16)) and not client.is_closing():
                client.write(data)
        client.close()
