"""What a bearer token stands for: a role, in some namespaces or in all."""

import hashlib
import re
from enum import IntEnum

import msgspec

from perdure.api.errors import InvalidArgument
from perdure.core.time import Instant

# Lets secret scanners, and people, tell a token from any other string.
SECRET_PREFIX = "pdr_"
NAME = re.compile(r"\w[\w.@ -]{0,99}")


class Role(IntEnum):
    """Each role may do all that the ones before it may."""

    READER = 1
    CLIENT = 2
    WORKER = 3
    OPERATOR = 4
    ADMIN = 5

    def __str__(self) -> str:
        return self.name.lower()


class Credential(msgspec.Struct, frozen=True):
    id: str
    name: str
    role: Role
    # None is every namespace, later ones included.
    namespaces: frozenset[str] | None
    digest: bytes
    created_at: Instant
    revoked_at: Instant | None = None

    def covers(self, namespace: str) -> bool:
        return self.namespaces is None or namespace in self.namespaces


def digest(secret: bytes) -> bytes:
    """A secret is random and long, so a slow hash would only slow every call."""
    return hashlib.sha256(secret).digest()


def check_name(name: str) -> str:
    name = name.strip()
    if not NAME.fullmatch(name) or SECRET_PREFIX in name:
        raise InvalidArgument(
            "a token's name is up to 100 letters, digits, spaces and . _ @ -,"
            f" starts with a letter or digit, and does not hold {SECRET_PREFIX}"
        )
    return name
