"""Reading the tasks that wait in a queue: the heads of its lanes, and its size."""

from collections.abc import Callable, Collection
from typing import NamedTuple

from perdure.core.records import Queue
from perdure.core.time import Instant
from perdure.store.database import Plan, fetch

# One read takes about this many tasks from a queue, and looks at no more than this many lanes.
HEAD = 256
LANES = 64
FEWEST_PER_LANE = 8

_IN_QUEUE = "FROM pending WHERE namespace_id = $1 AND queue_kind = $2 AND queue = $3"
_IN_SHARE = f"{_IN_QUEUE} AND pin = $4 AND bucket >= $5 AND bucket < $6"


class Ready(NamedTuple):
    """A task that was seen in a lane. These sort in the order of dispatch."""

    ready_at: Instant
    workflow_id: str
    task_id: int
    weight: float = 1.0


class Ask(NamedTuple):
    """What to read of a queue."""

    # Lanes to read in any case, and lanes that need no reading.
    dry: list[str]
    stocked: Collection[str]
    # Look for other lanes after this one. None: do not look.
    after: str | None
    # The IDs of workflows whose tasks to leave out.
    passed_over: Collection[str] = ()


class Head(NamedTuple):
    tasks: list[Ready]
    is_whole: bool


class Found(NamedTuple):
    heads: dict[str, Head]
    # Where to go on looking for lanes. Empty if there are no more.
    after: str = ""


class Share(NamedTuple):
    """The part of a queue that one version of workers is to take."""

    queue: Queue
    buckets: Callable[[str], range]


class Waiting(NamedTuple):
    tasks: int
    oldest_at: Instant
    # How many of them came after a given time.
    recent: int


def read_heads(asks: list[tuple[Share, Ask]]) -> Plan[list[Found]]:
    rows = yield from fetch(
        "SELECT * FROM given WHERE EXISTS (SELECT 1 FROM pending p"
        " WHERE p.namespace_id = given.namespace_id AND p.queue_kind = given.kind"
        " AND p.queue = given.name LIMIT 1 OFFSET 0)",
        columns="namespace_id bigint, kind bigint, name text",
        given=[_key(share.queue) for share, _ in asks],
    )
    busy = {tuple(row) for row in rows}
    found = []
    for share, ask in asks:
        found.append((yield from _read(share, ask)) if share.queue in busy else Found({}))
    return found


def stocked_queues(limit: int) -> Plan[set[tuple[int, int, str]]]:
    """The queues in which any task waits, at the price of one hop through the index for each."""
    columns = "namespace_id, queue_kind, queue"

    def lowest(wanted: str, bound: str = "") -> str:
        tasks = f"FROM pending WHERE queue IS NOT NULL{bound}"
        return f"(SELECT {wanted} {tasks} ORDER BY {columns} LIMIT 1)"

    # SQLite seeks by all three columns only with the signs, and past the last queue's tasks only
    # if it is given the next possible name.
    after = f" AND ({columns}) >= (+hops.space, +hops.kind, hops.name || $1)"
    following = ", ".join(lowest(column, after) for column in columns.split(", "))
    rows = yield from fetch(
        f"WITH RECURSIVE hops(space, kind, name) AS (SELECT * FROM {lowest(columns)} earliest"
        f" UNION ALL SELECT {following} FROM hops WHERE name IS NOT NULL)"
        " SELECT * FROM hops WHERE name IS NOT NULL LIMIT $2",
        *("\x01", limit),
    )
    return {(namespace_id, kind, name) for namespace_id, kind, name in rows}


def count_waiting(share: Share, since: Instant) -> Plan[dict[int, Waiting]]:
    """A queue's backlog, by priority."""
    counts: dict[int, Waiting] = {}
    for source in (yield from _sources(share)):
        rows = yield from fetch(
            "SELECT substr(lane, 1, 1), count(*), min(ready_at),"
            f" count(*) FILTER (WHERE ready_at > $7) {_IN_SHARE} GROUP BY 1",
            *(*source, since),
        )
        for digit, tasks, oldest_at, recent in rows:
            other = counts.get(int(digit), Waiting(0, oldest_at, 0))
            counts[int(digit)] = Waiting(
                other.tasks + tasks, min(other.oldest_at, oldest_at), other.recent + recent
            )
    return counts


def list_pins(queue: Queue) -> Plan[list[str]]:
    rows = yield from fetch(_distinct("pin", _IN_QUEUE, ">= ''"), *_key(queue))
    return [pin for (pin,) in rows if pin is not None]


def _read(share: Share, ask: Ask) -> Plan[Found]:
    sources = yield from _sources(share)
    lanes: list[str] = []
    if ask.after:
        # A more urgent lane must not wait until the search comes round to it.
        first = yield from _list_lanes(sources, "", 1)
        if first and first[0][0] < ask.after[0]:
            ask = ask._replace(after="")
    if ask.after is not None:
        lanes = yield from _list_lanes(sources, ask.after, LANES)
    wanted = dict.fromkeys([*ask.dry, *(lane for lane in lanes if lane not in ask.stocked)])
    limit = max(FEWEST_PER_LANE, HEAD // max(1, len(wanted)))
    others = "".join(f" AND workflow_id <> ${n}" for n, _ in enumerate(ask.passed_over, 9))
    heads = {}
    for lane in wanted:
        tasks: list[Ready] = []
        for source in sources:
            rows = yield from fetch(
                f"SELECT ready_at, workflow_id, id, weight {_IN_SHARE} AND lane = $7{others}"
                " ORDER BY ready_at LIMIT $8",
                *(*source, lane, limit, *ask.passed_over),
            )
            tasks += [Ready(*row) for row in rows]
        heads[lane] = Head(sorted(tasks)[:limit], len(tasks) < limit)
    return Found(heads, lanes[-1] if len(lanes) == LANES else "")


def _sources(share: Share) -> Plan[list[tuple[object, ...]]]:
    """The arguments of `_IN_SHARE`, for each pin whose tasks are wholly or partly in the share."""
    pins = yield from list_pins(share.queue)
    return [
        (*_key(share.queue), pin, buckets.start, buckets.stop)
        for pin in pins
        if (buckets := share.buckets(pin))
    ]


def _list_lanes(sources: list[tuple[object, ...]], after: str, limit: int) -> Plan[list[str]]:
    lanes: set[str] = set()
    for source in sources:
        sql = _distinct("lane", _IN_SHARE, "> $7") + " LIMIT $8"
        rows = yield from fetch(sql, *source, after, limit)
        lanes.update(lane for (lane,) in rows if lane is not None)
    return sorted(lanes)[:limit]


def _distinct(column: str, rows: str, first: str) -> str:
    """Hop through the index from one value to the next, however many tasks lie between."""

    def lowest(bound: str) -> str:
        return f"(SELECT {column} {rows} AND {column} {bound} ORDER BY {column} LIMIT 1)"

    return (
        f"WITH RECURSIVE hops(name) AS (SELECT {lowest(first)}"
        f" UNION ALL SELECT {lowest('> hops.name')} FROM hops WHERE name IS NOT NULL)"
        " SELECT name FROM hops"
    )


def _key(queue: Queue) -> tuple[int, int, str]:
    return queue.namespace_id, int(queue.kind), queue.name
