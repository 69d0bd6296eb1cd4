"""The real parts that tests run against: PostgreSQL, and `perdure serve` as a process."""

from tests.harness.machine import free_port, missing
from tests.harness.postgres import Postgres
from tests.harness.server import Server
from tests.harness.waiting import eventually

__all__ = ["Postgres", "Server", "eventually", "free_port", "missing"]
