"""The application behind the port: it keeps web pages out, and tells gRPC from HTTP."""

from starlette.types import Receive, Scope, Send

from perdure.api.errors import PermissionDenied
from perdure.engine import Engine
from perdure.server import grpc
from perdure.server.keyring import Keyring
from perdure.server.web import Web

GRPC_TYPES = (b"application/grpc", b"application/grpc+proto")


class Application:
    def __init__(self, engine: Engine, keyring: Keyring, allowed_hosts: frozenset[str]) -> None:
        self._grpc = grpc.Grpc(engine, keyring)
        self._http = Web(engine, keyring, allowed_hosts)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        # A browser can send this only over TLS, and then always says where the page is from.
        if scope["http_version"] == "2" and headers.get(b"content-type") in GRPC_TYPES:
            if b"origin" in headers:
                await grpc.refuse(send, PermissionDenied("web pages may not call this server"))
            else:
                await self._grpc(scope["path"], headers, receive, send)
        else:
            await self._http(scope, receive, send)
