"""One ASGI application on one port: Temporal's gRPC services, and HTTP."""

from perdure.server.listener import CannotListen, check_host, listen

__all__ = ["CannotListen", "check_host", "listen"]
