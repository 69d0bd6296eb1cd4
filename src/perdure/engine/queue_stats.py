"""How much work a queue holds, and how fast it comes and goes."""

from collections import Counter
from collections.abc import Collection
from functools import partial
from typing import NamedTuple

from temporalio.api.taskqueue.v1 import TaskQueueStats

from perdure.core.records import Queue
from perdure.core.routing import EVERY_BUCKET
from perdure.core.time import SECOND, Instant, put
from perdure.engine.node import Node
from perdure.engine.roster import window_start
from perdure.store.queues import Share, Waiting, count_waiting
from perdure.store.roster import Presence


class Stats(NamedTuple):
    whole: TaskQueueStats
    # These have the backlog only.
    by_priority: dict[int, TaskQueueStats]

    @property
    def is_busy(self) -> bool:
        return self.whole.approximate_backlog_count > 0 or self.whole.tasks_add_rate > 0


async def measure(
    node: Node, queue: Queue, pollers: list[Presence], version: str | None = None
) -> Stats:
    """Measure the tasks that are for one version of workers, or else all of them."""
    now, routing = node.clock.now(), node.catalog.routing
    since = window_start(now)
    share = Share(queue, lambda _: EVERY_BUCKET)
    if version is not None:
        share = Share(queue, partial(routing.share, queue, version=version))
    waiting = await node.database.search(count_waiting(share, since))
    taken, joined = Counter[Instant](), Counter[Instant]()
    for presence in pollers:
        if presence.kind == queue.kind and version in (None, presence.version):
            taken.update(presence.taken)
            joined.update(presence.joined)

    whole = _backlog(waiting.values(), now)
    seconds = (now - since) / SECOND
    added = sum(n for at, n in joined.items() if at >= since)
    whole.tasks_add_rate = (added + sum(part.recent for part in waiting.values())) / seconds
    whole.tasks_dispatch_rate = sum(n for at, n in taken.items() if at >= since) / seconds
    if limits := routing.limits.get(queue):
        whole.rate_limiting_active = limits.slows and bool(waiting)
    return Stats(whole, {key: _backlog([part], now) for key, part in waiting.items()})


def _backlog(parts: Collection[Waiting], now: Instant) -> TaskQueueStats:
    stats = TaskQueueStats(approximate_backlog_count=sum(part.tasks for part in parts))
    oldest_at = min((part.oldest_at for part in parts), default=now)
    put(stats.approximate_backlog_age, max(0, now - oldest_at))
    return stats
