"""Waiting for a condition, which holds on a busy machine where a fixed sleep would not."""

import asyncio
import inspect
import time


async def eventually(check, seconds=30):
    """Call `check`, plain or async, until it returns something true, and return that."""
    deadline = time.monotonic() + seconds
    while True:
        result = check()
        if inspect.isawaitable(result):
            result = await result
        if result:
            return result
        assert time.monotonic() < deadline, f"still {result!r} after {seconds} s"
        await asyncio.sleep(0.02)
