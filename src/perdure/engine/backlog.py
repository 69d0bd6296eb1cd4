"""What this process knows of one queue: a bounded head of its tasks, in the order of dispatch.

These are hints. The tasks are rows, and a lease checks each hint against its workflow.
"""

import heapq

from perdure.store.work import Ready

HEAD = 256
_NOTHING_KNOWN = Ready(0, 0, "", 0)


class Backlog:
    def __init__(self) -> None:
        self._heap: list[Ready] = []
        self._held: set[Ready] = set()
        # The database may hold tasks after this one that are not here. None: it holds no others.
        self._horizon: Ready | None = _NOTHING_KNOWN

    def __bool__(self) -> bool:
        return bool(self._heap)

    @property
    def is_partial(self) -> bool:
        return self._horizon is not None

    def add(self, task: Ready, *, wanted_now: bool = False) -> None:
        """Keep the task, unless it would overtake ones that are only in the database."""
        if task in self._held or not (wanted_now or self._horizon is None or task < self._horizon):
            return
        heapq.heappush(self._heap, task)
        self._held.add(task)
        if len(self._heap) > 4 * HEAD:
            self._heap = heapq.nsmallest(2 * HEAD, self._heap)
            self._held = set(self._heap)
            self._limit(self._heap[-1])

    def pop(self) -> Ready:
        task = heapq.heappop(self._heap)
        self._held.remove(task)
        return task

    def doubt(self) -> None:
        self._horizon = _NOTHING_KNOWN

    def begin_refill(self) -> None:
        """From here on keep every new task, since the read may have begun too early to see it."""
        self._horizon = None

    def refill(self, head: list[Ready]) -> None:
        for task in head:
            self.add(task, wanted_now=True)
        if len(head) == HEAD:
            self._limit(head[-1])

    def _limit(self, horizon: Ready) -> None:
        self._horizon = min(self._horizon or horizon, horizon)
