"""A handler for each method of the protocol: it checks the request, runs a rule, and replies."""

from perdure.engine.calls import activities, cluster, executions, messages, workers  # noqa: F401
from perdure.engine.calls.registry import HANDLERS, handler_of

__all__ = ["HANDLERS", "handler_of"]
