"""The table of each namespace's custom search attributes."""

from collections.abc import Collection

from perdure.core.attributes import Type, Types
from perdure.store.database import Plan, change, fetch


def load(namespace_ids: Collection[int]) -> Plan[dict[int, dict[str, Type]]]:
    rows = yield from fetch(
        "SELECT a.namespace_id, a.name, a.type FROM given CROSS JOIN search_attributes a"
        " WHERE a.namespace_id = given.namespace_id",
        columns="namespace_id bigint",
        given=[(namespace_id,) for namespace_id in namespace_ids],
    )
    found: dict[int, dict[str, Type]] = {namespace_id: {} for namespace_id in namespace_ids}
    for namespace_id, name, kind in rows:
        found[namespace_id][name] = Type(kind)
    return found


def add(namespace_id: int, types: Types) -> Plan[Types]:
    """Add the names that are free, and return all that the namespace then has."""
    yield from change(
        "INSERT INTO search_attributes SELECT * FROM given WHERE true ON CONFLICT DO NOTHING",
        columns="namespace_id bigint, name text, type bigint",
        given=sorted((namespace_id, name, int(kind)) for name, kind in types.items()),
    )
    return (yield from load([namespace_id]))[namespace_id]


def remove(namespace_id: int, names: Collection[str]) -> Plan[None]:
    yield from change(
        "DELETE FROM search_attributes WHERE (namespace_id, name) IN (SELECT * FROM given)",
        columns="namespace_id bigint, name text",
        given=sorted((namespace_id, name) for name in names),
    )
