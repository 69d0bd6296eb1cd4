"""Fail-closed feeds: an outside stream of events is copied to a replica, and all else is derived.

A `feed` declares a source, `projectors` and `reactions`. Its `poller`, under one of the `leases`,
appends to the `replica`. Projectors fill `tables`, stored as `generations` and read in `views`.
"""

from perdure.feeds.budgets import Budget, Limit
from perdure.feeds.documents import Document, Documents, Notes
from perdure.feeds.events import (
    Batch,
    Corrupt,
    Event,
    LeaseLost,
    Source,
    SourceError,
    Stopped,
    Unknown,
)
from perdure.feeds.feed import Archive, Feed
from perdure.feeds.poller import Poller
from perdure.feeds.projectors import Projector
from perdure.feeds.reactions import Action, signal, signal_with_start, start
from perdure.feeds.replica import Events
from perdure.feeds.review import Item, ReviewQueue, Status, Sum
from perdure.feeds.status import FeedStatus
from perdure.feeds.tables import Draft, Table
from perdure.feeds.views import Doubt, Freshness, View

__all__ = [
    "Action",
    "Archive",
    "Batch",
    "Budget",
    "Corrupt",
    "Document",
    "Documents",
    "Doubt",
    "Draft",
    "Event",
    "Events",
    "Feed",
    "FeedStatus",
    "Freshness",
    "Item",
    "LeaseLost",
    "Limit",
    "Notes",
    "Poller",
    "Projector",
    "ReviewQueue",
    "Source",
    "SourceError",
    "Status",
    "Stopped",
    "Sum",
    "Table",
    "Unknown",
    "View",
    "signal",
    "signal_with_start",
    "start",
]
