"""How far the server may be reached, and what that asks of whoever starts it."""

import shlex
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from perdure.api.errors import PerdureError
from perdure.server import hosts


class CannotListen(PerdureError):
    """The address is taken, or is not one that the server may use."""


@dataclass(frozen=True, slots=True)
class Exposure:
    allowed_hosts: Sequence[str] = ()
    tls_cert: Path | None = None
    tls_key: Path | None = None
    # Callers must show a certificate that this authority has signed.
    tls_client_ca: Path | None = None

    def __post_init__(self) -> None:
        if bool(self.tls_cert) != bool(self.tls_key):
            raise CannotListen("--tls-cert and --tls-key go together")
        if self.tls_client_ca and not self.tls_cert:
            raise CannotListen("--tls-client-ca needs --tls-cert and --tls-key")
        for path in (self.tls_cert, self.tls_key, self.tls_client_ca):
            if path and "-----BEGIN" in str(path):  # Not quoted, as it may be the private key.
                raise CannotListen("the --tls options take the paths of PEM files, not their text")
        for given in self.allowed_hosts:
            if not hosts.name_in(given) or set(given) & set("*, "):
                raise CannotListen(
                    f"--allowed-host takes one whole name, as in perdure.example.com, not {given!r}"
                )

    @property
    def names(self) -> frozenset[str]:
        return frozenset(map(hosts.name_in, self.allowed_hosts))

    def console_url(self, address: str) -> str:
        """Where to point a browser, for a server that listens on HOST:PORT."""
        host, _, port = address.rpartition(":")
        if host in ("0.0.0.0", "[::]"):
            host = min(self.names, default="localhost")
        return f"{'https' if self.tls_cert else 'http'}://{host}:{port}/waterline/"

    def public_name(self, host: str) -> str | None:
        """What makes a server on `host` reachable from other machines, if anything does."""
        names = (host.strip("[]"), *sorted(self.names))
        return next((name for name in names if not hosts.is_loopback(name)), None)

    def refuse_if_public(self, host: str, database: str) -> None:
        """For a database with no token in use."""
        if (name := self.public_name(host)) is None:
            return
        # The database's name has lost its user and password, so it would not connect.
        db = "THE_SAME_URL" if "://" in database else shlex.quote(database)
        raise CannotListen(
            f"cannot serve {name or 'every address'}, which is beyond loopback, until the database"
            f" has a token in use. Create one: perdure token create admin --role admin --db {db}"
        )
