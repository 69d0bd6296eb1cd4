"""What the soak's worker runs besides orders."""

import asyncio

import perdure


@perdure.workflow
async def alarm(due_at: float) -> float:
    """Sleep until the instant, and return how long after it a worker was handed the run."""
    await asyncio.sleep(max(0.001, due_at - perdure.now().timestamp()))
    return perdure.now().timestamp() - due_at
