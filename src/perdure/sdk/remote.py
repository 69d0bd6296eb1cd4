"""A `Service` behind a port: Perdure's server, or any other that speaks Temporal's protocol."""

import functools
import re
from collections.abc import Awaitable, Callable
from datetime import timedelta
from typing import Any, Self

import temporalio.api.errordetails.v1 as error_details
from google.protobuf.message import Message
from temporalio.service import (
    ConnectConfig,
    GrpcCompression,
    RPCError,
    RPCStatusCode,
    ServiceClient,
)

from perdure.api import errors
from perdure.sdk.errors import DefinitionError
from perdure.sdk.tls import Tls, load

DEFAULT_TIMEOUT_S = 30.0

_ERRORS: dict[int, type[errors.ServiceError]] = {
    **{error.code: error for error in errors.ServiceError.__subclasses__()},
    RPCStatusCode.UNAUTHENTICATED: errors.Unauthenticated,
    # The transport reports a broken connection as one of these, depending on when it broke.
    RPCStatusCode.UNKNOWN: errors.Unavailable,
    RPCStatusCode.CANCELLED: errors.Unavailable,
    RPCStatusCode.ABORTED: errors.Unavailable,
}
# It takes a balancer's own error page for a broken message, and names the status only in words.
_BALANCERS_PAGE = re.compile(r"^protocol error: .* response with status: (429|50[234])\b")
# And a reply that stops halfway for an internal error.
_CUT_SHORT = re.compile("h2 protocol error|Unexpected EOF|Missing response message")
# Why a connection failed reaches us only as text, too.
_REFUSAL = re.compile(r'code: (Unauthenticated|PermissionDenied), message: "(.*?)"')
_BAD_SETTINGS = re.compile(
    "invalid target URL|InvalidUri|ParseError|InconsistentKeys"
    "|InvalidCertificate|InvalidContentType|received fatal alert"
)


class Misconfigured(errors.Unavailable):
    """The address is malformed, or TLS failed. Unlike an outage, waiting will not mend that."""


class RemoteService:
    def __init__(self, client: ServiceClient) -> None:
        self._client: ServiceClient | None = client

    @classmethod
    async def open(
        cls, address: str, *, tls: Tls | None = None, api_key: str | None = None
    ) -> Self:
        if "@" in address:  # Not quoted, as it may hold a password.
            raise DefinitionError("an address holds no user or password: pass a token as api_key")
        if address.endswith(":"):  # As from an unset variable. The transport would take port 80.
            raise Misconfigured(f"cannot connect to {address}: its port is missing")
        config = ConnectConfig(
            address,
            # A key that was read from a file ends in a newline, which no header may hold.
            (api_key or "").strip() or None,
            load(tls) if tls else False,
            # Compressing is three quarters of a worker's work on a large payload.
            grpc_compression=GrpcCompression.NONE,
        )
        try:
            return cls(await ServiceClient.connect(config))
        except (RuntimeError, ValueError) as error:
            if refusal := _REFUSAL.search(str(error)):
                kind = getattr(errors, refusal[1])
                raise kind(f"{address} refused the call: {refusal[2]}") from None
            kind = Misconfigured if _BAD_SETTINGS.search(str(error)) else errors.Unavailable
            raise kind(f"cannot connect to {address}: {error}") from None

    async def call[Reply: Message](
        self, request: Message, reply: type[Reply], *, timeout_s: float | None = None
    ) -> Reply:
        if self._client is None:
            raise errors.Unavailable("the connection is closed")
        service, name = _route(request.DESCRIPTOR.full_name)
        method: Callable[..., Awaitable[Reply]] = getattr(getattr(self._client, service), name)
        timeout = timedelta(seconds=DEFAULT_TIMEOUT_S if timeout_s is None else timeout_s)
        try:
            return await method(request, timeout=timeout)
        except RPCError as error:
            raise translate(error) from None

    async def close(self) -> None:
        self._client = None  # The connection closes with its last reference.


@functools.cache
def _route(request: str) -> tuple[str, str]:
    operator = request.startswith("temporal.api.operatorservice.")
    name = re.sub(
        r"(?<!^)(?=[A-Z])", "_", request.rpartition(".")[2].removesuffix("Request")
    ).lower()
    return "operator_service" if operator else "workflow_service", name


def translate(error: RPCError) -> errors.ServiceError:
    if error.status == RPCStatusCode.CANCELLED and "Timeout expired" in error.message:
        return errors.DeadlineExceeded(error.message)
    if error.status == RPCStatusCode.INTERNAL and (page := _BALANCERS_PAGE.match(error.message)):
        return errors.Unavailable(f"a balancer or proxy answered HTTP {page[1]}")
    if error.status == RPCStatusCode.INTERNAL and _CUT_SHORT.match(error.message):
        return errors.Unavailable(f"the connection broke during the reply: {error.message}")
    if error.status == RPCStatusCode.RESOURCE_EXHAUSTED and "larger than max" in error.message:
        return errors.InvalidArgument(  # Unlike the others of its code, it is no use to retry.
            f"the request is too large for a server ({error.message}). A workflow's steps between"
            " two waits are one request, as are the unread signals that continue_as_new carries"
        )
    detail = None
    for packed in error.grpc_status.details:
        kind: Any = getattr(error_details, packed.TypeName().rpartition(".")[2], None)
        if kind is not None:
            detail = kind.FromString(packed.value)
    return _ERRORS.get(error.status, errors.ServiceError)(
        error.message or error.status.name, detail
    )
