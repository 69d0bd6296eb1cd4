"""What is told of a feed: how far to trust it, how it stands, and what waits for review."""

from datetime import datetime
from enum import StrEnum
from typing import Literal

import msgspec

from perdure.api.vocabulary import BreakerState
from perdure.feeds.events import Cursor, EventId
from perdure.operator.reports import Report


class Doubt(StrEnum):
    """Why a record that a projection lacks may exist all the same."""

    NOT_BUILT = "not_built"
    PARTIAL = "partial"
    NEVER_CAUGHT_UP = "never_caught_up"
    BEHIND = "behind"
    STOPPED = "stopped"


_EXPLANATIONS = {
    Doubt.NOT_BUILT: "the projection has not been built",
    Doubt.PARTIAL: "the replica does not begin at the source's beginning",
    Doubt.NEVER_CAUGHT_UP: "the projection has not caught up with the source yet",
    Doubt.BEHIND: "the projection is too far behind the source",
    Doubt.STOPPED: "the projector has stopped at an event",
}


class Freshness(Report, frozen=True):
    doubts: list[Doubt]
    """Empty if what the projection lacks did not exist at `as_of`."""
    version: int | None = None
    event_id: EventId | None = None
    """The last event that was applied."""
    as_of: datetime | None = None
    """All that the source had at this moment has been applied."""
    lag_seconds: float | None = None

    def explain(self) -> str:
        return "; ".join(_EXPLANATIONS[doubt] for doubt in self.doubts)


class FaultReport(Report, frozen=True):
    at: datetime
    event_id: EventId | None
    summary: str
    detail: str | None
    """The exception's message, which may quote an event. Only operators are told."""


class SourceBreaker(Report, frozen=True):
    state: BreakerState
    consecutive_failures: int
    probe_at: datetime | None


class BudgetReport(Report, frozen=True):
    limit: int
    window_seconds: float
    used: int


class ReplayReport(Report, frozen=True):
    version: int
    events: int
    started_at: datetime
    error: FaultReport | None


class ProjectionReport(Report, frozen=True):
    name: str
    version: int
    events: int
    freshness: Freshness
    error: FaultReport | None
    replay_requested: bool
    replay: ReplayReport | None


class ReactionReport(Report, frozen=True):
    name: str
    events_behind: int
    error: FaultReport | None


class ReviewReport(Report, frozen=True):
    pending: int
    conflicts: int
    undelivered: int
    oldest_at: datetime | None


class Problem(Report, frozen=True):
    kind: Literal["lag", "source", "projector", "reaction", "conflict", "undelivered"]
    message: str


class FeedStatus(Report, frozen=True):
    name: str
    problems: list[Problem]
    checkpoint: Cursor
    events: int
    partial: bool
    """The replica does not begin at the source's beginning, but after `started_after`."""
    started_after: Cursor
    caught_up_at: datetime | None
    lag_seconds: float | None
    """Since the latest moment up to which the replica is known to be whole, if any."""
    max_lag_seconds: float
    breaker: SourceBreaker
    last_error: FaultReport | None
    """Of the source. None once it has answered again."""
    poller: str | None
    """The process that holds the lease, as PID@HOST."""
    lease_expires_at: datetime | None
    budgets: list[BudgetReport]
    projections: list[ProjectionReport]
    reactions: list[ReactionReport]
    review: ReviewReport


class FeedList(Report, frozen=True):
    feeds: list[FeedStatus]


type Figure = int | float | str | bool | None


class Status(StrEnum):
    PENDING = "pending"
    APPROVED = "approved"
    REJECTED = "rejected"
    # By the code that submitted it, which has no more need of an answer.
    WITHDRAWN = "withdrawn"


class Kind(StrEnum):
    EXTRACTION = "extraction"
    # The source sent a known ID with other content, which is the item's document.
    CONFLICT = "conflict"
    # A reaction's start or signal was refused, or is in doubt. The item's document is the event.
    UNDELIVERED = "undelivered"


class Sum(Report, frozen=True):
    """A rule that approved figures must meet: the figure `total` is the sum of `parts`."""

    total: str
    parts: list[str]


class Decision(Report, frozen=True):
    decided_at: datetime
    actor: str
    note: str
    figures: dict[str, Figure]
    """As approved, with any corrections. Empty otherwise."""


class Item(Report, frozen=True):
    id: str
    feed: str
    kind: Kind
    status: Status
    submitted_at: datetime
    subject: str
    reason: str
    document: str | None
    """Its digest. None only if the document could not be had."""
    page: int | None = None
    image: str | None = None
    """The digest of that page's picture."""
    figures: dict[str, Figure] = msgspec.field(default_factory=dict)
    """As extracted."""
    sums: list[Sum] = msgspec.field(default_factory=list)
    required: list[str] = msgspec.field(default_factory=list)
    """The figures without which it cannot be approved."""
    numbers: list[str] = msgspec.field(default_factory=list)
    """The figures that must be numbers, besides those that were read as such or are in a sum."""
    dates: list[str] = msgspec.field(default_factory=list)
    """The figures that must be days. An approval has them as 2023-12-31."""
    decision: Decision | None = None


class ReviewPage(Report, frozen=True):
    items: list[Item]
    next_after: str | None
    """Pass it as `after` for the next page."""


class Document(Report, frozen=True):
    digest: str
    media_type: str
    content: bytes
