"""What a browser keeps: its user's token, and a random value that its forms must repeat."""

import hmac
import re
import secrets

from starlette.requests import Request
from starlette.responses import Response

from perdure.api.errors import PermissionDenied, Unauthenticated
from perdure.server.keyring import INVALID, bearer

_PLAIN = re.compile(r"[\w-]{1,200}", re.ASCII)


class Cookies:
    def __init__(self, request: Request) -> None:
        self._request = request
        # Browsers share cookies between ports, and one machine may run several consoles.
        port = re.search(r":(\d{1,5})$", request.headers.get("host", ""))
        self._suffix = f"_{port[1]}" if port else ""
        self._kept_form_token = self._read("form")
        self.form_token = self._kept_form_token or secrets.token_urlsafe(24)

    @property
    def secret(self) -> str:
        """A header comes first, for a proxy that signs its users in."""
        header = bearer(self._request.headers.get("authorization", "").encode("latin-1"))
        return header.decode("latin-1") or self._read("token")

    def check_form(self, form_token: str) -> None:
        kept = self._kept_form_token
        if not kept or not hmac.compare_digest(kept.encode(), form_token.encode()):
            raise PermissionDenied(
                "this form did not come from the console, or its cookie is gone;"
                " reload the page and try again"
            )

    def keep_form_token(self, response: Response) -> None:
        if not self._kept_form_token:
            self._write(response, "form", self.form_token)

    def sign_in(self, response: Response, secret: str) -> None:
        self._write(response, "token", secret)

    def sign_out(self, response: Response) -> None:
        self._write(response, "token", "")

    def _read(self, name: str) -> str:
        value = self._request.cookies.get(f"perdure_{name}{self._suffix}", "")
        return value if _PLAIN.fullmatch(value) else ""

    def _write(self, response: Response, name: str, value: str) -> None:
        # Behind a balancer that ends TLS, only the browser knows the scheme.
        origin = self._request.headers.get("origin", "")
        response.set_cookie(
            f"perdure_{name}{self._suffix}",
            value,
            max_age=None if value else 0,
            path=None,  # The browser then keeps it to this directory, whatever its prefix.
            secure=self._request.scope["scheme"] == "https" or origin.startswith("https:"),
            httponly=True,
            samesite="lax",  # Strict would ask for the token again at each link from an alert.
        )


def pasted_secret(text: str) -> str:
    """The token in what was pasted, which may have spaces, quotes or `Bearer` around it."""
    words = text.split() or [""]
    secret = words[-1].strip("\"'`\u200b\ufeff")
    if not _PLAIN.fullmatch(secret):
        raise Unauthenticated(INVALID)
    return secret
