"""The protocol's page tokens, as text for a URL."""

import base64

from perdure.api.errors import InvalidArgument
from perdure.core import literals


def token_text(token: bytes) -> str | None:
    return base64.urlsafe_b64encode(token, padded=False).decode() or None


def token_bytes(text: str | None) -> bytes:
    try:
        return base64.b64decode(text or "", "-_", padded=False, ignorechars=b"= \r\n")
    except ValueError:
        raise InvalidArgument(
            f"next_page_token {literals.excerpt(text or '')!r} is malformed"
        ) from None
