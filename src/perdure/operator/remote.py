"""An `Operator` for a server, or for an application that has mounted the routes."""

import ssl

import httpx

from perdure.operator import wire
from perdure.operator.operations import Operation
from perdure.operator.refusals import CODE_HEADER

TIMEOUT = httpx.Timeout(wire.REPLY_TIMEOUT_S, connect=wire.CONNECT_TIMEOUT_S)
# httpx does not wrap an alert that follows the handshake, as for a missing client certificate.
TROUBLE = httpx.RequestError, ssl.SSLError


class RemoteOperator:
    def __init__(self, client: httpx.AsyncClient, namespace: str, token: str | None) -> None:
        """The client's `base_url` says where the routes are."""
        self._client = client
        self._headers = [(k.encode(), v) for k, v in wire.headers_for(namespace, token).items()]

    async def __call__[**P, R](
        self, operation: Operation[P, R], /, *args: P.args, **kwargs: P.kwargs
    ) -> R:
        method, target, body = wire.request_for(operation, operation.bind(*args, **kwargs))
        server = self._client.base_url.netloc.decode()
        try:
            reply = await self._client.request(
                method, target, content=body, headers=self._headers, timeout=TIMEOUT
            )
        except TROUBLE as error:
            raise wire.unreachable(server, error) from None
        refusal = reply.headers.get(CODE_HEADER)
        return wire.read_reply(operation, server, reply.status_code, refusal, reply.content)
