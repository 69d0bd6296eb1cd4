"""Tables and queries, written once. `sqlite.py` and `postgres.py` hold only what differs."""

import os

from perdure.store.database import Database


async def open_database(target: str | os.PathLike[str]) -> Database:
    """Open a SQLite path, ":memory:" or a PostgreSQL URL, and bring its schema up to date."""
    target = os.fspath(target)
    # Each driver is imported only when used, to keep start-up quick.
    if target.startswith(("postgresql://", "postgres://")):
        from perdure.store.postgres import Postgres

        return await Postgres.open(target)
    from perdure.store.sqlite import Sqlite

    return await Sqlite.open(target)
