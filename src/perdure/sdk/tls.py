"""How a client trusts a server, and proves itself to one that asks."""

import os
from dataclasses import dataclass
from pathlib import Path

from temporalio.service import TLSConfig

from perdure.sdk.errors import DefinitionError


@dataclass(frozen=True, kw_only=True, repr=False)
class Tls:
    """Paths of PEM files, for a `grpcs://` address."""

    ca: str | os.PathLike[str] | None = None
    """The authority that signed the server's certificate, if the system does not trust it."""
    cert: str | os.PathLike[str] | None = None
    """This client's certificate, for mutual TLS."""
    key: str | os.PathLike[str] | None = None
    """That certificate's private key."""
    server_name: str | None = None
    """The name in the server's certificate, if it is not the address's host."""


def load(tls: Tls) -> TLSConfig:
    if bool(tls.cert) != bool(tls.key):
        raise DefinitionError("a TLS certificate and its key go together")
    return TLSConfig(
        server_root_ca_cert=_read("authority", tls.ca),
        client_cert=_read("certificate", tls.cert),
        client_private_key=_read("key", tls.key),
        domain=tls.server_name,
    )


def _read(what: str, path: str | os.PathLike[str] | None) -> bytes | None:
    if not path:
        return None
    if "-----BEGIN" in str(path):  # Not quoted, as it may be the private key.
        raise DefinitionError(f"give the path of the TLS {what}'s file, not its text")
    try:
        return Path(path).expanduser().read_bytes()
    except OSError as error:
        raise DefinitionError(f"cannot read the TLS {what} {path}: {error.strerror}") from None
