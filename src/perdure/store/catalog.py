"""The catalog: deployments and queue settings, which are few and seldom change."""

from typing import NamedTuple

import msgspec

from perdure.core.records import Queue, QueueKind
from perdure.core.routing import Deployment, QueueSettings
from perdure.store.database import Plan, change, fetch

_encode = msgspec.msgpack.encode
_decode_deployment = msgspec.msgpack.Decoder(Deployment).decode
_decode_settings = msgspec.msgpack.Decoder(QueueSettings).decode


class Contents(NamedTuple):
    revision: int
    deployments: list[Deployment]
    settings: dict[Queue, QueueSettings]


def revision() -> Plan[int]:
    [(found,)] = yield from fetch("SELECT revision FROM catalog_revision")
    return int(found)


def load_if_changed(known_revision: int) -> Plan[Contents | None]:
    # The revision is read first, so a change that comes in between is loaded again next time.
    found = yield from revision()
    if found == known_revision:
        return None
    deployments = yield from fetch("SELECT data FROM deployments")
    settings = yield from fetch("SELECT namespace_id, queue_kind, queue, data FROM queue_settings")
    return Contents(
        found,
        [_decode_deployment(data) for (data,) in deployments],
        {Queue(row[0], QueueKind(row[1]), row[2]): _decode_settings(row[3]) for row in settings},
    )


def begin_change() -> Plan[None]:
    """Wait for other changes to end. The rest of the transaction then has the catalog to itself."""
    yield from change("UPDATE catalog_revision SET revision = revision + 1")


def load_deployment(namespace_id: int, name: str) -> Plan[Deployment | None]:
    rows = yield from fetch(
        "SELECT data FROM deployments WHERE namespace_id = $1 AND name = $2", namespace_id, name
    )
    return _decode_deployment(rows[0][0]) if rows else None


def save_deployment(namespace_id: int, name: str, deployment: Deployment | None) -> Plan[None]:
    key = (namespace_id, name)
    yield from change("DELETE FROM deployments WHERE namespace_id = $1 AND name = $2", *key)
    if deployment:
        yield from change("INSERT INTO deployments VALUES ($1, $2, $3)", *key, _encode(deployment))


def load_settings(queue: Queue) -> Plan[QueueSettings]:
    rows = yield from fetch(
        "SELECT data FROM queue_settings"
        " WHERE namespace_id = $1 AND queue_kind = $2 AND queue = $3",
        *(queue.namespace_id, int(queue.kind), queue.name),
    )
    return _decode_settings(rows[0][0]) if rows else QueueSettings()


def save_settings(queue: Queue, settings: QueueSettings) -> Plan[None]:
    key = (queue.namespace_id, int(queue.kind), queue.name)
    yield from change(
        "DELETE FROM queue_settings WHERE namespace_id = $1 AND queue_kind = $2 AND queue = $3",
        *key,
    )
    if settings != QueueSettings():
        yield from change(
            "INSERT INTO queue_settings VALUES ($1, $2, $3, $4)", *key, _encode(settings)
        )
