"""A module for each part of the console. Importing one registers its pages and actions."""

from perdure.server.console.pages import feeds, fleet, overview, queues, runs, schedules, workflows
from perdure.server.console.routing import PUBLIC, ROLES

__all__ = [
    "PUBLIC",
    "ROLES",
    "feeds",
    "fleet",
    "overview",
    "queues",
    "runs",
    "schedules",
    "workflows",
]
