"""Tables and queries, written once. `sqlite.py` and `postgres.py` hold only what differs."""

import os
import re

from perdure.api.errors import UnusableDatabase
from perdure.store.database import Database
from perdure.store.schema import Leave
lazy from perdure.store.postgres import Postgres
lazy from perdure.store.sqlite import Sqlite


def is_postgres(target: str) -> bool:
    return target.startswith(("postgresql://", "postgres://"))


async def open_database(
    target: str | os.PathLike[str], leave: Leave = Leave.CREATE_OR_MIGRATE
) -> Database:
    """Open a SQLite path, ":memory:" or a PostgreSQL URL, with its schema up to date."""
    target = os.fspath(target)
    if leave is Leave.USE and is_missing_file(target):
        raise UnusableDatabase(f"there is no database at {os.path.abspath(target)}; check --db")
    # Each driver is imported only when used, to keep start-up quick.
    if is_postgres(target):
        return await Postgres.open(target, leave)
    _refuse_connection_string(target)
    return await Sqlite.open(target, leave)


def is_missing_file(target: str) -> bool:
    """Whether opening `target` would make a new SQLite database."""
    _refuse_connection_string(target)
    path = os.path.expanduser(target)
    return "://" not in target and not (os.path.exists(path) and os.path.getsize(path))


def _refuse_connection_string(target: str) -> None:
    """Taken for a path, its password would name a file, and show in logs and errors."""
    if "://" not in target and re.search(r"(^|[\s;])(password|host)\s*=|:.*@", target, re.I):
        raise UnusableDatabase(
            "write a PostgreSQL database as postgresql://user:password@host/name"
        )
