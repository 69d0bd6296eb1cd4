"""The processes that share the database, and which of them is the scheduler."""

from typing import Any

from perdure.core.time import SECOND
from perdure.engine.identity import describe_node
from perdure.engine.members import STALE_AFTER
from perdure.operator.desk import Desk
from perdure.operator.reports import moment, moment_if_any
from perdure.operator.reports.nodes import NodeList, NodeReport

# The `durable-workflow` package's Client looks for these before it sends a query or an update.
_WAIT_FOR = {"wait_for": {"canonical_values": ["accepted", "completed"]}}
_OFFERS = {
    "worker_protocol": {"server_capabilities": {"query_tasks": True}},
    "control_plane": {"request_contract": {"operations": {"update": {"fields": _WAIT_FOR}}}},
}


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


async def cluster_info(desk: Desk) -> dict[str, Any]:
    """Describe this node: its version, topology and wake-ups, and who holds scheduler duty."""
    return await describe_node(desk.node) | _OFFERS
