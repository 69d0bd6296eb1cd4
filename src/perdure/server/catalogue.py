"""Every operation that a server offers. Importing a module registers its operations."""

import importlib

from perdure.operator import operations

for _module in [
    "feeds.health",
    "feeds.recovery",
    "feeds.routes",
    "isir.recovery",
    "isir.routes",
    "operator.routes",
    "server.metrics",
    "server.openapi",
]:
    importlib.import_module(f"perdure.{_module}")

OPERATIONS = operations.OPERATIONS
