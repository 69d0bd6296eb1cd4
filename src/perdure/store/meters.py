"""The admission rows, whose locks put in order the transactions that lease under one gate."""

from collections.abc import Collection, Mapping

import msgspec
from msgspec.structs import replace

from perdure.core.breaker import Breaker
from perdure.core.gates import Gate, Meter, Meters
from perdure.core.records import Queue, QueueKind
from perdure.store.census import count_leased
from perdure.store.database import Plan, Row, change, fetch

_KEY = "namespace_id bigint, queue_kind bigint, queue text"
_IS_GIVEN = (
    "admissions.namespace_id = given.namespace_id AND admissions.queue_kind = given.queue_kind"
    " AND admissions.queue = given.queue"
)
_decode = msgspec.msgpack.Decoder(Meter).decode


def lock(scopes: Collection[Queue]) -> Plan[Meters]:
    """Their leases are not counted yet."""
    rows = yield from fetch(  # The update only locks. Sorted, against deadlocks.
        "INSERT INTO admissions (namespace_id, queue_kind, queue) SELECT * FROM given WHERE true"
        " ON CONFLICT (namespace_id, queue_kind, queue) DO UPDATE SET data = admissions.data"
        " RETURNING namespace_id, queue_kind, queue, data",
        columns=_KEY,
        given=sorted(map(_key, scopes)),
    )
    return _meters(rows)


def lock_namespace(namespace_id: int) -> Plan[None]:
    """For a transaction that locks a workflow before it knows which gates it will need."""
    yield from fetch(
        "SELECT 1 FROM admissions WHERE namespace_id = $1 ORDER BY queue_kind, queue FOR UPDATE",
        namespace_id,
    )


def read(gates: Mapping[Queue, Gate]) -> Plan[Meters]:
    rows = yield from fetch(
        "SELECT given.namespace_id, given.queue_kind, given.queue, data"
        f" FROM given LEFT JOIN admissions ON {_IS_GIVEN}",
        columns=_KEY,
        given=list(map(_key, gates)),
    )
    return (yield from with_leases(_meters(rows), gates))


def with_leases(meters: Meters, gates: Mapping[Queue, Gate]) -> Plan[Meters]:
    for scope, gate in gates.items():
        if gate.max_leases is not None:
            meters[scope] = replace(meters[scope], leased=(yield from count_leased(scope)))
    return meters


def save(meters: Meters, before: Meters) -> Plan[None]:
    yield from change(
        f"UPDATE admissions SET data = given.data FROM given WHERE {_IS_GIVEN}",
        columns=f"{_KEY}, data bytea",
        given=[
            (*_key(scope), data)
            for scope, meter in meters.items()
            if (data := _encode(meter)) != _encode(before[scope])
        ],
    )


def forget_breaker(queue: Queue, activity_type: str) -> Plan[None]:
    before = yield from lock([queue])
    yield from save({queue: before[queue].with_breaker(activity_type, Breaker())}, before)


def _encode(meter: Meter) -> bytes:
    return msgspec.msgpack.encode(replace(meter, leased=0))


def _meters(rows: list[Row]) -> Meters:
    return {
        Queue(namespace_id, QueueKind(kind), name): _decode(data) if data else Meter()
        for namespace_id, kind, name, data in rows
    }


def _key(scope: Queue) -> tuple[int, int, str]:
    return scope.namespace_id, int(scope.kind), scope.name
