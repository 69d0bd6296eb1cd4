"""Operations as HTTP routes: parse, perform, render."""

from collections.abc import Iterator, Mapping
from typing import Any
from urllib.parse import unquote

import msgspec
from starlette.requests import Request
from starlette.responses import JSONResponse, PlainTextResponse, Response
from starlette.routing import Route
from starlette.types import Scope

from perdure.api.errors import Code, InvalidArgument, ServiceError
from perdure.core.limits import REQUEST_BYTES
from perdure.core.literals import exact_number, json_text
from perdure.engine import Engine
from perdure.operator import refusals
from perdure.operator.desk import LocalOperator
from perdure.operator.operations import Operation

JSON = "application/json"
_read_object = msgspec.json.Decoder(dict[str, Any], float_hook=exact_number).decode


def routes_of(operation: Operation[..., Any], engine: Engine) -> Iterator[Route]:
    async def endpoint(request: Request) -> Response:
        given = await read_arguments(request) | in_path(request.path_params)
        operator = LocalOperator(engine, request.state.namespace, request.state.credential)
        reply = await operator.perform(operation, given)
        if isinstance(reply, str):
            return PlainTextResponse(reply, operation.status(reply))
        return Response(msgspec.json.encode(reply), operation.status(reply), media_type=JSON)

    for route in operation.routes:
        method, path = route.split()
        yield Route(path, endpoint, methods=[method], name=operation.name)


def keep_segments(scope: Scope) -> None:
    """Leave `%2F` encoded until the route is chosen, so that an ID may hold a slash."""
    if b"%" in (raw_path := scope.get("raw_path") or b""):
        segments = (unquote(segment) for segment in raw_path.decode("latin-1").split("/"))
        scope["path"] = "/".join(s.replace("%", "%25").replace("/", "%2F") for s in segments)


def refusal(error: ServiceError) -> Response:
    headers = {refusals.CODE_HEADER: error.code.name}
    if error.code is Code.UNAUTHENTICATED:
        headers["WWW-Authenticate"] = "Bearer"
    return JSONResponse(refusals.body_of(error), refusals.STATUS[error.code], headers)


async def read_body(request: Request) -> bytes:
    body = bytearray()
    async for chunk in request.stream():
        body += chunk
        if len(body) > REQUEST_BYTES:
            raise InvalidArgument(f"a request is at most {REQUEST_BYTES >> 20} MiB")
    return bytes(body)


def in_path(parameters: Mapping[str, str]) -> dict[str, str]:
    return {name: unquote(value) for name, value in parameters.items()}


async def read_arguments(request: Request) -> dict[str, Any]:
    given: dict[str, Any] = dict(request.query_params)
    for name in given:
        if len(request.query_params.getlist(name)) > 1:  # Taking the last would drop the others.
            raise InvalidArgument(f"the parameter {name!r} is given more than once")
    if body := await read_body(request):
        if request.headers.get("content-type", "").partition(";")[0].strip().lower() != JSON:
            raise InvalidArgument(f"send the body as Content-Type: {JSON}")
        try:
            given |= _read_object(json_text(body))
        except (ValueError, RecursionError) as error:
            raise InvalidArgument(f"the body is not a JSON object: {error}") from None
    return given
