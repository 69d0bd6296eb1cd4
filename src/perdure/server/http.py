"""The HTTP routes."""

from starlette.applications import Starlette
from starlette.requests import Request
from starlette.responses import JSONResponse
from starlette.routing import Route

from perdure.api.errors import Unavailable
from perdure.engine import Engine


def routes(engine: Engine) -> Starlette:
    async def health(request: Request) -> JSONResponse:
        """The process is alive. A supervisor should not restart it for a database's outage."""
        return JSONResponse({"status": "serving"})

    async def ready(request: Request) -> JSONResponse:
        try:
            await engine.check()
        except Unavailable as error:
            return JSONResponse({"status": "not_ready", "reason": str(error)}, 503)
        return JSONResponse({"status": "ready"})

    return Starlette(routes=[Route("/api/health", health), Route("/api/ready", ready)])
