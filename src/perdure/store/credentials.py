"""The table of tokens. Only their digests are stored."""

import msgspec

from perdure.core.credentials import Credential
from perdure.store.database import Plan, change, fetch


def revision() -> Plan[tuple[object, ...]]:
    """Differs after every change, as a token is only ever added and then revoked."""
    [row] = yield from fetch("SELECT count(*), count(revoked_at), max(created_at) FROM credentials")
    return tuple(row)


def load_all() -> Plan[list[Credential]]:
    rows = yield from fetch("SELECT data FROM credentials ORDER BY created_at, id")
    return [msgspec.msgpack.decode(data, type=Credential) for (data,) in rows]


def insert(credential: Credential) -> Plan[bool]:
    """Return whether it was added, or else a token in use has its name."""
    added = yield from change(
        "INSERT INTO credentials VALUES ($1, $2, $3, NULL, $4) ON CONFLICT DO NOTHING",
        *(credential.id, credential.name, credential.created_at),
        msgspec.msgpack.encode(credential),
    )
    return added > 0


def revoke(revoked: Credential) -> Plan[bool]:
    """Return whether it was still in use."""
    changed = yield from change(
        "UPDATE credentials SET revoked_at = $2, data = $3 WHERE id = $1 AND revoked_at IS NULL",
        *(revoked.id, revoked.revoked_at, msgspec.msgpack.encode(revoked)),
    )
    return changed > 0
