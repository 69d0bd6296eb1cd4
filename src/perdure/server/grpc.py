"""Unary gRPC over plain ASGI: frames, compression, deadlines and statuses."""

import base64
import logging
import re
import zlib
from collections.abc import Awaitable, Callable
from typing import Any
from urllib.parse import quote

from google.protobuf.message import DecodeError, Message
from google.protobuf.wrappers_pb2 import Int32Value, StringValue
from starlette.types import Receive, Send
from temporalio.api.common.v1 import GrpcStatus

from perdure.api.errors import (
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ResourceExhausted,
    ServiceError,
    Unavailable,
    Unimplemented,
)
from perdure.core.credentials import Credential
from perdure.core.limits import REQUEST_BYTES
from perdure.engine import Caller, Engine
from perdure.engine.admission import Allowance
from perdure.engine.audit import actor_of
from perdure.engine.calls import HANDLERS
from perdure.engine.engine import AUDITED
from perdure.server import policy
from perdure.server.keyring import Keyring

log = logging.getLogger("perdure.server")

SERVICES = {
    "temporal.api.workflowservice.v1": "temporal.api.workflowservice.v1.WorkflowService",
    "temporal.api.operatorservice.v1": "temporal.api.operatorservice.v1.OperatorService",
}
HEALTH_CHECK = "/grpc.health.v1.Health/Check"
SERVING, NOT_SERVING = 1, 2

PREFIX_BYTES = 5
TIMEOUT = re.compile(rb"(\d{1,8})([HMSmun])")
UNIT_SECONDS = {b"H": 3600, b"M": 60, b"S": 1, b"m": 1e-3, b"u": 1e-6, b"n": 1e-9}
# Clients cap trailers at 8 KiB, and the message goes in twice.
MESSAGE_BYTES = 1024
STATUS_BYTES = 3500
UNESCAPED = "".join(map(chr, range(0x20, 0x7F))).replace("%", "")

HEADERS = [(b"content-type", b"application/grpc"), (b"grpc-accept-encoding", b"gzip")]
START = {"type": "http.response.start", "status": 200, "headers": HEADERS, "trailers": True}
OK = {"type": "http.response.trailers", "headers": [(b"grpc-status", b"0")]}

type Method = Callable[[Any, Caller], Awaitable[Message]]


class Grpc:
    def __init__(self, engine: Engine, keyring: Keyring) -> None:
        self._engine = engine
        self._keyring = keyring
        self._methods: dict[str, tuple[type[Message], Method]] = {
            path_of(request_type): (request_type, engine.answer) for request_type in HANDLERS
        }
        # The health service's two messages are each one field, as these wrappers are.
        self._methods[HEALTH_CHECK] = (StringValue, self._check_health)

    async def __call__(
        self, path: str, headers: dict[bytes, bytes], receive: Receive, send: Send
    ) -> None:
        try:
            if path in policy.PUBLIC:
                reply = await self._answer(path, headers, receive, None)
            else:  # Before the body, so that a stranger's is never unpacked.
                credential = await self._keyring.identify(headers.get(b"authorization", b""))
                answer = self._answer(path, headers, receive, credential)
                reply = await self._keyring.while_valid(credential, answer)
            if reply is None:
                return
            data = reply.SerializeToString()
        except ServiceError as error:
            await refuse(send, error)
            return
        except Exception:
            log.exception("call_failed", extra={"method": path})
            await refuse(send, ServiceError("internal error; the server's log has the cause"))
            return
        await send(START)
        await send({"type": "http.response.body", "body": b"\0" + len(data).to_bytes(4) + data})
        await send(OK)

    async def _answer(
        self,
        path: str,
        headers: dict[bytes, bytes],
        receive: Receive,
        credential: Credential | None,
    ) -> Message | None:
        if path not in self._methods:
            raise Unimplemented(f"Perdure does not support {path.rpartition('/')[2]}")
        request_type, method = self._methods[path]
        body = await _read(receive, self._engine.admission.allowance_for(request_type))
        if body is None:
            return None
        request = parse(request_type, unframe(body, headers.get(b"grpc-encoding", b"")))
        if credential:
            node = self._engine.node
            try:
                name = path.rpartition("/")[2]
                await policy.permit_call(credential, name, request, node.namespaces)
            except PermissionDenied:
                if request_type in AUDITED:
                    await node.audit.deny(node.audit.draft(request, actor_of(credential)))
                raise
        timeout_s = parse_timeout(headers.get(b"grpc-timeout"))
        return await method(request, Caller(timeout_s, False, credential))

    async def _check_health(self, service: StringValue, caller: Caller) -> Message:
        if service.value not in ("", *SERVICES.values()):
            raise NotFound(f"unknown service {service.value}")
        try:
            await self._engine.check()
        except Unavailable:
            return Int32Value(value=NOT_SERVING)
        return Int32Value(value=SERVING)


