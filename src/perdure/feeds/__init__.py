"""Fail-closed feeds: an outside stream of events is copied to a replica, and all else is derived.

A `feed` declares a source, `projectors` and `reactions`. Its `poller`, under one of the `leases`,
appends to the `replica`. Projectors fill `tables`, stored as `generations` and read in `views`.
A name loads when it is used, so that a command which only asks a server loads no engine.
"""

lazy from perdure.feeds.budgets import Budget, Limit
lazy from perdure.feeds.documents import Documents, Notes
lazy from perdure.feeds.events import (
    Batch,
    Corrupt,
    Event,
    LeaseLost,
    Source,
    SourceError,
    Stopped,
    Unknown,
)
lazy from perdure.feeds.feed import Archive, Feed
lazy from perdure.feeds.poller import Poller
lazy from perdure.feeds.projectors import Projector
lazy from perdure.feeds.reactions import Action, signal, signal_with_start, start
lazy from perdure.feeds.replica import Events
lazy from perdure.feeds.reports import Document, Doubt, FeedStatus, Freshness, Item, Status, Sum
lazy from perdure.feeds.review import ReviewQueue
lazy from perdure.feeds.tables import Draft, Table
lazy from perdure.feeds.views import View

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
