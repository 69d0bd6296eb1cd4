"""Where a reset "to the first" or "to the last" workflow task goes, for clients and batches."""

from collections.abc import Iterable

from temporalio.api.history.v1 import HistoryEvent

from perdure.api import enums


class ResetPoints:
    """The ends of a run's first and last completed tasks. If none completed, of its first task."""

    def __init__(self) -> None:
        self.first = self.last = 0
        self._completed = False

    def take(self, events: Iterable[HistoryEvent]) -> None:
        for event in events:
            if event.event_type == enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED:
                self.last = event.event_id
                if not self._completed:
                    self.first, self._completed = event.event_id, True
            elif event.event_type == enums.EVENT_TYPE_WORKFLOW_TASK_SCHEDULED and not self.first:
                self.first = self.last = event.event_id + 1
