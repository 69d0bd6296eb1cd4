"""The console in a process of its own, watching one namespace of a server.

It holds no authority. Each call carries its user's token, and the server applies the policy.
"""

from collections.abc import AsyncIterator
from contextlib import asynccontextmanager

import httpx
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from perdure.api.errors import NotFound, PermissionDenied, ServiceError, Unavailable
from perdure.engine.namespaces import DEFAULT
from perdure.operator.refusals import CODE_HEADER
from perdure.operator.remote import TIMEOUT, TROUBLE, RemoteOperator
from perdure.operator.routes import describe_caller
from perdure.server import hosts
from perdure.server.console.app import Pages, is_for_console
from perdure.server.console.routing import ROOT
from perdure.server.endpoints import read_body, refusal
from perdure.server.exposure import CannotListen, Exposure
from perdure.server.listener import serving


@asynccontextmanager
async def listen_apart(
    server: httpx.AsyncClient,
    namespace: str,
    api_key: str | None,
    host: str,
    port: int,
    exposure: Exposure,
) -> AsyncIterator[str]:
    """With `api_key`, no one is asked to sign in, so only this machine is served."""
    public = exposure.public_name(host) is not None
    if public and api_key:
        raise CannotListen(
            "with --api-key, anyone who reaches the console has that token's role, so it stays on"
            " loopback. Leave the key out (check PERDURE_API_KEY too), and users will sign in"
        )
    app = _Apart(server, namespace, api_key or "", exposure.names, public)
    async with serving(app, host, port, exposure) as address:
        yield address


class _Apart:
    def __init__(
        self,
        server: httpx.AsyncClient,
        namespace: str,
        api_key: str,
        allowed_hosts: frozenset[str],
        public: bool,
    ) -> None:
        self._server = server
        self._namespace = namespace
        self._api_key = api_key.strip()
        self._allowed_hosts = allowed_hosts
        self._public = public
        self._pages = Pages(self._operator, namespace, pinned=True)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "http":
            return
        request = Request(scope, receive)
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        try:
            if reason := hosts.why_foreign(host, origin, self._public, self._allowed_hosts):
                raise PermissionDenied(reason)
            if scope["path"] == "/api/health":
                await JSONResponse({"status": "serving"})(scope, receive, send)
                return
            if self._public and await self._admits_anyone():
                raise PermissionDenied(
                    "the server asks for no token, so its console is not served beyond loopback;"
                    " `perdure token create` makes one"
                )
            app = self._pages if is_for_console(scope["path"]) else await self._relay(request)
        except ServiceError as error:
            app = refusal(error)
        await app(scope, receive, send)

    def _operator(self, namespace: str, secret: str) -> RemoteOperator:
        return RemoteOperator(self._server, namespace, secret or self._api_key)

    async def _admits_anyone(self) -> bool:
        try:
            await self._operator(DEFAULT, "")(describe_caller)
        except ServiceError:  # If it cannot be reached, the page will say so.
            return False
        return True

    async def _relay(self, request: Request) -> Response:
        """The console's API is the server's own, held to the one namespace."""
        path, segments = request.scope["raw_path"], request.scope["path"].split("/")
        dots = {b".", b".."} & set(path.split(b"/"))  # They would lead out of the API.
        if segments[:3] != f"{ROOT}api".split("/") or dots or not path.isascii():
            raise NotFound(f"a console serves {ROOT} and {ROOT}api/; the server has the rest")
        headers = {b"authorization": f"Bearer {self._api_key}".encode()} if self._api_key else {}
        headers |= {
            k: v for k, v in request.headers.raw if k in (b"authorization", b"content-type")
        }
        headers[b"x-namespace"] = self._namespace.encode()
        try:
            reply = await self._server.request(
                request.method,
                path.decode(),
                params=tuple(request.query_params.multi_items()),
                content=await read_body(request),
                headers=headers,
                timeout=TIMEOUT,
            )
        except TROUBLE as error:
            raise Unavailable(f"cannot reach the server: {type(error).__name__}") from None
        told = ("content-type", "www-authenticate", CODE_HEADER)
        kept = {name: reply.headers[name] for name in told if name in reply.headers}
        return Response(reply.content, reply.status_code, kept)
