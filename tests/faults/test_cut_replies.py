"""Perdure's client rides out a connection that breaks in the middle of a reply."""

from contextlib import suppress

import perdure
from tests.harness.programs import Balancer
from tests.harness.proxy import Proxy


class Cutter(Proxy):
    """Breaks the connection once, when it has passed on `bytes_left` more."""

    bytes_left = None

    async def _return_replies(self, from_target, client):
        with suppress(OSError):
            while (data := await from_target.read(1 << 16)) and not client.is_closing():
                if self.bytes_left is not None and self.bytes_left < len(data):
                    client.write(data[: self.bytes_left])
                    self.bytes_left = None
                    break
                if self.bytes_left is not None:
                    self.bytes_left -= len(data)
                client.write(data)
        client.close()


async def test_a_reply_that_a_balancer_cannot_finish_is_asked_for_again(sqlite_server, queue):
    async with Cutter(sqlite_server.port) as link:
        with Balancer([f"127.0.0.1:{link.port}"]) as balancer:
            async with perdure.connect(f"grpc://{balancer.address}") as client:
                run = await client.start("job", "x" * 100_000, queue=queue)
                whole = await run.history()
                for length in (0, 20, 1000, 50_000, 100_000):
                    link.bytes_left = length
                    assert await run.history() == whole
                    assert link.bytes_left is None
