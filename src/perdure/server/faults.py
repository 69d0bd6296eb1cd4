"""Perdure's own faults over HTTP: the log is told the cause, and the caller only that it failed."""

import logging

from starlette.requests import ClientDisconnect
from starlette.responses import Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from perdure.api.errors import ServiceError
from perdure.server.endpoints import refusal

log = logging.getLogger("perdure.server")


def answer() -> Response:
    return refusal(ServiceError("internal error; the server's log has the cause"))


async def contain(app: ASGIApp, scope: Scope, receive: Receive, send: Send) -> None:
    """Call `app`. Whatever serves it would log a fault again, and in a form of its own."""
    replying = False

    async def reply(message: Message) -> None:
        nonlocal replying
        replying = True
        await send(message)

    try:
        await app(scope, receive, reply)
    except ClientDisconnect:
        pass  # The caller left while sending, which is no fault.
    except Exception as error:
        if replying and isinstance(error, ServiceError):
            raise  # The guard is resetting the stream.
        log.exception("request_failed", extra={"method": scope["method"], "path": scope["path"]})
        if not replying:
            await answer()(scope, receive, send)
