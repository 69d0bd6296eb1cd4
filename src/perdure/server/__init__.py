"""One ASGI application on one port: Temporal's gRPC services, and HTTP."""

from perdure.server.exposure import CannotListen, Exposure
from perdure.server.listener import listen

__all__ = ["CannotListen", "Exposure", "listen"]
