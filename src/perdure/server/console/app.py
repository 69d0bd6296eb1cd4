"""The console as an ASGI application: who may come in, and how each answer is sent."""

from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from urllib.parse import parse_qsl

from starlette.requests import Request
from starlette.responses import RedirectResponse, Response
from starlette.routing import Route, Router
from starlette.types import Receive, Scope, Send

from perdure.api.errors import (
    InvalidArgument,
    NotFound,
    PermissionDenied,
    ServiceError,
    Unauthenticated,
)
from perdure.core.credentials import Credential, Role
from perdure.engine.namespaces import DEFAULT
from perdure.operator.operations import Operator
from perdure.operator.refusals import STATUS
from perdure.operator.routes import describe_caller, list_namespaces
from perdure.server import faults, policy
from perdure.server.console import rendering
from perdure.server.console.cookies import Cookies, pasted_secret
from perdure.server.console.routing import FILES, HANDLERS, ROOT, View, Visit, missing_role
from perdure.server.endpoints import read_body
from perdure.server.keyring import NoTokens

type Operators = Callable[[str, str], Operator]
"""Gives the operator for a namespace and a token's secret. It applies the policy to each call."""

type Step = Callable[[Visit, Cookies], Awaitable[View | Response]]

MOST_FIELDS = 1000
# Fields that are pasted with spaces around them more often than a name has any.
NAMES = ("name", "type")
HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self'; img-src 'self';"
        " connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "X-Content-Type-Options": "nosniff",
    # With no-referrer, browsers would send `Origin: null` with the console's own forms.
    "Referrer-Policy": "same-origin",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cache-Control": "no-store",
}


def is_for_console(path: str) -> bool:
    return path == "/" or (f"{path}/".startswith(ROOT) and not path.startswith(f"{ROOT}api/"))


