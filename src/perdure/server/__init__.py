"""One ASGI application on one port: Temporal's gRPC services, and HTTP."""

from perdure.server.exposure import CannotListen, Exposure
from perdure.server.listener import listen
lazy from perdure.server.mount import Console  # It brings in the SDK, which `serve` does not need.

__all__ = ["CannotListen", "Console", "Exposure", "listen"]
