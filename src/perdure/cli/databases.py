"""For the commands that work on the database itself."""

import asyncio
from collections.abc import Awaitable, Callable

from perdure.store import open_database
from perdure.store.database import Database
from perdure.store.schema import Leave


def on_database[R](
    db: str, work: Callable[[Database], Awaitable[R]], leave: Leave = Leave.USE
) -> R:
    """No engine is started, so no workflow moves because of this."""

    async def run() -> R:
        database = await open_database(db, leave)
        try:
            return await work(database)
        finally:
            await database.close()

    return asyncio.run(run())
