"""Rules of replay that not every stored history was written under.

A turn in which one made a difference says so in its completion. Replay applies it to those turns
alone, so a history replays whichever release took each of its turns. The numbers are stored.
"""

from enum import IntEnum


class Amendment(IntEnum):
    # No wait timed out, and `handlers_finished` did not return, until the turn's signals had come.
    WAITS_FOR_SIGNALS = 1
    # Signals that had waited went to their handlers in the order they came, not name by name.
    HANDLED_AS_THEY_CAME = 2
    # A further cancellation did not end the wait for a cancelled activity or child to stop.
    WAITS_THROUGH_CANCELLATION = 3
    # The turn's signals were given to their handlers before the outcomes of its steps.
    SIGNALS_FIRST = 4
