"""An `Operator` for a server, or for an application that has mounted the routes."""

from typing import ParamSpec, TypeVar
from urllib.parse import quote

import httpx
import msgspec

from perdure.api.errors import InvalidArgument, Unavailable
from perdure.operator.operations import Operation
from perdure.operator.refusals import CODE_HEADER, error_from

P = ParamSpec("P")
R = TypeVar("R")

# Longer than any wait of the server's own.
TIMEOUT = httpx.Timeout(90, connect=5)


class RemoteOperator:
    def __init__(self, client: httpx.AsyncClient, namespace: str, token: str | None) -> None:
        """The client's `base_url` says where the routes are."""
        self._client = client
        if not namespace or namespace != namespace.strip() or not namespace.isprintable():
            raise InvalidArgument(f"{namespace!r} is not the name of a namespace")
        if token and not token.strip().isprintable():  # The library's own error would quote it.
            raise InvalidArgument("the token has a line break or a control character in it")
        self._headers = {b"x-namespace": namespace.encode()}
        if token:
            self._headers[b"authorization"] = f"Bearer {token.strip()}".encode()

    async def __call__(self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs) -> R:
        method, path = operation.routes[0].split()
        given = operation.bind(*args, **kwargs)
        for name in [name for name in given if f"{{{name}}}" in path]:
            if given[name] == "":  # It would make the path that of another route.
                raise InvalidArgument(f"{name} is not set")
            path = path.replace(f"{{{name}}}", segment(str(given.pop(name))))
        query = {name: value for name, value in given.items() if value is not None}
        where = self._client.base_url.netloc.decode()
        try:
            response = await self._client.request(
                method,
                path,
                params=query if method == "GET" else None,
                json=None if method == "GET" else given,
                headers=self._headers,
                timeout=TIMEOUT,
            )
            if code := response.headers.get(CODE_HEADER):
                raise error_from(code, response.json()["message"])
            if operation.reply is str:
                return response.raise_for_status().text  # type: ignore[return-value]
            return msgspec.json.decode(response.content, type=operation.reply)
        except httpx.RequestError as error:
            why = str(error) or type(error).__name__
            raise Unavailable(f"cannot reach {where}: {why}") from None
        except (httpx.HTTPStatusError, msgspec.DecodeError):
            status = f"HTTP {response.status_code}"
            raise Unavailable(f"{where} did not answer as Perdure does ({status})") from None


def segment(text: str) -> str:
    """One part of a path. Bare dots would be taken for directories."""
    return quote(text, safe="") if text.strip(".") else "%2E" * len(text)
