"""The engine: it runs the core's rules against the store, and finds the work that is due."""

from perdure.engine.clock import Clock
from perdure.engine.engine import Engine
from perdure.engine.node import Caller, Settings

__all__ = ["Caller", "Clock", "Engine", "Settings"]
