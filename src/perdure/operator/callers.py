"""Who a token stands for."""

from datetime import datetime

from perdure.operator.operations import ANY_NODE, Desk, operation
from perdure.operator.reports import Report, moment


class CallerReport(Report, frozen=True):
    # Both are null on a node that asks for no token.
    name: str | None
    role: str | None
    # Null is every namespace.
    namespaces: list[str] | None
    server_time: datetime


@operation("GET /api/whoami", served_by=ANY_NODE, node_wide=True)
async def describe_caller(desk: Desk) -> CallerReport:
    """Give the token's name, role and namespaces, and the time by the engine's clock."""
    now, token = moment(desk.node.clock.now()), desk.caller.credential
    if token is None:
        return CallerReport(None, None, None, now)
    scope = None if token.namespaces is None else sorted(token.namespaces)
    return CallerReport(token.name, str(token.role), scope, now)
