"""One ASGI application on one port: Temporal's gRPC services, and HTTP."""

from typing import TYPE_CHECKING

from perdure.server.exposure import CannotListen, Exposure
from perdure.server.listener import listen

if TYPE_CHECKING:
    from perdure.server.mount import Console
else:

    def __getattr__(name):
        """`Console` brings in the SDK, which `perdure serve` should not wait for."""
        if name != "Console":
            raise AttributeError(f"module 'perdure.server' has no attribute {name!r}")
        from perdure.server.mount import Console

        return Console


__all__ = ["CannotListen", "Console", "Exposure", "listen"]
