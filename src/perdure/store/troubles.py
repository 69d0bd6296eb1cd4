"""Finding the workflows that may be stuck. The cost follows their number, and not the others'."""

from typing import NamedTuple

from perdure.api.vocabulary import Flaw
from perdure.core.records import Queue
from perdure.core.time import Instant
from perdure.store.census import Stage
from perdure.store.database import Plan, Row, fetch
from perdure.store.queues import Share, list_pins


class Suspect(NamedTuple):
    since: Instant
    workflow_id: str


def suspects(
    namespace_id: int, unserved: list[Share], now: Instant, after: Suspect, limit: int
) -> Plan[list[Suspect]]:
    """Those with a task that fails, is held, has outrun its lease or is in an unserved share.

    Also those that the survey has found damaged.
    """
    mine = "FROM pending WHERE namespace_id = $1"
    sources = [
        f"SELECT troubled_at AS since, workflow_id {mine} AND troubled_at IS NOT NULL",
        f"SELECT since, workflow_id {mine} AND stage = {Stage.HELD:d}",
        f"SELECT due_at, workflow_id {mine} AND stage = {Stage.LEASED:d} AND due_at + 0 <= $2",
        "SELECT started_at, workflow_id FROM findings WHERE namespace_id = $1"
        f" AND flaw IN ('{Flaw.NO_RESUME_PATH}', '{Flaw.BROKEN_HISTORY}')",
    ]
    ranges: list[Row] = []
    for share in unserved:
        for pin in (yield from list_pins(share.queue)):
            if buckets := share.buckets(pin):
                ranges.append((*_key(share.queue), pin, buckets.start, buckets.stop))
    if ranges:
        sources.append(
            "SELECT p.ready_at, p.workflow_id FROM given CROSS JOIN pending p"
            " WHERE p.namespace_id = $1 AND p.queue_kind = given.kind AND p.queue = given.name"
            " AND p.pin = given.pin AND p.bucket >= given.low AND p.bucket < given.high"
        )
    rows = yield from fetch(
        f"SELECT min(since), workflow_id FROM ({' UNION ALL '.join(sources)}) found"
        " GROUP BY workflow_id HAVING (min(since), workflow_id) > ($3, $4) ORDER BY 1, 2 LIMIT $5",
        *(namespace_id, now, *after, limit),
        columns="kind bigint, name text, pin text, low bigint, high bigint" if ranges else "",
        given=ranges,
    )
    return [Suspect(*row) for row in rows]


def _key(queue: Queue) -> tuple[int, str]:
    return int(queue.kind), queue.name
