"""Running a projector over a stretch of events, again and again until it guesses nothing wrong.

`tables.py` says why it guesses.
"""

import asyncio
from collections.abc import Callable, Sequence
from typing import Any, Self

from perdure.feeds import generations
from perdure.feeds.home import Fault, Home
from perdure.feeds.tables import Draft, Rows, Table
from perdure.feeds.tenure import Stretch

# Each run can follow one more reference from record to record.
MOST_RUNS = 100


class Attempt:
    """A stretch, and what the latest run over it did."""

    def __init__(
        self, function: Callable[..., object], tables: Sequence[Table[Any]], stretch: Stretch
    ) -> None:
        self.stretch = stretch
        self.rows = Rows()
        self._function = function
        self._tables = tables
        # The first in the latest run, and the offset of its event.
        self._failure: tuple[int, Exception] | None = None

    async def begin(self) -> Self:
        """The first run knows no record, so it need not wait for the stretch before to commit."""
        await asyncio.to_thread(self._run, len(self.stretch.values))
        return self

    async def settle(self, home: Home, generation_id: int) -> tuple[int, Fault | None]:
        """Return how many events `rows` reflects, and why the next one cannot be applied."""
        rows, events = self.rows, self.stretch.events
        count, fault, runs = len(self.stretch.values), None, 0
        while count:
            if await home.node.database.search(generations.learn(home, generation_id, rows)):
                if self._failure is None and await asyncio.to_thread(self._catch_up):
                    return count, fault
                if self._failure is None or rows.defers:
                    rows.defers = False
                else:
                    # It may have written before it raised, so the events before it run once more.
                    count, error = self._failure
                    fault = Fault.of(error, home.now(), events[count].id)
            elif (runs := runs + 1) >= MOST_RUNS:
                why = f"it still asks for other records after {runs} runs, so it may not be pure"
                fault = Fault(home.now(), "the projector does not settle", why, events[0].id)
                count = 0
            elif runs % 4 == 0 and count > 1:
                count, fault = count // 2, None
            await asyncio.to_thread(self._run, count)
        return 0, fault

    def _run(self, count: int) -> None:
        """A failure may be due to a wrong guess, so the events after it run as well."""
        self.rows.begin_run()
        drafts = [Draft(table, number, self.rows) for number, table in enumerate(self._tables)]
        function, self._failure = self._function, None
        for offset, value in enumerate(self.stretch.values[:count]):
            try:
                function(value, *drafts)
            except Exception as error:
                self._failure = self._failure or (offset, error)

    def _catch_up(self) -> bool:
        try:
            self.rows.catch_up()
        except Exception:
            return False  # It will be raised again, at its own event.
        return True
