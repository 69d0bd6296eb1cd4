"""All that is served over HTTP, on Perdure's own port or inside another application."""

from functools import partial

from starlette.datastructures import Headers
from starlette.responses import JSONResponse
from starlette.types import Receive, Scope, Send
from starlette.websockets import WebSocketClose

from perdure.engine import Engine
from perdure.engine.namespaces import DEFAULT
from perdure.server import faults, hosts, http
from perdure.server.console.app import Pages, is_for_console
from perdure.server.guard import Guard, GuardedOperator
from perdure.server.keyring import Keyring


class Web:
    def __init__(
        self,
        engine: Engine,
        keyring: Keyring,
        allowed_hosts: frozenset[str],
        *,
        host_authenticates: bool = False,
        home: str = DEFAULT,
    ) -> None:
        """`home` is the namespace that the console opens on, and the API's default."""
        self._keyring = keyring
        self._allowed_hosts = allowed_hosts
        self._host_authenticates = host_authenticates
        self._api = Guard(http.routes(engine), engine, keyring, home)
        self._pages = Pages(partial(GuardedOperator, engine, keyring), home)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            await WebSocketClose()(scope, receive, send)
            return
        headers = Headers(scope=scope)
        host, origin = headers.get("host", ""), headers.get("origin")
        guarded = self._keyring.required or self._host_authenticates
        if reason := hosts.why_foreign(host, origin, guarded, self._allowed_hosts):
            await JSONResponse({"reason": reason}, 403)(scope, receive, send)
        elif is_for_console(scope["path"]):
            await self._pages(scope, receive, send)
        else:
            await faults.contain(self._api, scope, receive, send)
