"""How many runs a namespace has, by status."""

from collections import Counter
from typing import NamedTuple

from perdure.core.conditions import STATUS, Filter
from perdure.core.time import Instant, Nanos
from perdure.engine.node import Node
from perdure.engine.shelves import Shelves
from perdure.operator.desk import Desk
from perdure.operator.reports import moment
from perdure.operator.reports.metrics import RunTotals
from perdure.store.search import counts

# A count of more runs than this is shared for a while: 40 s for a million.
ALWAYS_FRESH = 10_000
SHARED_PER_RUN: Nanos = 40_000


class _Counted(NamedTuple):
    taken_at: Instant
    shelf_life: Nanos
    totals: RunTotals


async def count_runs(desk: Desk) -> RunTotals:
    return (await _shelves.take(desk.node, desk.namespace.id)).totals


async def _count(node: Node, namespace_id: int) -> _Counted:
    now, wanted = node.clock.now(), Filter(group_by=(STATUS,))
    groups = await node.database.search(counts.read(namespace_id, wanted))
    runs = Counter({group.values[0]: group.runs for group in groups})
    total = runs.total()
    totals = RunTotals(
        *(total, runs["Running"], runs["Completed"], runs["Failed"], runs["Canceled"]),
        *(runs["Terminated"], runs["ContinuedAsNew"], runs["TimedOut"], moment(now)),
    )
    return _Counted(now, total * SHARED_PER_RUN if total > ALWAYS_FRESH else 0, totals)


_shelves = Shelves(_count)
