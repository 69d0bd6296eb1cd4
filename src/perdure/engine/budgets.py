"""The moments that this process has reserved for handing out the tasks of limited queues.

A task needs a moment that has come, and each moment is reserved by one process only. So a limit
holds across processes. One that dies loses no more than the tenth of a second that it held.
"""

import asyncio
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field

from perdure.core.ranks import key_in
from perdure.core.records import Queue
from perdure.core.routing import Limits
from perdure.core.time import MILLISECOND, SECOND, Instant
from perdure.engine.backlog import Backlog, Lane
from perdure.engine.clock import Clock
from perdure.store import budgets as store
from perdure.store.budgets import AHEAD, Account, Demand
from perdure.store.database import Database

# A moment that found no task or no poller in this time is lost, so that none are saved for a burst.
SHELF_LIFE = 500 * MILLISECOND
RETRY_DELAY = 500 * MILLISECOND
FORGET_AFTER = 60 * SECOND


@dataclass(slots=True, eq=False)
class Budget:
    account: Account
    rate: float
    moments: deque[Instant] = field(default_factory=deque)
    # The database has nothing more to give before this time.
    ask_at: Instant = 0
    asking: bool = False
    alarm: asyncio.TimerHandle | None = None


class Budgets:
    def __init__(self, database: Database, clock: Clock, wake: Callable[[Account], None]) -> None:
        self._database = database
        self._clock = clock
        self._wake = wake
        self._budgets: dict[Account, Budget] = {}
        self._demands: dict[Budget, int] = {}
        self._demanded = asyncio.Event()

    def choose(
        self, queue: Queue, limits: Limits, backlog: Backlog, pollers: int
    ) -> tuple[Lane | None, list[Budget]]:
        """The first lane in turn whose task the limits let go now, and the budgets to charge."""
        shared = [] if limits.rate is None else [self._budget(queue, "", limits.rate)]
        for lane in backlog.in_turn():
            if shared and not self._allows(shared[0], backlog.size):
                break
            if limits.key_rate is None:
                return lane, shared
            rate = limits.key_rate * backlog.weight_of(lane, lane.tasks[0])
            own = self._budget(queue, f"key:{key_in(lane.name)}", rate)
            if self._allows(own, lane.tasks.__len__):
                return lane, [*shared, own]
            pollers -= own.asking
            if not pollers:  # Any more reservations might go unused.
                break
        return None, []

    def _budget(self, queue: Queue, name: str, rate: float) -> Budget:
        account = Account(queue.namespace_id, queue.name, name)
        budget = self._budgets.get(account)
        if budget is None or budget.rate != rate:
            budget = self._budgets[account] = Budget(account, rate)
        return budget

    def _allows(self, budget: Budget, tasks: Callable[[], int]) -> bool:
        """Whether a task may go now. If not, `wake` is called when one may."""
        now, moments = self._clock.now(), budget.moments
        while moments and moments[0] < now - SHELF_LIFE:
            moments.popleft()
        if moments and moments[0] <= now:
            return True
        if budget.asking or not budget.rate:
            return False
        if moments or budget.ask_at > now:
            self._set_alarm(budget, (moments[0] if moments else budget.ask_at) - now)
        else:
            budget.asking = True
            self._demands[budget] = tasks()
            self._demanded.set()
        return False

    async def reserve_once(self) -> None:
        await self._demanded.wait()
        self._demanded.clear()
        asked, self._demands = self._demands, {}
        demands = {budget.account: Demand(budget.rate, tasks) for budget, tasks in asked.items()}
        try:
            reserved = await self._database.write(store.reserve(demands, self._clock.now))
            now = self._clock.now()
            for budget in asked:
                if self._budgets.get(budget.account) is budget:  # Or else its rate has changed.
                    moments, free_at = reserved[budget.account]
                    # A slow commit must not spoil them all before they can be used.
                    budget.moments.extend(max(moment, now) for moment in moments)
                    budget.ask_at = free_at - AHEAD // 2
        except Exception:
            for budget in asked:
                budget.ask_at = self._clock.now() + RETRY_DELAY
            raise
        finally:
            for budget in asked:
                budget.asking = False
            for account in {budget.account._replace(name="") for budget in asked}:
                self._wake(account)

    async def forget_idle(self) -> None:
        since = self._clock.now() - FORGET_AFTER
        idle = [b for b in self._budgets.values() if 0 < b.ask_at < since and not b.asking]
        for budget in idle:
            del self._budgets[budget.account]
        if idle:
            await self._database.write(store.delete_expired(since))

    def _set_alarm(self, budget: Budget, delay: int) -> None:
        def ring() -> None:
            budget.alarm = None
            self._wake(budget.account)

        if budget.alarm is None:  # Event loops count in milliseconds, and round down.
            budget.alarm = asyncio.get_running_loop().call_later(delay / SECOND + 0.001, ring)
