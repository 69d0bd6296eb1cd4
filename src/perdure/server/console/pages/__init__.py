"""A module for each part of the console. Importing one registers its pages and actions."""

from perdure.server.console.pages import overview, schedules
from perdure.server.console.routing import PUBLIC, ROLES

__all__ = ["PUBLIC", "ROLES", "overview", "schedules"]
