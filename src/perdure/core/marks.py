"""What is counted as it happens. A step's marks count only if that step commits."""

from enum import IntEnum

from perdure.api import enums
from perdure.core.time import Nanos


class Mark(IntEnum):
    """The numbers are stored."""

    # A task joins its queue once for each attempt. Queries are not tasks here.
    WORKFLOW_TASK_ADDED = 1
    ACTIVITY_TASK_ADDED = 2
    # The span is the task's wait in the queue: its schedule-to-start.
    WORKFLOW_TASK_DISPATCHED = 3
    ACTIVITY_TASK_DISPATCHED = 4
    # An attempt that failed, and one whose worker gave no answer in time.
    WORKFLOW_TASK_FAILED = 5
    ACTIVITY_TASK_FAILED = 6
    LEASE_EXPIRED = 7
    RUN_STARTED = 8
    RUN_COMPLETED = 9
    RUN_FAILED = 10
    RUN_CANCELLED = 11
    RUN_TERMINATED = 12
    RUN_CONTINUED = 13
    RUN_TIMED_OUT = 14
    # A sample. The span is the age of the oldest task in the queue.
    BACKLOG_SEEN = 15


ADDED = (Mark.WORKFLOW_TASK_ADDED, Mark.ACTIVITY_TASK_ADDED)
DISPATCHED = (Mark.WORKFLOW_TASK_DISPATCHED, Mark.ACTIVITY_TASK_DISPATCHED)
SETBACKS = (Mark.WORKFLOW_TASK_FAILED, Mark.ACTIVITY_TASK_FAILED, Mark.LEASE_EXPIRED)
OF_ENDING: dict[int, Mark] = {
    enums.WORKFLOW_EXECUTION_STATUS_COMPLETED: Mark.RUN_COMPLETED,
    enums.WORKFLOW_EXECUTION_STATUS_FAILED: Mark.RUN_FAILED,
    enums.WORKFLOW_EXECUTION_STATUS_CANCELED: Mark.RUN_CANCELLED,
    enums.WORKFLOW_EXECUTION_STATUS_TERMINATED: Mark.RUN_TERMINATED,
    enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW: Mark.RUN_CONTINUED,
    enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT: Mark.RUN_TIMED_OUT,
}

# What happened, on which queue, and its span or zero.
type Marked = tuple[Mark, str, Nanos]
