"""All that is served over HTTP, on Perdure's own port or inside another application."""

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send

from perdure.engine import Engine
from perdure.server import hosts, http
from perdure.server.guard import Guard
from perdure.server.keyring import Keyring


class Web:
    def __init__(
        self,
        engine: Engine,
        keyring: Keyring,
        allowed_hosts: frozenset[str],
        *,
        host_authenticates: bool = False,
    ) -> None:
        self._keyring = keyring
        self._allowed_hosts = allowed_hosts
        self._host_authenticates = host_authenticates
        self._api = Guard(http.routes(engine), keyring)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        guarded = self._keyring.required or self._host_authenticates
        if reason := hosts.why_foreign(host, origin, guarded, self._allowed_hosts):
            await JSONResponse({"reason": reason}, 403)(scope, receive, send)
        else:
            await self._api(scope, receive, send)
