"""Single records that upkeep leaves for whichever process comes next."""

import msgspec

from perdure.store.database import Plan, change, fetch


def load[T](name: str, kind: type[T]) -> Plan[T | None]:
    rows = yield from fetch("SELECT data FROM notes WHERE name = $1", name)
    return msgspec.msgpack.decode(rows[0][0], type=kind) if rows else None


def put(name: str, record: object) -> Plan[int]:
    return change(
        "INSERT INTO notes VALUES ($1, $2) ON CONFLICT (name) DO UPDATE SET data = excluded.data",
        *(name, msgspec.msgpack.encode(record)),
    )


def remove(name: str) -> Plan[int]:
    return change("DELETE FROM notes WHERE name = $1", name)
