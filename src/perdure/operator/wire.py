"""How an operation travels to a server and back, whichever library carries it."""

from typing import Any, NamedTuple
from urllib.parse import quote, urlencode

import msgspec

from perdure.api.errors import InvalidArgument, Unavailable
from perdure.operator.operations import Operation, encode_arguments
from perdure.operator.refusals import error_from

CONNECT_TIMEOUT_S = 5
# Longer than any wait of the server's own.
REPLY_TIMEOUT_S = 90


class Request(NamedTuple):
    method: str
    # The path and the query.
    target: str
    body: bytes | None


class _Refusal(msgspec.Struct):
    message: str


def headers_for(namespace: str, token: str | None) -> dict[str, bytes]:
    if not namespace or namespace != namespace.strip() or not namespace.isprintable():
        raise InvalidArgument(f"{namespace!r} is not the name of a namespace")
    if token and not token.strip().isprintable():  # A library's own error would quote it.
        raise InvalidArgument("the token has a line break or a control character in it")
    headers = {"content-type": b"application/json", "x-namespace": namespace.encode()}
    if token:
        headers["authorization"] = f"Bearer {token.strip()}".encode()
    return headers


def request_for(operation: Operation[..., Any], given: dict[str, Any]) -> Request:
    method, path = operation.routes[0].split()
    others = {}
    for name, value in given.items():
        if f"{{{name}}}" not in path:
            others[name] = value
        elif value == "":  # It would make the path that of another route.
            raise InvalidArgument(f"{name} is not set")
        else:
            path = path.replace(f"{{{name}}}", _segment(str(value)))
    if method != "GET":
        return Request(method, path, encode_arguments(others))
    query = urlencode({name: value for name, value in others.items() if value is not None})
    return Request(method, f"{path}?{query}" if query else path, None)


def read_reply[R](
    operation: Operation[..., R], server: str, status: int, refusal: str | None, body: bytes
) -> R:
    """`refusal` is the value of `CODE_HEADER`."""
    try:
        if refusal:
            raise error_from(refusal, msgspec.json.decode(body, type=_Refusal).message)
        if operation.reply is not str:
            return msgspec.json.decode(body, type=operation.reply)
        if status == 200:
            return body.decode()  # type: ignore[return-value]
    except msgspec.DecodeError, UnicodeDecodeError:
        pass
    raise Unavailable(f"{server} did not answer as Perdure does (HTTP {status})")


def unreachable(server: str, error: Exception) -> Unavailable:
    why = str(error) or type(error).__name__
    # It may quote whatever is listening there.
    return Unavailable(f"cannot reach {server}: {why if why.isprintable() else repr(why[:100])}")


def _segment(text: str) -> str:
    """One part of a path. Bare dots would be taken for directories."""
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)
