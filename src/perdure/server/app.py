"""The application behind the port: it keeps web pages out, and tells gRPC from HTTP."""

import ipaddress
from functools import lru_cache
from urllib.parse import urlsplit

from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from perdure.api.errors import PermissionDenied
from perdure.engine import Engine
from perdure.server import grpc, http

GRPC_TYPES = (b"application/grpc", b"application/grpc+proto")


class Application:
    def __init__(self, engine: Engine) -> None:
        self._grpc = grpc.Grpc(engine)
        self._http = http.routes(engine)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = dict(scope["headers"])
        # Browsers speak HTTP/2 only over TLS, so none can send this, whatever name it was given.
        if scope["http_version"] == "2" and headers.get(b"content-type") in GRPC_TYPES:
            if b"origin" in headers:
                await grpc.refuse(send, PermissionDenied("web pages may not call this server"))
            else:
                await self._grpc(scope["path"], headers, receive, send)
        elif reason := _why_foreign(headers.get(b"host", b""), headers.get(b"origin")):
            await JSONResponse({"reason": reason}, 403)(scope, receive, send)
        else:
            await self._http(scope, receive, send)


def is_loopback(host: str) -> bool:
    try:
        return host.lower() == "localhost" or ipaddress.ip_address(host).is_loopback
    except ValueError:
        return False


@lru_cache(maxsize=64)
def _why_foreign(host: bytes, origin: bytes | None) -> str:
    """Any web page can reach a loopback port, directly or by pointing its own name at it."""
    try:
        name = urlsplit(f"//{host.decode('latin-1')}").hostname or ""
    except ValueError:
        name = ""
    if not is_loopback(name):
        return "the Host header does not name this machine's loopback interface"
    if origin is not None and origin != b"http://" + host:
        return "requests from other origins are refused"
    return ""
