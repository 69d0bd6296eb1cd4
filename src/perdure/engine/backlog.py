"""What this process knows of one queue: a bounded head of each lane, and whose turn it is.

These are hints. The tasks are rows, and a lease checks each hint against its workflow.

A more urgent lane always goes first. Lanes of one priority take turns: each task moves its lane's
next turn on by the inverse of its weight, and the earliest turn goes next. Turns are counted here
and not stored with the tasks, so it does not matter how many tasks a lane has, or who wrote them.

Within a lane the oldest task goes first, unless other processes are taking from it too.
"""

import heapq
from bisect import insort
from collections.abc import Iterator, Mapping
from itertools import count
from operator import attrgetter

from perdure.core.ranks import key_in
from perdure.core.time import MILLISECOND
from perdure.store.queues import HEAD, LANES, Ask, Found, Ready

# With more lanes than this, they take plain turns at being in memory, whatever their weights.
MOST_LANES = 1024
# Where processes compete for a lane, a task may overtake those that are older by less than this.
LEEWAY = 250 * MILLISECOND
_NOTHING_KNOWN = Ready(0, "", 0)
_PLACE = attrgetter("place")


class Lane:
    __slots__ = ("held", "horizon", "name", "place", "reading", "tasks")

    def __init__(self, name: str) -> None:
        self.name = name
        self.tasks: list[Ready] = []
        # Whether each was made in this process.
        self.held: dict[Ready, bool] = {}
        # The database may hold tasks after this one that are not here. None: it holds no others.
        self.horizon: Ready | None = None
        self.reading = False
        # Its priority, its next turn, and a number that breaks ties.
        self.place = ("", 0.0, 0)

    @property
    def is_dry(self) -> bool:
        """Its next task is only in the database."""
        return self.reading or (not self.tasks and self.horizon is not None)

    def add(self, task: Ready, is_own: bool = False) -> None:
        """Keep the task, unless it would overtake ones that are only in the database."""
        if task in self.held or (self.horizon is not None and task > self.horizon):
            return
        heapq.heappush(self.tasks, task)
        self.held[task] = is_own
        if len(self.tasks) > 4 * HEAD:
            self.cut(heapq.nsmallest(2 * HEAD, self.tasks)[-1])

    def cut(self, horizon: Ready) -> None:
        self.horizon = horizon = min(self.horizon or horizon, horizon)
        self.tasks = sorted(task for task in self.tasks if task <= horizon)
        self.held = {task: self.held[task] for task in self.tasks}

    def remove(self, task: Ready) -> None:
        del self.held[task]
        if task == self.tasks[0]:
            heapq.heappop(self.tasks)
        else:
            self.tasks.remove(task)
            heapq.heapify(self.tasks)

    def least_contested(self, seed: int) -> Ready:
        """If every process went for the oldest task, all but one would load and decide in vain.

        So each takes those that it made, whose workflows it has in memory. Failing that, it takes
        the others' in an order of its own.
        """
        until = self.tasks[0].ready_at + LEEWAY
        near = [task for task in self.tasks if task.ready_at < until]
        if own := [task for task in near if self.held[task]]:
            return min(own)
        return min(near, key=lambda task: hash((seed, task.ready_at)))


class Backlog:
    def __init__(self) -> None:
        # By fairness key. They replace the weights that tasks carry.
        self.weights: Mapping[str, float] = {}
        # The lane whose turn it is has run dry.
        self.is_stalled = False
        self._lanes: dict[str, Lane] = {}
        self._order: list[Lane] = []
        # The turn that each priority has reached.
        self._turns: dict[str, float] = {}
        self._numbers = count()
        self._doubted = True
        self._searched_to = ""

    def __bool__(self) -> bool:
        return bool(self._order)

    @property
    def is_partial(self) -> bool:
        """The database may hold lanes that are not here, and there is room for them."""
        return (self._doubted or bool(self._searched_to)) and len(self._order) <= MOST_LANES

    def size(self) -> int:
        return sum(len(lane.tasks) for lane in self._order)

    def add(self, name: str, task: Ready, *, is_own: bool = False) -> None:
        lane = self._lanes.get(name)
        if lane is None:
            if len(self._order) >= MOST_LANES and name[0] >= self._order[0].name[0]:
                self._doubted = True
                return
            lane = self._open(name, task)
        lane.add(task, is_own)

    def in_turn(self) -> Iterator[Lane]:
        """The lanes that have a task to give, as far as the order of their turns is known."""
        index = 0
        while index < len(self._order):
            lane = self._order[index]
            if lane.is_dry:
                self.is_stalled = True
                return
            if lane.tasks:
                yield lane
                index += 1
            else:
                del self._order[index], self._lanes[lane.name]

    def pop(self, lane: Lane, seed: int | None = None) -> Ready:
        """With a `seed`, which is this process's own, try to keep out of other processes' way."""
        task = lane.tasks[0] if seed is None else lane.least_contested(seed)
        lane.remove(task)
        self._order.remove(lane)
        if len(self._order) >= MOST_LANES:
            self._doubted = True
            del self._lanes[lane.name]
        elif self._order or lane.tasks or lane.horizon is not None:
            # An empty lane keeps its place too, or a trickle of tasks would exceed its share.
            priority, turn, _ = lane.place
            self._turns[priority] = max(turn, self._turns.get(priority, 0.0))
            self._line_up(lane, task)
        else:
            del self._lanes[lane.name]
        return task

    def discard(self, name: str, task: Ready) -> None:
        lane = self._lanes.get(name)
        if lane and task in lane.held:
            lane.remove(task)

    def drain(self) -> list[Ready]:
        tasks = [task for lane in self._order for task in lane.tasks]
        self._lanes, self._order = {}, []
        return tasks

    def weight_of(self, lane: Lane, task: Ready) -> float:
        return self.weights.get(key_in(lane.name), task.weight) if self.weights else task.weight

    def doubt(self) -> None:
        self._doubted = True

    def begin_refill(self) -> Ask:
        after = self._searched_to if self.is_partial else None
        if after == "":
            self._doubted = False
        self.is_stalled = False
        dry = [lane for lane in self._order if lane.is_dry][:LANES]
        for lane in dry:
            # From here on keep every new task, since the read may begin too early to see it.
            lane.horizon, lane.reading = None, True
        # These will be read when they run dry.
        stocked = {lane.name for lane in self._order if lane.horizon is not None}
        return Ask([lane.name for lane in dry], stocked, after)

    def refill(self, ask: Ask, found: Found) -> None:
        for name, head in found.heads.items():
            if head.tasks:
                lane = self._lanes.get(name) or self._open(name, head.tasks[0])
                for task in head.tasks:
                    lane.add(task)
                if not head.is_whole:
                    lane.cut(head.tasks[-1])
        for lane in self._order:
            lane.reading = False
        if ask.after is not None:
            self._searched_to = found.after
        self.is_stalled = False

    def abandon_refill(self) -> None:
        self._doubted = True
        for lane in self._order:
            if lane.reading:
                lane.reading = False
                lane.cut(_NOTHING_KNOWN)

    def _open(self, name: str, first: Ready) -> Lane:
        lane = self._lanes[name] = Lane(name)
        self._line_up(lane, first)
        return lane

    def _line_up(self, lane: Lane, task: Ready) -> None:
        priority = lane.name[0]
        turn = self._turns.get(priority, 0.0) + 1 / self.weight_of(lane, task)
        lane.place = (priority, turn, next(self._numbers))
        insort(self._order, lane, key=_PLACE)
