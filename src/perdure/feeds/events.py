"""What a source hands over, and the ways in which a feed can fail to answer."""

from collections.abc import Awaitable, Callable, Sequence
from datetime import datetime
from typing import Any

from msgspec import Struct

from perdure.api.errors import PerdureError, Unavailable

type EventId = int | str
type Cursor = int | str | None


class Event(Struct, frozen=True, array_like=True, gc=False):
    id: EventId
    """The source's own. Numbers that rise cost least; text need not be in any order."""
    data: bytes
    """As the source sent it. Interpreting it is a projector's job, which can be done again."""
    at: datetime | None = None
    """When the source published it, with a time zone. Until a feed catches up, this is its lag."""
    about: str | None = None
    """Its topic, such as a customer. Documents and review items can name one too."""
    withholds: bool = False
    """From the commit that stores this event on, the archive gives out nothing about its topic."""


class Batch(Struct, frozen=True):
    """A source may return just a list of events, which means the same as `Batch(events)`."""

    events: Sequence[Event]
    cursor: Cursor = None
    """Where to go on. By default the greatest ID, or the last one if they are text."""
    caught_up: bool | None = None
    """Whether the source has no more for now. By default, whether the batch is empty."""


type Reply = Batch | Sequence[Event]
type Source = Callable[[Any], Awaitable[Reply] | Reply]


class SourceError(Unavailable):
    """The source gave no usable answer. Any other exception from a source counts the same."""


class Stopped(PerdureError):
    """A projector or a reaction raised, and stays before that event."""


class LeaseLost(Unavailable):
    """Another poller has the feed now. Nothing was written."""


class Unknown(Unavailable):
    """A projection cannot answer: a record that it lacks may exist all the same."""


class Corrupt(Unavailable):
    """Stored bytes fail their checksum."""
