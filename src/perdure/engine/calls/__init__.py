"""A handler for each method of the protocol: it checks the request, runs a rule, and replies."""

from perdure.engine.calls import (  # noqa: F401
    activities,
    batches,
    cluster,
    deployments,
    executions,
    heartbeats,
    interventions,
    messages,
    namespaces,
    polls,
    queues,
    schedules,
    search,
    workers,
)
from perdure.engine.calls.registry import HANDLERS, handler_of

__all__ = ["HANDLERS", "handler_of"]
