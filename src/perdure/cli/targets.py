"""Where a command finds the engine: in a database that it opens, or at a server's address."""

import ssl
from collections.abc import AsyncIterator, Awaitable, Callable, Iterator
from contextlib import AsyncExitStack, asynccontextmanager, closing, contextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol
lazy import asyncio

from cyclopts import Parameter
lazy import httpx

from perdure.api.errors import InvalidArgument
from perdure.cli.options import Flag
from perdure.cli.servers import Connection, Server, locate
from perdure.operator.operations import Operation, Operator
lazy from perdure.engine import Engine, Settings
lazy from perdure.operator.desk import LocalOperator
lazy from perdure.operator.remote import RemoteOperator

DEFAULT_DB = "perdure.db"


class Ask(Protocol):
    """An `Operator` that blocks."""

    def __call__[**P, R](
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R: ...


@Parameter(name="*", group="Target")
@dataclass(frozen=True)
class Target:
    db: str | None = None
    """A SQLite file or a postgresql:// URL. The default is perdure.db."""
    address: str | None = None
    """A server's HOST:PORT, or its https:// URL, instead of a database."""
    namespace: str = "default"
    """The namespace to look in."""
    api_key: str | None = None
    """A token, for a server that wants one. Prefer the variable: `ps` shows options."""
    tls_ca: Path | None = None
    """A PEM file with the authority that signed the server's certificate."""
    tls_client_cert: Path | None = None
    """A PEM file with this client's certificate, for mutual TLS."""
    tls_client_key: Path | None = None
    """A PEM file with that certificate's private key."""
    json: Flag = False
    """Print JSON."""

    def ask[**P, R](self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        """Name the arguments: unnamed ones load the engine, even to ask a server."""
        with self.open() as ask:
            return ask(operation, *args, **kwargs)

    @contextmanager
    def open(self) -> Iterator[Ask]:
        """For a few calls in a row."""
        self.check()
        if self.address:
            with closing(Connection(self.server(), self.namespace, self.api_key)) as connection:
                yield connection
            return
        with asyncio.Runner() as runner:
            stack = AsyncExitStack()
            operator = runner.run(stack.enter_async_context(self.connect()))
            try:
                yield lambda *args, **kwargs: runner.run(operator(*args, **kwargs))
            finally:
                runner.run(stack.aclose())

    def work[R](self, job: Callable[[Operator], Awaitable[R]], *, redis: str | None = None) -> R:
        """For long work, which may wait for other things too."""

        async def run() -> R:
            async with self.connect(redis) as operator:
                return await job(operator)

        return asyncio.run(run())

    def check(self) -> None:
        if self.db and self.address:
            raise InvalidArgument(
                "give --db or --address, not both (check PERDURE_* variables too)"
            )
        # As from a variable that is not set. The default would be some other database.
        if "" in (self.db, self.address) and not (self.db or self.address):
            raise InvalidArgument(f"--{'db' if self.db == '' else 'address'} is empty")

    @asynccontextmanager
    async def connect(self, redis: str | None = None) -> AsyncIterator[Operator]:
        self.check()
        if self.address:
            async with self.http_client() as client:
                yield RemoteOperator(client, self.namespace, self.api_key)
            return
        engine = await Engine.open(self.db or DEFAULT_DB, Settings(redis_url=redis, visiting=True))
        try:
            yield LocalOperator(engine, self.namespace, in_process=True)
        finally:
            await engine.close()

    def server(self) -> Server:
        return locate(self.address or "", self.tls_ca, self.tls_client_cert, self.tls_client_key)

    def http_client(self) -> httpx.AsyncClient:
        server = self.server()
        # Plain HTTP has no use for the system's authorities, which are slow to load.
        tls = server.tls or ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            return httpx.AsyncClient(base_url=server.url, verify=tls, trust_env=False)
        except httpx.InvalidURL as error:
            raise InvalidArgument(f"{self.address!r} is not HOST:PORT or a URL: {error}") from None


HERE = Target()