class Pages:
    def __init__(self, operators: Operators, home: str = DEFAULT, *, pinned: bool = False) -> None:
        """Pages show the namespace `home` unless their URL names another, which `pinned` bars."""
        self._operators = operators
        self._home = home
        self._pinned = pinned
        steps: dict[str, Step] = {route: partial(self._handle, route) for route in HANDLERS}
        steps |= {f"POST {ROOT}sign-in": self._sign_in, f"POST {ROOT}sign-out": _sign_out}
        self.routes = [
            Route("/", _enter),
            Route(ROOT.rstrip("/"), _enter),
            *(Route(f"{ROOT}static/{name}", partial(_file, name)) for name in FILES),
            *(
                Route(route.split()[1], partial(self._answer, step), methods=route.split()[:1])
                for route, step in steps.items()
            ),
        ]
        self._router = Router(self.routes, redirect_slashes=False, default=self._no_such_page)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        await faults.contain(self._router, scope, receive, send)

    async def _no_such_page(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def refuse(visit: Visit, cookies: Cookies) -> View:
            await self._admit(visit, cookies.secret)
            raise NotFound("the console has no such page")

        if depth := scope["path"].count("/") - ROOT.count("/"):  # Relative links would break.
            name = scope["path"].removeprefix(ROOT).partition("/")[0]
            known = name if f"GET {ROOT}{name}" in HANDLERS else "not-found"
            response: Response = RedirectResponse("../" * depth + known, 303)
        else:
            response = await self._answer(refuse, Request(scope, receive))
        await response(scope, receive, send)

    async def _answer(self, step: Step, request: Request) -> Response:
        cookies, given = Cookies(request), dict(request.query_params)
        namespace = given.get("namespace") or self._home
        operator = self._operators(namespace, cookies.secret)
        form_token, now = cookies.form_token, datetime.now(UTC)
        visit = Visit(operator, request.method, namespace, self._home, given, form_token, now)
        try:
            if request.method == "POST":
                visit.given = await _form(request) | given
            answer = await step(visit, cookies)
        except ServiceError as error:
            answer = _refusal(error, visit, cookies)
        if isinstance(answer, View):
            here = request.scope["path"].removeprefix(ROOT)
            namespaces = await self._namespaces(visit, cookies.secret)
            answer = rendering.respond(answer, visit, here, namespaces)
            if request.method == "GET":  # Or else a forged POST could spoil the open pages' forms.
                cookies.keep_form_token(answer)
        if answer.status_code == STATUS[Unauthenticated.code]:
            answer.headers["WWW-Authenticate"] = "Bearer"
        answer.headers.update(HEADERS)
        return answer

    async def _handle(self, route: str, visit: Visit, cookies: Cookies) -> View | Response:
        await self._admit(visit, cookies.secret)
        if self._pinned and visit.namespace != self._home:
            raise PermissionDenied(f"this console watches only the namespace {self._home!r}")
        if route.startswith("GET"):
            _permit(visit, route)
            return await HANDLERS[route](visit)
        cookies.check_form(visit["form_token"])
        try:  # The action's own operation is refused by whoever keeps the audit trail.
            return await HANDLERS[route](visit)
        except ServiceError:
            _permit(visit, route)  # A missing role matters more than a mistake in the form.
            raise

    async def _admit(self, visit: Visit, secret: str) -> None:
        caller = await self._operators(DEFAULT, secret)(describe_caller)
        visit.admitted, visit.now = True, caller.server_time
        if caller.name and caller.role:
            scope = None if caller.namespaces is None else frozenset(caller.namespaces)
            role = Role[caller.role.upper()]
            visit.credential = Credential("", caller.name, role, scope, b"", 0)

    async def _sign_in(self, visit: Visit, cookies: Cookies) -> Response:
        cookies.check_form(visit["form_token"])
        secret = pasted_secret(visit["token"])
        await self._admit(visit, secret)
        name, _, query = visit["next"].partition("?")
        wanted = visit.link(name, **dict(parse_qsl(query)))
        if f"GET {ROOT}{name}" not in HANDLERS:
            wanted = visit.link("")
        if visit.credential and not visit.credential.covers(visit.namespace) and not self._pinned:
            wanted = visit.link("", namespace=min(visit.credential.namespaces or [self._home]))
        response = RedirectResponse(wanted, 303)
        cookies.sign_in(response, secret)
        return response

    async def _namespaces(self, visit: Visit, secret: str) -> list[str]:
        """Those to switch to. A page that reports an outage must not fail for want of them."""
        if self._pinned or not visit.admitted:
            return []
        try:
            found = await self._operators(DEFAULT, secret)(list_namespaces)
        except ServiceError:
            return []
        return sorted(each.name for each in found.namespaces)


def _permit(visit: Visit, route: str) -> None:
    if visit.credential:
        policy.permit(visit.credential, route, visit.namespace)


async def _enter(request: Request) -> Response:
    return RedirectResponse(ROOT.removeprefix("/"), 303)


async def _file(name: str, request: Request) -> Response:
    content, media_type = rendering.static_file(name)
    # Pages name a digest of the files, so a new release has new addresses.
    headers = HEADERS | {"Cache-Control": "max-age=31536000, immutable"}
    return Response(content, headers=headers, media_type=media_type)


async def _sign_out(visit: Visit, cookies: Cookies) -> Response:
    cookies.check_form(visit["form_token"])
    response = RedirectResponse(visit.link(""), 303)
    cookies.sign_out(response)
    return response


async def _form(request: Request) -> dict[str, str]:
    try:
        body = (await read_body(request)).decode()
        fields = parse_qsl(body, True, errors="strict", max_num_fields=MOST_FIELDS)
        return {name: text.strip() if name in NAMES else text for name, text in fields}
    except ValueError as error:
        raise InvalidArgument(f"the form cannot be read: {error}") from None


def _refusal(error: ServiceError, visit: Visit, cookies: Cookies) -> View:
    status = STATUS[error.code]
    if isinstance(error, Unauthenticated):
        first_step = str(error) if isinstance(error, NoTokens) else ""
        tried, had = visit.method == "POST" and bool(visit["token"]), bool(cookies.secret)
        return View("sign_in.html", status, refused=tried, ended=had, first_step=first_step)
    if lack := missing_role(error):
        return View("problem.html", status, message=lack, code="ROLE")
    return View("problem.html", status, message=str(error), code=error.code.name)
