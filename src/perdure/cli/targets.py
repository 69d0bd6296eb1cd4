"""Where a command finds the engine: in a database that it opens, or at a server's address."""

from collections.abc import AsyncIterator, Awaitable, Callable
from contextlib import asynccontextmanager
from dataclasses import dataclass
from pathlib import Path
from typing import TYPE_CHECKING, ParamSpec, TypeVar

from cyclopts import Parameter

from perdure.cli.options import Flag
from perdure.store.schema import Leave

if TYPE_CHECKING:
    import httpx

    from perdure.operator.operations import Operation, Operator
    from perdure.store.database import Database

P = ParamSpec("P")
R = TypeVar("R")

DEFAULT_DB = "perdure.db"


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

    def ask(self, operation: "Operation[P, R]", /, *args: P.args, **kwargs: P.kwargs) -> R:
        return self.work(lambda operator: operator(operation, *args, **kwargs))

    def work(self, job: Callable[["Operator"], Awaitable[R]], *, redis: str | None = None) -> R:
        import asyncio

        async def run() -> R:
            async with self.connect(redis) as operator:
                return await job(operator)

        return asyncio.run(run())

    def check(self) -> None:
        from perdure.api.errors import InvalidArgument

        if self.db and self.address:
            raise InvalidArgument(
                "give --db or --address, not both (check PERDURE_* variables too)"
            )
        # As from a variable that is not set. The default would be some other database.
        if "" in (self.db, self.address) and not (self.db or self.address):
            raise InvalidArgument(f"--{'db' if self.db == '' else 'address'} is empty")

    @asynccontextmanager
    async def connect(self, redis: str | None = None) -> AsyncIterator["Operator"]:
        from perdure.engine import Engine, Settings
        from perdure.operator.operations import LocalOperator

        self.check()
        if self.address:
            from perdure.operator.remote import RemoteOperator

            async with self.http_client() as client:
                yield RemoteOperator(client, self.namespace, self.api_key)
            return
        engine = await Engine.open(self.db or DEFAULT_DB, Settings(redis_url=redis, visiting=True))
        try:
            yield LocalOperator(engine, self.namespace, in_process=True)
        finally:
            await engine.close()

    def http_client(self) -> "httpx.AsyncClient":
        import ssl

        import httpx

        from perdure.api.errors import InvalidArgument

        scheme, _, place = (self.address or "").strip().rpartition("://")
        if "@" in place:  # Not quoted, as it may hold a password.
            raise InvalidArgument("an address holds no user or password: pass a token as --api-key")
        secure = scheme in ("https", "grpcs") or bool(self.tls_ca or self.tls_client_cert)
        # Plain HTTP has no use for the system's authorities, which are slow to load.
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        try:
            if secure:
                context = ssl.create_default_context(cafile=self.tls_ca)
            if self.tls_client_cert:
                context.load_cert_chain(self.tls_client_cert, self.tls_client_key)
            url = httpx.URL(f"{'https' if secure else 'http'}://{place}")
            if (url.port or 0) not in range(2**16):
                raise httpx.InvalidURL("a port is at most 65535")
            return httpx.AsyncClient(base_url=url, verify=context, trust_env=False)
        except OSError as error:
            raise InvalidArgument(f"cannot read the TLS files: {error}") from None
        except httpx.InvalidURL as error:
            raise InvalidArgument(f"{self.address!r} is not HOST:PORT or a URL: {error}") from None


HERE = Target()


def on_database(db: str, work: Callable[["Database"], Awaitable[R]], leave: Leave = Leave.USE) -> R:
    """No engine is started, so no workflow moves because of this."""
    import asyncio

    from perdure.store import open_database

    async def run() -> R:
        database = await open_database(db, leave)
        try:
            return await work(database)
        finally:
            await database.close()

    return asyncio.run(run())
