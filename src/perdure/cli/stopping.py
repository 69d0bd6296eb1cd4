"""How a command that runs until it is stopped hears of that."""

import signal
from collections.abc import Callable
lazy import asyncio


def on_stop(react: Callable[[], object]) -> None:
    """At each SIGINT or SIGTERM, on the running event loop."""
    for number in (signal.SIGINT, signal.SIGTERM):
        asyncio.get_running_loop().add_signal_handler(number, react)
