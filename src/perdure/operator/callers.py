"""Who a token stands for."""

from perdure.operator.desk import Desk
from perdure.operator.reports import moment
from perdure.operator.reports.nodes import CallerReport


async def describe_caller(desk: Desk) -> CallerReport:
    """Give the token's name, role and namespaces, and the time by the engine's clock."""
    now, token = moment(desk.node.clock.now()), desk.caller.credential
    if token is None:
        return CallerReport(None, None, None, now)
    scope = None if token.namespaces is None else sorted(token.namespaces)
    return CallerReport(token.name, str(token.role), scope, now)
