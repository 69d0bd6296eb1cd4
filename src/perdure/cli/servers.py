"""Reaching a server from the command line."""

import http.client
import ssl
from pathlib import Path
from typing import NamedTuple
from urllib.parse import quote, urlsplit

from perdure.api.errors import InvalidArgument, Unavailable
from perdure.operator import wire
from perdure.operator.operations import Operation
from perdure.operator.refusals import CODE_HEADER

USES_TLS = {"": False, "http": False, "grpc": False, "https": True, "grpcs": True}
# How a TLS port answers plain HTTP.
TLS_ALERT = "\x15\x03"


class Server(NamedTuple):
    # HOST:PORT
    place: str
    # Where an application has mounted the routes.
    prefix: str
    tls: ssl.SSLContext | None

    @property
    def url(self) -> str:
        return f"{'https' if self.tls else 'http'}://{self.place}{self.prefix}"


def locate(address: str, ca: Path | None, cert: Path | None, key: Path | None) -> Server:
    if "@" in address:  # Not quoted, as it may hold a password.
        raise InvalidArgument("an address holds no user or password: pass a token as --api-key")
    text = address.strip()
    try:
        parts = urlsplit(text if "://" in text else f"//{text}")
        if parts.scheme not in USES_TLS:  # Taken for plain HTTP, a typo would expose the token.
            raise ValueError("it may begin with http://, https://, grpc:// or grpcs://")
        if not (parts.hostname and text.isprintable()) or " " in parts.netloc:
            raise ValueError("it has no host that could be reached")
        if parts.port == 0 or parts.netloc.endswith(":"):
            raise ValueError("it has no port that could be reached")
        parts.hostname.encode("idna")
    except ValueError as error:
        raise InvalidArgument(f"{address!r} is not HOST:PORT or a URL: {error}") from None
    tls = None
    if USES_TLS[parts.scheme] or ca or cert:
        try:
            tls = ssl.create_default_context(cafile=ca)
            if cert:
                tls.load_cert_chain(cert, key)
        except OSError as error:
            raise InvalidArgument(f"cannot read the TLS files: {error}") from None
    return Server(parts.netloc, quote(parts.path.rstrip("/"), safe="/%"), tls)


class Connection:
    """A `RemoteOperator` that blocks. It spares a short command loading httpx and asyncio."""

    def __init__(self, server: Server, namespace: str, token: str | None) -> None:
        self._server = server
        self._headers = wire.headers_for(namespace, token)
        place, timeout_s = server.place, wire.CONNECT_TIMEOUT_S
        self._http = (
            http.client.HTTPSConnection(place, timeout=timeout_s, context=server.tls)
            if server.tls
            else http.client.HTTPConnection(place, timeout=timeout_s)
        )

    def __call__[**P, R](
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        method, target, body = wire.request_for(operation, operation.bind(*args, **kwargs))
        place, prefix, _ = self._server
        try:
            if self._http.sock is None:
                self._http.connect()
            self._http.sock.settimeout(wire.REPLY_TIMEOUT_S)
            self._http.request(method, prefix + target, body, self._headers)
            reply = self._http.getresponse()
            content = reply.read()
        except (OSError, http.client.HTTPException) as error:
            if str(error).startswith(TLS_ALERT):
                raise Unavailable(f"{place} speaks only TLS: write https://{place}") from None
            raise wire.unreachable(place, error) from None
        refusal = reply.getheader(CODE_HEADER)
        return wire.read_reply(operation, place, reply.status, refusal, content)

    def close(self) -> None:
        self._http.close()
