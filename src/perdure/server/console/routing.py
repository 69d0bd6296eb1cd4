"""How pages and actions are declared, and what they are given.

A page is a function that asks the operator and names a template. An action performs one operation,
and needs that operation's role. `pages/__init__.py` lists the modules, and the policy takes its
entries from `ROLES`.
"""

from collections.abc import Awaitable, Callable, Mapping
from dataclasses import dataclass
from datetime import datetime
from typing import Any
from urllib.parse import quote, urlencode

from starlette.responses import Response

from perdure.api.errors import InvalidArgument, RoleUnavailable, ServiceError
from perdure.core.credentials import Credential, Role
from perdure.operator.operations import Operation, Operator

ROOT = "/waterline/"
FILES = ("frame.css", "parts.css", "console.js", "icon.svg")
# These hold no data.
PUBLIC = frozenset(
    {"GET /", "GET /waterline", f"POST {ROOT}sign-in", f"POST {ROOT}sign-out"}
    | {f"GET {ROOT}static/{name}" for name in FILES}
)


@dataclass(slots=True)
class Visit:
    """One request. Once it is admitted, `now` is the engine's time."""

    ask: Operator
    method: str
    namespace: str
    # The namespace that links need not name.
    home: str
    # The query's fields, and a form's.
    given: Mapping[str, str]
    form_token: str
    now: datetime
    admitted: bool = False
    credential: Credential | None = None

    def __getitem__(self, name: str) -> str:
        return self.given.get(name, "")

    @property
    def reason(self) -> str:
        if not (reason := self["reason"].strip()):
            raise InvalidArgument("give a reason: whoever looks at this later will want it")
        return reason

    def number(self, name: str) -> int | None:
        """A field that is empty, or a whole number as people type one: 1000, 1 000 or 1,000."""
        groups = self[name].replace(",", " ").split()
        digits = "".join(groups)
        if not self[name].strip():
            return None
        if not digits.isdecimal() or len(digits) > 15 or any(len(g) != 3 for g in groups[1:]):
            label = name.replace("_", " ")
            raise InvalidArgument(f"{label} must be a whole number, not {self[name][:40]!r}")
        return int(digits)

    def link(self, page: str, /, **fields: object) -> str:
        fields = {"namespace": self.namespace, **fields}
        if fields["namespace"] == self.home:
            del fields["namespace"]
        query = urlencode({k: v for k, v in fields.items() if v not in (None, "")}, quote_via=quote)
        return (page or "./") + (f"?{query}" if query else "")

    def again(self, page: str, /, **changes: object) -> str:
        """This visit's own address, with some fields changed."""
        return self.link(page, **{**self.given, **changes})

    def may(self, action: str) -> bool:
        return self.credential is None or self.credential.role >= ROLES[f"POST {ROOT}{action}"]


class View:
    def __init__(self, template: str, status: int = 200, /, **context: object) -> None:
        self.template = template
        self.status = status
        self.context = context


def done(
    message: str, *, result: object = ..., link: str = "", label: str = "Open the run"
) -> View:
    """An action's outcome. `link` leads to what it made, or to what comes next."""
    shown = [] if result is ... else [result]
    return View("done.html", message=message, results=shown, made=link, label=label)


def missing_role(error: ServiceError) -> str:
    """What the node lacks, if that is the error. From a server, only the message tells."""
    reason, _, lack = str(error).partition(": ")
    return lack if reason == RoleUnavailable.reason else ""


type Handler = Callable[[Visit], Awaitable[View | Response]]

HANDLERS: dict[str, Handler] = {}
ROLES: dict[str, Role] = {}


def page(name: str, needs: Role = Role.READER) -> Callable[[Handler], Handler]:
    return _register(f"GET {ROOT}{name}", needs)


def action(operation: Operation[..., Any]) -> Callable[[Handler], Handler]:
    """Forms name their target in the URL, since browsers rewrite line breaks in fields."""
    return _register(f"POST {ROOT}{operation.name}", operation.needs)


def _register(route: str, needs: Role) -> Callable[[Handler], Handler]:
    def register(handler: Handler) -> Handler:
        HANDLERS[route], ROLES[route] = handler, needs
        return handler

    return register
