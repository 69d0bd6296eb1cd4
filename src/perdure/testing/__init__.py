"""For testing workflows: an engine in memory whose clock skips, and replay of old histories."""

from perdure.testing.environment import Environment, environment
from perdure.testing.replay import replay

__all__ = ["Environment", "environment", "replay"]
