"""Creating and revoking tokens. Each change commits together with its audit entry."""

import json
import secrets
from collections.abc import Collection

from msgspec.structs import replace

from perdure.api.errors import AlreadyExists, NotFound
from perdure.core import audit, credentials
from perdure.core.credentials import SECRET_PREFIX, Credential, Role
from perdure.core.time import Instant
from perdure.engine.audit import local_actor
from perdure.engine.namespaces import DEFAULT, Namespaces
from perdure.store import audit as trail
from perdure.store import credentials as store
from perdure.store.database import Database, Plan


async def create(
    database: Database, name: str, role: Role, namespaces: Collection[str] | None
) -> tuple[Credential, str]:
    """Return the new token and its secret, which cannot be had again."""
    name = credentials.check_name(name)
    scope = None if namespaces is None else frozenset(each.strip() for each in namespaces)
    # A misspelt name would grant whatever is one day registered under it.
    for namespace in sorted((scope or frozenset()) - {DEFAULT}):
        await Namespaces(database).named(namespace)
    secret = SECRET_PREFIX + secrets.token_hex(24)
    digest, now = credentials.digest(secret.encode()), await database.check()
    credential = Credential(secrets.token_hex(6), name, role, scope, digest, now)
    if not await database.write(_audited(store.insert(credential), "CreateToken", credential, now)):
        raise AlreadyExists(f"a token named {name!r} is in use: revoke it, or choose another name")
    return credential, secret


async def revoke(database: Database, which: str) -> Credential:
    """Revoke a token, given its name, its ID or its secret. Doing so again changes nothing."""
    which = which.strip()
    digest = credentials.digest(which.encode(errors="replace"))
    known = await database.read(store.load_all())
    found = [each for each in known if which in (each.id, each.name) or digest == each.digest]
    if not found:  # What was given is not quoted: it may be a mistyped secret.
        raise NotFound(f"no token in {database.name} has that name, ID or secret")
    credential = next((each for each in found if not each.revoked_at), found[-1])
    if not credential.revoked_at:
        now = await database.check()
        credential = replace(credential, revoked_at=now)
        await database.write(_audited(store.revoke(credential), "RevokeToken", credential, now))
    return credential


def _audited(change: Plan[bool], action: str, token: Credential, now: Instant) -> Plan[bool]:
    scope = "all" if token.namespaces is None else sorted(token.namespaces)
    details = json.dumps({"id": token.id, "role": str(token.role), "namespaces": scope})
    entry = audit.Entry(
        now, secrets.randbits(62), local_actor(), action, "", token.name, audit.OK, details
    )
    if changed := (yield from change):
        yield from trail.put([entry], trim=True)
    return changed
