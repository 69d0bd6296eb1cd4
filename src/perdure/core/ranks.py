"""A task's standing in its queue: its priority, its fairness key and that key's weight.

Tasks of one priority and one key form a *lane*, in which they wait first come, first served. A
lane's name is the priority's digit followed by the key, so names sort by urgency.
"""

from functools import lru_cache

from temporalio.api.common.v1 import Priority

from perdure.core.fields import DEFAULT_PRIORITY
from perdure.core.records import PLAIN, Rank

LIGHTEST, HEAVIEST = 0.001, 1000.0


@lru_cache(maxsize=1024)
def rank_of(priority: bytes) -> Rank:
    """Read a serialised `Priority`. Of two that are joined, the second overrides field by field."""
    if not priority:
        return PLAIN
    asked = Priority.FromString(priority)
    lane = f"{asked.priority_key or DEFAULT_PRIORITY}{asked.fairness_key}"
    return Rank(lane, clamp(asked.fairness_weight or 1.0))


def clamp(weight: float) -> float:
    return min(max(weight, LIGHTEST), HEAVIEST)


def priority_in(lane: str) -> int:
    return int(lane[0])


def key_in(lane: str) -> str:
    return lane[1:]


def may_skip_queue(rank: Rank) -> bool:
    """Whether the task may go straight to a worker. Others must not overtake a backlog."""
    return rank is PLAIN or (not key_in(rank.lane) and priority_in(rank.lane) <= DEFAULT_PRIORITY)