def path_of(request_type: type[Message]) -> str:
    package, _, name = request_type.DESCRIPTOR.full_name.rpartition(".")
    return f"/{SERVICES[package]}/{name.removesuffix('Request')}"


async def _read(receive: Receive, allowance: Allowance) -> bytes | None:
    """The request's body, or None if the caller has gone."""
    parts, held = [], 0
    try:
        while True:
            message = await receive()
            if message["type"] != "http.request":
                return None
            parts.append(message.get("body", b""))
            if held + len(parts[-1]) > PREFIX_BYTES + REQUEST_BYTES:
                raise _too_large()
            if not message.get("more_body"):
                return b"".join(parts)
            allowance.take(0, len(parts[-1]))  # Many requests may be arriving at once.
            held += len(parts[-1])
    finally:
        allowance.give_back(0, held)


def unframe(body: bytes, encoding: bytes) -> bytes:
    data = body[PREFIX_BYTES:]
    if len(body) < PREFIX_BYTES or body[0] > 1 or int.from_bytes(body[1:5]) != len(data):
        raise InvalidArgument("the request is not exactly one gRPC message")
    if not body[0]:
        return data
    if encoding != b"gzip":
        raise Unimplemented("Perdure supports only gzip as grpc-encoding")
    inflater = zlib.decompressobj(wbits=31)
    try:
        data = inflater.decompress(data, REQUEST_BYTES + 1)
    except zlib.error as error:
        raise InvalidArgument(f"the request is not valid gzip: {error}") from None
    if len(data) > REQUEST_BYTES:
        raise _too_large(" after decompression")
    if not inflater.eof or inflater.unused_data:
        raise InvalidArgument("the request is not exactly one gzip stream")
    return data


def parse(request_type: type[Message], data: bytes) -> Message:
    try:
        return request_type.FromString(data)
    except DecodeError:
        raise InvalidArgument(f"the request is not a valid {request_type.__name__}") from None


def parse_timeout(header: bytes | None) -> float | None:
    if header is None:
        return None
    if match := TIMEOUT.fullmatch(header):
        return int(match[1]) * UNIT_SECONDS[match[2]]
    raise InvalidArgument("grpc-timeout is malformed")


async def refuse(send: Send, error: ServiceError) -> None:
    text = str(error).encode(errors="replace")
    message = text[:MESSAGE_BYTES].decode(errors="ignore")
    trailers = [
        (b"grpc-status", b"%d" % error.code),
        (b"grpc-message", quote(message.strip(), safe=UNESCAPED).encode()),
    ]
    if error.detail is not None:
        status = GrpcStatus(code=error.code, message=message)
        status.details.add().Pack(error.detail)
        if status.ByteSize() <= STATUS_BYTES:
            encoded = base64.b64encode(status.SerializeToString()).rstrip(b"=")
            trailers.append((b"grpc-status-details-bin", encoded))
    await send(START)
    await send({"type": "http.response.body", "body": b""})
    await send({"type": "http.response.trailers", "headers": trailers})


def _too_large(when: str = "") -> ResourceExhausted:
    # SDKs know this wording from grpc-go, and do not retry it.
    return ResourceExhausted(
        f"grpc: received message{when} larger than max ({REQUEST_BYTES} bytes)"
    )
