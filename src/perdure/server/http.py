"""The HTTP routes."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse, Response
from starlette.routing import Route

from perdure.api.errors import ServiceError, Unavailable
from perdure.core.topology import roles_in
from perdure.engine import Engine
from perdure.server import endpoints, faults
from perdure.server.catalogue import OPERATIONS


def routes(engine: Engine) -> Starlette:
    async def health(request: Request) -> JSONResponse:
        """The process is alive. A supervisor should not restart it for a database's outage."""
        return JSONResponse({"status": "serving"})

    async def ready(request: Request) -> JSONResponse:
        for role in roles_in(request.query_params.getlist("role")):
            engine.node.topology.require(role)
        try:
            await engine.check()
        except Unavailable as error:
            # The cause may name the database's host or user.
            reason = str(error) if request.state.trusted else "the server's log has the cause"
            return JSONResponse({"status": "not_ready", "reason": reason}, 503)
        if problem := engine.node.wakeups.status.problem:
            cause = problem if request.state.trusted else "the server's log has the cause"
            reason = f"wake-ups are down, so work is found by polling: {cause}"
            return JSONResponse({"status": "warning", "reason": reason})
        return JSONResponse({"status": "ready"})

    return Starlette(
        routes=[
            Route("/api/health", health),
            Route("/api/ready", ready),
            *(route for each in OPERATIONS for route in endpoints.routes_of(each, engine)),
        ],
        exception_handlers={ServiceError: _refuse, Exception: _refuse},
    )


async def _refuse(request: Request, error: Exception) -> Response:
    """Starlette raises a fault again once it is answered, and `faults.contain` logs it."""
    return endpoints.refusal(error) if isinstance(error, ServiceError) else faults.answer()
