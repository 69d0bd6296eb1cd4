"""A worker for the approval workflow: python worker.py ADDRESS LEDGER NAME"""

import asyncio
import sys
from pathlib import Path

from approval import QUEUE, Approval
from newsroom import Newsroom
from temporalio.client import Client
from temporalio.worker import Worker


async def main(address: str, ledger: str, name: str) -> None:
    newsroom = Newsroom(Path(ledger), name)
    await Worker(
        await Client.connect(address, identity=name),
        task_queue=QUEUE,
        workflows=[Approval],
        activities=[newsroom.reserve_slot, newsroom.publish, newsroom.release_slot],
    ).run()


if __name__ == "__main__":
    asyncio.run(main(*sys.argv[1:]))
