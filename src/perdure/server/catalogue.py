"""Every operation that a server offers. Importing a module registers its operations."""

import importlib

from perdure.operator import operations

for _module in [
    "feeds.health",
    "feeds.operations",
    "feeds.recovery",
    "isir.lookup",
    "isir.recovery",
    "operator.attributes",
    "operator.builds",
    "operator.callers",
    "operator.doctor",
    "operator.health",
    "operator.namespaces",
    "operator.projections",
    "operator.queue_controls",
    "operator.queues",
    "operator.repair",
    "operator.retention",
    "operator.nodes",
    "operator.runs.commands",
    "operator.runs.details",
    "operator.runs.contracts",
    "operator.runs.export",
    "operator.runs.history",
    "operator.runs.listing",
    "operator.runs.timeline",
    "operator.runs.why",
    "operator.schedules",
    "operator.series",
    "operator.stats",
    "operator.workers",
    "server.metrics",
    "server.openapi",
]:
    importlib.import_module(f"perdure.{_module}")

OPERATIONS = operations.OPERATIONS
