"""The console and the operator API, inside an application that embeds the engine."""

import logging
import shlex
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from pathlib import Path
from urllib.parse import quote, unquote

from starlette.responses import RedirectResponse
from starlette.types import Receive, Scope, Send

from perdure.api.errors import Unavailable
from perdure.engine import Engine
from perdure.engine.namespaces import DEFAULT
from perdure.sdk.client import Client
from perdure.sdk.errors import DefinitionError
from perdure.server.exposure import Exposure
from perdure.server.keyring import Keyring
from perdure.server.web import Web
from perdure.store.sqlite import MEMORY

log = logging.getLogger("perdure.console")


class Console:
    """An ASGI application to mount under any prefix: `app.mount("/ops", Console())`.

    It uses the client that the host's lifespan put in its state. Otherwise pass the client, or a
    function that returns it, which is called at each request.

    Callers need a token, even while the database has none: behind a proxy, a stranger looks just
    like a local user. `host_authenticates=True` says that the host admits only operators. Tokens
    are then needed only once the database has had one.
    """

    def __init__(
        self,
        client: Client | Callable[[], Client] | None = None,
        *,
        host_authenticates: bool = False,
        allowed_hosts: Sequence[str] = (),
    ) -> None:
        if not (client is None or isinstance(client, Client) or callable(client)):
            raise DefinitionError(_NOT_A_CLIENT)
        if not isinstance(host_authenticates, bool):  # The text "false" would open the door.
            raise DefinitionError("host_authenticates is True or False")
        self._client = client
        self._host_authenticates = host_authenticates
        names = [allowed_hosts] if isinstance(allowed_hosts, str) else allowed_hosts
        self._allowed_hosts = Exposure(names).names
        self._serving: tuple[Client, Web] | None = None

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] != "lifespan":
            client = self._find_client(scope)
            if not self._serving or self._serving[0] is not client:
                self._serving = client, self._web_for(client)
            inner = _without_prefix(scope)
            # At `/ops`, unlike `/ops/`, a relative address would replace the prefix's last part.
            if inner["path"] == "/" and (name := _as_sent(scope).rpartition("/")[2]):
                await RedirectResponse(f"./{name}/", 303)(scope, receive, send)
            else:
                await self._serving[1](inner, receive, send)

    def _find_client(self, scope: Scope) -> Client:
        if self._client is None:
            found = {each for each in scope.get("state", {}).values() if isinstance(each, Client)}
            if len(found) != 1:
                raise DefinitionError(
                    f"the lifespan's state has {len(found)} Perdure clients, and the console needs"
                    " one: yield {'client': client} there, or mount Console(lambda: client)"
                )
            return found.pop()
        client = self._client if isinstance(self._client, Client) else self._client()
        if not isinstance(client, Client):
            raise DefinitionError(_NOT_A_CLIENT)
        return client

    def _web_for(self, client: Client) -> Web:
        engine = client.connection.service
        if not isinstance(engine, Engine):
            raise DefinitionError(
                "this client talks to a server, which serves its own console at /waterline/"
            )
        keyring = Keyring(engine.node.database, engine.node.background)
        keyring.required = not self._host_authenticates
        name, namespace = engine.node.database.name, client.connection.namespace
        # Strangers read this, so only the log says where the database is.
        keyring.first_step = _first_step(
            "postgresql://..." if "://" in name else Path(name).name, namespace
        )
        engine.node.background.spawn(_warn_if_shut(keyring, _first_step(name, namespace)))
        engine.node.background.repeat(keyring.follow_once)
        return Web(
            engine,
            keyring,
            self._allowed_hosts,
            host_authenticates=self._host_authenticates,
            home=namespace,
        )


def _first_step(database: str, namespace: str) -> str:
    if database == MEMORY:
        return (
            "this console needs a token, and no command can add one to a database in memory."
            " Give `perdure.connect` a file, or let your application decide who comes in:"
            " `Console(host_authenticates=True)`"
        )
    where = shlex.join(["--db", database, *["--namespace", namespace] * (namespace != DEFAULT)])
    return (
        "this console needs a token, and its database has none yet. Make one:"
        f" `perdure token create me --role operator {where}`"
    )


async def _warn_if_shut(keyring: Keyring, first_step: str) -> None:
    with suppress(Unavailable):  # The request that came will say so.
        await keyring.read_since(time.monotonic())
        if keyring.required and not keyring.in_use:
            log.warning("Perdure: %s", first_step)


_NOT_A_CLIENT = (
    "the console takes the client that `await perdure.connect(...)` gives, or a function that"
    " returns it; beside a blocking client, run `perdure console --db ...`"
)


def _without_prefix(scope: Scope) -> Scope:
    """Hosts differ on whether `path` still begins with the prefix, and some add a slash to it."""
    path, prefix = scope["path"], scope.get("root_path", "").rstrip("/")
    if f"{path}/".startswith(f"{prefix}/"):
        path = path.removeprefix(prefix)
    sent, wanted = _as_sent(scope), path.strip("/")
    tails = (sent[at:] for at, character in enumerate(sent) if character == "/")
    tail = next((each for each in tails if unquote(each).strip("/") == wanted), quote(path) or "/")
    return {**scope, "root_path": "", "path": unquote(tail), "raw_path": tail.encode("latin-1")}


def _as_sent(scope: Scope) -> str:
    return (scope.get("raw_path") or b"").decode("latin-1") or quote(scope["path"])
