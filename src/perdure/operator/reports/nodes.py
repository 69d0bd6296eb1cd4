"""The processes that share the database, and who is asking one of them."""

from datetime import datetime
from typing import Literal

from perdure.operator.reports import Report


class NodeReport(Report, frozen=True):
    server_id: str
    status: Literal["live", "stale"]
    version: str
    shape: str
    process_class: str | None
    roles: list[str]
    is_scheduler: bool
    # It is the one that gave this answer.
    is_this_node: bool
    started_at: datetime
    last_seen_at: datetime


class NodeList(Report, frozen=True):
    nodes: list[NodeReport]
    stale_after_seconds: int
    # The `server_id` of the last process to take scheduler duty. Null if it has resigned.
    scheduler: str | None
    scheduler_lease_expires_at: datetime | None


class CallerReport(Report, frozen=True):
    # Both are null on a node that asks for no token.
    name: str | None
    role: str | None
    # Null is every namespace.
    namespaces: list[str] | None
    server_time: datetime
