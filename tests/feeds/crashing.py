"""A poller that kills itself with SIGKILL: `python -m tests.feeds.crashing DATABASE`.

It dies in the transaction of its second batch, with the events written and the checkpoint not.
"""

import asyncio
import os
import signal
import sys

import perdure
from perdure.feeds import replica
from tests.feeds.bank import SEVEN, Bank

append = replica.append


def append_and_die(home, packed):
    yield from append(home, packed)
    if packed.chunks[0][0] > 3:
        os.kill(os.getpid(), signal.SIGKILL)


async def main():
    async with perdure.connect(sys.argv[1]) as client:
        await Bank(SEVEN).feed().once(client)


if __name__ == "__main__":
    replica.append = append_and_die
    asyncio.run(main())
