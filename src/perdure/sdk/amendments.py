"""Rules of replay that not every stored history was written under.

A turn in which one made a difference says so in its completion. Replay applies it to those turns
alone, so a history replays whichever release took each of its turns. The numbers are stored.
"""

from enum import IntEnum


class Amendment(IntEnum):
    # The turn was given its signals before its other events, or it would have closed without them.
    SIGNALS_FIRST = 1
    # Signals that had waited went to their handlers in the order they came, not name by name.
    HANDLED_AS_THEY_CAME = 2
    # A further cancellation did not end the wait for a cancelled activity or child to stop.
    WAITS_THROUGH_CANCELLATION = 3
