"""What a node says about itself. It names no URL, as those may hold passwords."""

import asyncio
import os
import socket
from datetime import UTC, datetime

from perdure.api.errors import Unavailable
from perdure.api.release import VERSION
from perdure.core.time import SECOND
from perdure.engine.node import Node

PATIENCE_S = 2


async def describe_node(node: Node) -> dict[str, object]:
    """The body of `/api/cluster/info`. It is there during a database's outage too."""
    wakeups = node.wakeups.status
    return {
        "server_id": f"{os.getpid()}@{socket.gethostname()}",
        "version": VERSION,
        "topology": node.topology.describe(),
        "scheduler": await describe_duty(node),
        "wake_ups": {
            "channel": wakeups.channel,
            "status": "warning" if wakeups.problem else "ok",
            "peers": wakeups.peers,
        },
    }


async def describe_duty(node: Node) -> dict[str, object]:
    try:
        lease, is_ours = await asyncio.wait_for(node.duty.holder(), PATIENCE_S)
    except Unavailable, TimeoutError:
        return {"available": False, "reason": "the database does not answer"}
    expiry = datetime.fromtimestamp(lease.expires_at / SECOND, UTC)
    return {
        "available": True,
        "offered_here": node.duty.offered,
        "held_here": is_ours,
        "holder": f"{lease.pid}@{lease.host}" if lease.term else None,
        "lease_expires_at": expiry.isoformat(timespec="milliseconds") if lease.term else None,
    }
