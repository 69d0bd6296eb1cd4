"""Templates and static files. Nothing is loaded until the first page is asked for."""

import hashlib
import shlex
from functools import cache
from importlib import resources

from starlette.responses import HTMLResponse, Response
lazy import jinja2
lazy from jinja2 import Environment

from perdure.server.console import wording
from perdure.server.console.routing import FILES, View, Visit
lazy from perdure.sdk.attributes import literal

_MEDIA_TYPES = {"css": "text/css", "js": "text/javascript", "svg": "image/svg+xml"}


def respond(view: View, visit: Visit, here: str, namespaces: list[str]) -> Response:
    template = _environment().get_template(view.template)
    frame = {"visit": visit, "link": visit.link, "here": here, "namespaces": namespaces}
    # JSON can spell half of a surrogate pair, which UTF-8 cannot.
    page = template.render(frame | view.context).encode(errors="backslashreplace")
    return HTMLResponse(page, view.status)


@cache
def static_file(name: str) -> tuple[bytes, str]:
    content = resources.files(__package__).joinpath("static", name).read_bytes()
    return content, _MEDIA_TYPES[name.rpartition(".")[2]]


@cache
def _environment() -> Environment:
    environment = jinja2.Environment(
        loader=jinja2.PackageLoader(str(__package__)),
        autoescape=True,
        undefined=jinja2.StrictUndefined,
        trim_blocks=True,
        lstrip_blocks=True,
        auto_reload=False,
    )
    digest = hashlib.sha256(b"".join(static_file(name)[0] for name in FILES))
    environment.globals["release"] = digest.hexdigest()[:10]
    environment.filters |= wording.FILTERS | {"literal": literal, "shell": shlex.quote, "key": _key}
    return environment


def _key(name: object) -> str:
    """An element's ID. Live updates match by it, and it never holds a user's own text."""
    return f"k{hashlib.blake2s(ascii(name).encode(), digest_size=8).hexdigest()}"
