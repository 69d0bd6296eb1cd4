"""The table of namespaces."""

from collections.abc import Callable

import msgspec

from perdure.core.records import Namespace
from perdure.store.database import Plan, change, fetch


def load_all() -> Plan[list[Namespace]]:
    rows = yield from fetch("SELECT data FROM namespaces ORDER BY id")
    return [msgspec.msgpack.decode(data, type=Namespace) for (data,) in rows]


def insert(namespace: Namespace) -> Plan[bool]:
    """Return whether it was added, or else its name or ID is taken."""
    added = yield from change(
        "INSERT INTO namespaces VALUES ($1, $2, $3) ON CONFLICT DO NOTHING",
        *(namespace.id, namespace.name, msgspec.msgpack.encode(namespace)),
    )
    return added > 0


def update(namespace_id: int, rule: Callable[[Namespace], Namespace]) -> Plan[Namespace]:
    [(data,)] = yield from fetch(
        "SELECT data FROM namespaces WHERE id = $1 FOR UPDATE", namespace_id
    )
    namespace = rule(msgspec.msgpack.decode(data, type=Namespace))
    yield from change(
        "UPDATE namespaces SET name = $2, data = $3 WHERE id = $1",
        *(namespace_id, namespace.name, msgspec.msgpack.encode(namespace)),
    )
    return namespace
