"""Counting a namespace's tasks, from an index that holds nothing else.

So the cost follows the number of tasks, and not that of stored or sleeping runs.
"""

from enum import IntEnum
from typing import NamedTuple

import msgspec

from perdure.core.records import (
    Activity,
    FirstTaskDelay,
    Item,
    Query,
    Queue,
    QueueKind,
    WorkflowTask,
    queue_of,
)
from perdure.core.routing import bucket_of
from perdure.core.time import Instant
from perdure.core.workflow import Workflow
from perdure.store.database import Plan, Row, fetch


class Stage(IntEnum):
    READY = 1
    # Ready, and the first workflow task of its run.
    STARTING = 2
    LEASED = 3
    # It waits for a backoff or a start delay to end, or an operator has paused it.
    DELAYED = 4
    # A circuit breaker holds it back.
    HELD = 5


class Group(NamedTuple):
    """The tasks of one queue that are at one stage and have one pin."""

    stage: int
    kind: int
    queue: str
    pin: str
    tasks: int
    oldest_at: Instant
    # Those whose deadline had passed, and the earliest deadline of all.
    overdue: int
    due_at: Instant | None


class Lease(NamedTuple):
    workflow_id: str
    run_id: str
    task: WorkflowTask | Activity


PLACE = (
    "queue_kind bigint, pin text, queue text, lane text, ready_at bigint, bucket bigint,"
    " weight float8, stage bigint, home text, since bigint"
)
_NOWHERE = (None,) * 10
_IN_NO_QUEUE = (None,) * 5
_WORKFLOW, _ACTIVITY = int(QueueKind.WORKFLOW), int(QueueKind.ACTIVITY)
_READY, _STARTING, _LEASED, _DELAYED, _HELD = map(int, Stage)
_AT_STAGE = "FROM pending WHERE namespace_id = $1 AND stage = $2 AND queue_kind = $3"
_decode_task = msgspec.msgpack.Decoder(WorkflowTask | Activity).decode


def place_of(workflow: Workflow, item: Item) -> Row:
    """The item's values for the columns in `PLACE`."""
    if type(item) is Activity:
        kind, home = _ACTIVITY, item.queue
    elif type(item) is WorkflowTask:
        kind, home = _WORKFLOW, workflow.run.queue
    elif type(item) is FirstTaskDelay:
        run = workflow.run
        return _WORKFLOW, run.pin, *_IN_NO_QUEUE, _DELAYED, run.queue, run.started_at
    elif type(item) is Query and item.ready_at:  # It has a place in a queue, but is not counted.
        return *_in_queue(workflow, item, item.pin), None, None, None
    else:
        return _NOWHERE
    run = workflow.run
    if item.ready_at:
        is_first = kind == _WORKFLOW and not (run.seen_event_id or run.task_failures)
        stage = _STARTING if is_first else _READY
        return *_in_queue(workflow, item, run.pin), stage, home, item.ready_at
    if item.started_at:
        return kind, run.pin, *_IN_NO_QUEUE, _LEASED, home, item.started_at
    stage = _HELD if type(item) is Activity and item.is_held else _DELAYED
    return kind, run.pin, *_IN_NO_QUEUE, stage, home, item.scheduled_at


def _in_queue(workflow: Workflow, task: WorkflowTask | Activity | Query, pin: str) -> Row:
    kind, rank = int(queue_of(0, task).kind), task.rank
    return kind, pin, task.queue, rank.lane, task.ready_at, bucket_of(workflow.id), rank.weight


def count(namespace_id: int, now: Instant, queue: str | None = None) -> Plan[list[Group]]:
    """The tasks of one queue, or of all. A sticky task is of the kind `STICKY`."""
    sql = (
        "SELECT stage, queue_kind, home, pin, count(*), min(since),"
        " count(*) FILTER (WHERE due_at <= $2), min(due_at)"
        " FROM pending WHERE namespace_id = $1 AND stage IS NOT NULL {}"
        " GROUP BY stage, queue_kind, home, pin"
    )
    if queue is None:
        rows = yield from fetch(sql.format(""), namespace_id, now)
    else:
        only = "AND stage IN (1, 2, 3, 4, 5) AND queue_kind IN (1, 2, 3) AND home = $3"
        rows = yield from fetch(sql.format(only), namespace_id, now, queue)
    return [Group(*row) for row in rows]


def count_ready_between(
    namespace_id: int, after: Instant, until: Instant
) -> Plan[list[tuple[str, int, Instant]]]:
    """By queue: the waiting tasks that became ready in that period, and when the first did."""
    rows = yield from fetch(
        "SELECT home, count(*), min(since) FROM pending WHERE namespace_id = $1"
        " AND stage IN (1, 2) AND since > $2 AND since <= $3 GROUP BY home",
        *(namespace_id, after, until),
    )
    return [(queue, tasks, oldest_at) for queue, tasks, oldest_at in rows]


def count_leased(queue: Queue) -> Plan[int]:
    """Without a name, `queue` stands for every queue of its namespace and kind."""
    args = (queue.namespace_id, _LEASED, int(queue.kind))
    if queue.name:
        rows = yield from fetch(f"SELECT count(*) {_AT_STAGE} AND home = $4", *args, queue.name)
    else:
        rows = yield from fetch(f"SELECT count(*) {_AT_STAGE}", *args)
    return int(rows[0][0])


def list_held(queue: Queue) -> Plan[list[tuple[str, int]]]:
    rows = yield from fetch(
        f"SELECT workflow_id, id {_AT_STAGE} AND home = $4",
        *(queue.namespace_id, _HELD, int(queue.kind), queue.name),
    )
    return [(workflow_id, item_id) for workflow_id, item_id in rows]


def list_leases(queue: Queue, limit: int) -> Plan[list[Lease]]:
    """Those that expire first."""
    rows = yield from fetch(
        "SELECT workflow_id,"
        " (SELECT run_id FROM workflows WHERE namespace_id = $1 AND workflow_id = l.workflow_id),"
        " (SELECT data FROM pending"
        " WHERE namespace_id = $1 AND workflow_id = l.workflow_id AND id = l.id)"
        f" FROM (SELECT workflow_id, id {_AT_STAGE} AND home = $4 ORDER BY due_at LIMIT $5) l",
        *(queue.namespace_id, _LEASED, int(queue.kind), queue.name, limit),
    )
    return [Lease(workflow_id, run_id, _decode_task(data)) for workflow_id, run_id, data in rows]
