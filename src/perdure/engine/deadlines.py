"""The service that acts on deadlines. It sleeps until the earliest, and keeps none in memory."""

import asyncio
from collections import defaultdict
from functools import partial

from perdure.core import deadlines
from perdure.core.time import SECOND, Instant
from perdure.engine.alarm import NEVER, Alarm
from perdure.engine.clock import Clock
from perdure.engine.namespaces import Namespaces
from perdure.engine.writer import Writer
from perdure.store.database import Database
from perdure.store.work import due_items

PAGE = 512
RETRY_DELAY = SECOND


class Deadlines:
    def __init__(
        self, database: Database, writer: Writer, namespaces: Namespaces, clock: Clock
    ) -> None:
        self._database = database
        self._writer = writer
        self._namespaces = namespaces
        self._clock = clock
        self.alarm = Alarm(clock, self.expire_once)

    async def expire_once(self, now: Instant) -> Instant:
        """Act on what is due by `now`, a page at a time. Return when to look again."""
        after, again_at = 0, NEVER
        while True:
            due, upcoming = await self._database.read(due_items(after, now, PAGE))
            item_ids = defaultdict(list)
            for item in sorted(due):
                item_ids[item.namespace_id, item.workflow_id].append(item.item_id)
            namespaces = {
                key: await self._namespaces.by_id(key) for key in {k for k, _ in item_ids}
            }
            outcomes = await asyncio.gather(
                *(
                    self._writer.run(namespaces[key], name, partial(deadlines.expire, item_ids=ids))
                    for (key, name), ids in item_ids.items()
                ),
                return_exceptions=True,
            )
            if any(outcomes):  # Step past the failures, so that they cannot hold up the rest.
                after, again_at = due[-1].due_at, now + RETRY_DELAY
            if self._clock.now() < now:  # It stepped back, so the rules found nothing due.
                return self._clock.now()
            if len(due) < PAGE:
                return min(again_at, upcoming or NEVER)
