"""Many calls at once, but not so many that the test measures the client's own queue."""

import asyncio

CALLS_IN_FLIGHT = 32


async def in_parallel(call, items):
    """Return `call(item)` for each item, in order."""
    slots = asyncio.Semaphore(CALLS_IN_FLIGHT)

    async def in_turn(item):
        async with slots:
            return await call(item)

    async with asyncio.TaskGroup() as group:
        tasks = [group.create_task(in_turn(item)) for item in items]
    return [task.result() for task in tasks]
