"""A poller that stops itself with SIGSTOP: `python -m tests.feeds.pausing DATABASE`.

It stops while it waits for its second batch. Woken, it gets events that nobody else has seen.
"""

import asyncio
import os
import signal
import sys

import perdure
from perdure import feeds
from perdure.core.time import DAY
from perdure.engine import Engine, Settings
from perdure.feeds import leases
from perdure.sdk.connection import Connection
from tests.feeds.bank import SEVEN, Bank, payment


async def pause():
    os.kill(os.getpid(), signal.SIGSTOP)
    return [payment(6, cents=1000), payment(99)]


async def main():
    # Nothing writes in the background: stopped in a write, it would hold a SQLite file's lock.
    leases.RENEW_EVERY = DAY
    engine = await Engine.open(sys.argv[1], Settings(visiting=True))
    bank = Bank()
    bank.script = [SEVEN[:3], pause]
    async with perdure.Client(Connection(engine, "default", embedded=True)) as client:
        try:
            await bank.feed().once(client)
        except feeds.LeaseLost:
            print("lost")


if __name__ == "__main__":
    asyncio.run(main())
