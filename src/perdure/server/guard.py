"""The policy, applied in front of the HTTP routes.

A route finds what was permitted in `request.state`: `namespace`, `credential`, and `trusted`,
which is false for a stranger on a public route.
"""

from contextlib import suppress
from dataclasses import dataclass
from typing import Any

from starlette.applications import Starlette
from starlette.datastructures import Headers
from starlette.requests import ClientDisconnect, Request
from starlette.routing import Match
from starlette.types import Message, Receive, Scope, Send

from perdure.api.errors import (
    InvalidArgument,
    PermissionDenied,
    ServiceError,
    Unauthenticated,
    Unavailable,
)
from perdure.core.credentials import Credential
from perdure.engine import Engine
from perdure.engine.audit import actor_of
from perdure.operator.desk import LocalOperator, deny
from perdure.operator.operations import Operation
from perdure.server import policy
from perdure.server.catalogue import OPERATIONS
from perdure.server.endpoints import in_path, keep_segments, read_arguments, refusal
from perdure.server.keyring import Keyring

_BY_ROUTE = {route: each for each in OPERATIONS for route in each.routes}


class Guard:
    def __init__(self, routes: Starlette, engine: Engine, keyring: Keyring, home: str) -> None:
        """`home` is the namespace of a request that names none."""
        self._routes = routes
        self._engine = engine
        self._home = home
        self._keyring = keyring

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        headers = Headers(scope=scope)
        authorization = headers.get("authorization", "").encode("latin-1")
        namespace = headers.get("x-namespace", "").encode("latin-1").decode(errors="replace")
        state = scope["state"] = {
            "namespace": namespace or self._home,
            "credential": None,
            "trusted": not self._keyring.required,
        }
        keep_segments(scope)
        action, parameters = self._action(scope)
        if action in policy.PUBLIC:
            # From memory alone, as liveness must not wait for the database.
            state["trusted"] = state["trusted"] or self._keyring.recognises(authorization)
            await self._routes(scope, receive, send)
            return
        try:
            credential = await self._keyring.identify(authorization)
            if credential and action:  # Without an action, all that follows is 404 or 405.
                await self._permit(credential, action, Request(scope, receive), parameters)
        except ServiceError as error:
            await refusal(error)(scope, receive, send)
            return
        state.update(credential=credential, trusted=True)
        replying = False

        async def reply(message: Message) -> None:
            nonlocal replying
            replying = True
            await send(message)

        try:
            await self._keyring.while_valid(credential, self._routes(scope, receive, reply))
        except (Unauthenticated, Unavailable) as error:
            if replying:
                raise  # The stream is reset, so that half a reply cannot pass for a whole one.
            await refusal(error)(scope, receive, send)

    async def _permit(
        self, credential: Credential, action: str, request: Request, parameters: dict[str, str]
    ) -> None:
        namespace = request.state.namespace
        try:
            policy.permit(credential, action, namespace)
        except PermissionDenied:
            if operation := _BY_ROUTE.get(action):
                given: dict[str, Any] = {}
                with suppress(InvalidArgument, ClientDisconnect):
                    given = await read_arguments(request)
                given |= in_path(parameters)
                await deny(operation, self._engine.node, namespace, given, actor_of(credential))
            raise

    def _action(self, scope: Scope) -> tuple[str, dict[str, str]]:
        """The route's name in the policy, as in `GET /api/workflows/{id}`, and its parameters."""
        for route in self._routes.routes:
            match, found = route.matches(scope)
            if match is Match.FULL:
                method = scope.get("method", "WEBSOCKET").replace("HEAD", "GET")
                return f"{method} {getattr(route, 'path', '')}", found["path_params"]
        return "", {}


@dataclass(frozen=True, slots=True)
class GuardedOperator:
    """For the console, which is held to the policy at each call just as a remote caller is."""

    engine: Engine
    keyring: Keyring
    namespace: str
    secret: str

    async def __call__[**P, R](
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        credential = await self.keyring.identify(f"Bearer {self.secret}".encode())
        if credential:
            try:
                policy.permit(credential, operation.routes[0], self.namespace)
            except PermissionDenied:
                given = operation.bind(*args, **kwargs)
                await deny(operation, self.engine.node, self.namespace, given, actor_of(credential))
                raise
        operator = LocalOperator(self.engine, self.namespace, credential)
        return await self.keyring.while_valid(credential, operator(operation, *args, **kwargs))
