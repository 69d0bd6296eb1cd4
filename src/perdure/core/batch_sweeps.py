"""Which runs a batch reads, so that it misses none that was open and matched when it began.

The first sweep pages through the filter, newest run first. A run may hand over to a successor
before its page is read, by continuing as new, by a retry or by cron. It has then left the filter,
and its successor is behind the cursor. Two short sweeps follow for these: one through successors
whose start was still committing as the batch began, and one through the runs that closed since.
"""

from typing import assert_never

from perdure.core.conditions import (
    ALWAYS,
    CLOSE_TIME,
    RUNNING,
    START_TIME,
    STATUS,
    And,
    Condition,
    Filter,
    Not,
    OneOf,
    Or,
    Order,
    Within,
    all_of,
    any_of,
    matches,
    opposite,
)
from perdure.core.literals import to_microsecond
from perdure.core.time import SECOND, Instant

# A commit is given up after this long.
LONGEST_COMMIT = 10 * SECOND
MAY_GO_ON = OneOf(STATUS, ("ContinuedAsNew", "Completed", "Failed", "TimedOut"))
_SET_BY_CLOSING = {
    *("ExecutionStatus", "CloseTime", "ExecutionDuration"),
    *("HistoryLength", "HistorySizeBytes", "StateTransitionCount"),
}


def sweeps(asked: Condition, kind: str, began_at: Instant) -> list[Filter]:
    began_at = to_microsecond(began_at)
    recent = all_of(asked, RUNNING, Within(START_TIME, began_at - LONGEST_COMMIT, began_at + 1))
    was_open = all_of(Within(START_TIME, high=began_at + 1), Within(CLOSE_TIME, began_at))
    closed_since = all_of(_while_open(asked), was_open, MAY_GO_ON)
    if kind == "deletion_operation":  # Such a run is the only trace of its successor.
        first = all_of(asked, opposite(closed_since))
    elif kind == "reset_operation":
        first = asked
    else:  # No other operation can do anything to a closed run.
        first = all_of(asked, RUNNING)
    return [Filter(first), Filter(recent), Filter(closed_since, (Order(CLOSE_TIME),))]


def _while_open(condition: Condition) -> Condition:
    """What the condition said of a run just before that closed."""
    match condition:
        case And(parts):
            return all_of(*map(_while_open, parts))
        case Or(parts):
            return any_of(*map(_while_open, parts))
        case Not(part):
            return opposite(_while_open(part))
        case OneOf() | Within():
            if condition.attribute.name not in _SET_BY_CLOSING:
                return condition
            return ALWAYS if matches(condition, {STATUS.name: "Running"}) else Or()
        case _:
            assert_never(condition)
