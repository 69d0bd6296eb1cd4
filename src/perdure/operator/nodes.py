"""The processes that share the database, and which of them is the scheduler."""

from datetime import datetime
from typing import Any, Literal

from perdure.core.time import SECOND
from perdure.engine.identity import describe_node
from perdure.engine.members import STALE_AFTER
from perdure.operator.operations import ANY_NODE, Desk, operation
from perdure.operator.reports import Report, moment, moment_if_any

# The `durable-workflow` package's Client looks for these before it sends a query or an update.
_WAIT_FOR = {"wait_for": {"canonical_values": ["accepted", "completed"]}}
_OFFERS = {
    "worker_protocol": {"server_capabilities": {"query_tasks": True}},
    "control_plane": {"request_contract": {"operations": {"update": {"fields": _WAIT_FOR}}}},
}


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


@operation("GET /api/cluster/nodes", "GET /waterline/api/nodes", served_by=ANY_NODE, node_wide=True)
async def list_nodes(desk: Desk) -> NodeList:
    """List the servers and embedded engines that have the database open."""
    node = desk.node
    members = await node.members.all()
    lease, _ = await node.duty.holder()
    now = node.clock.now()
    nodes = [
        NodeReport(
            f"{each.pid}@{each.host}",
            "live" if each.seen_at > now - STALE_AFTER else "stale",
            each.version,
            each.shape,
            each.process_class,
            list(each.roles),
            (each.host, each.pid) == (lease.host, lease.pid) and "scheduler" in each.roles,
            each.id == node.members.me,
            moment(each.started_at),
            moment(each.seen_at),
        )
        for each in members
    ]
    holder = f"{lease.pid}@{lease.host}" if lease.term else None
    return NodeList(nodes, STALE_AFTER // SECOND, holder, moment_if_any(lease.expires_at))


@operation("GET /api/cluster/info", served_by=ANY_NODE, node_wide=True)
async def cluster_info(desk: Desk) -> dict[str, Any]:
    """Describe this node: its version, topology and wake-ups, and who holds scheduler duty."""
    return await describe_node(desk.node) | _OFFERS
