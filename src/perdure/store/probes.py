"""Trying out what the engine relies on in a database, rather than trusting its settings."""

import asyncio
import fcntl
import os
import shutil
import sys
import tempfile

from perdure.store import is_postgres, schema
from perdure.store.database import Database, Plan, change, fetch

MEMORY = ":memory:"
SYNCHRONOUS_FULL = 2
# It exits with 0 only if it is refused the lock.
_CONTENDER = """import fcntl, sys
try: fcntl.lockf(open(sys.argv[1], "r+"), fcntl.LOCK_EX | fcntl.LOCK_NB)
except (BlockingIOError, PermissionError): sys.exit(0)
sys.exit(1)"""


def kind_of(database: Database) -> str:
    return kind_at(database.name)


def kind_at(target: str) -> str:
    return "postgresql" if is_postgres(target) else "sqlite"


def is_file(database: Database) -> bool:
    return kind_of(database) == "sqlite" and database.name != MEMORY


def write_and_undo(nonce: int) -> Plan[None]:
    yield from change("INSERT INTO nodes VALUES ($1, 0, $2)", nonce, b"")
    yield from change("DELETE FROM nodes WHERE id = $1", nonce)


async def unsafe_settings(database: Database) -> list[str]:
    """Those by which a commit could be lost in a power cut, as a write finds them."""
    return await database.write(_postgres_faults() if is_postgres(database.name) else _faults())


def free_bytes(database: Database) -> int:
    return shutil.disk_usage(os.path.dirname(database.name)).free


async def locks_exclude(database: Database, nonce: int) -> bool:
    """Take a lock, and see whether another session or process is refused it."""
    if is_postgres(database.name):
        take = "SELECT pg_try_advisory_xact_lock($1)"
        async with database.transaction() as run:
            [(first,)] = await run(fetch(take, nonce))
            [(second,)] = await database.read(fetch(take, nonce))
        return bool(first and not second)
    # On a file beside it, since closing a handle on the database would drop SQLite's own locks.
    with tempfile.NamedTemporaryFile(dir=os.path.dirname(database.name), prefix=".probe") as file:
        fcntl.lockf(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
        command = (sys.executable, "-I", "-S", "-c", _CONTENDER, file.name)
        return await (await asyncio.create_subprocess_exec(*command)).wait() == 0


def _faults() -> Plan[list[str]]:
    [(level,)] = yield from fetch("PRAGMA synchronous")
    return [] if level >= SYNCHRONOUS_FULL else [f"synchronous is {level}, not FULL"]


def _postgres_faults() -> Plan[list[str]]:
    rows = yield from fetch(
        "SELECT name || ' is off' FROM unnest(ARRAY['fsync', 'synchronous_commit']) name"
        " WHERE current_setting(name) = 'off'"
        " UNION ALL SELECT 'the table ' || name || ' is unlogged' FROM unnest($1::text[]) name"
        " WHERE (SELECT relpersistence FROM pg_class WHERE oid = to_regclass(name)) <> 'p'",
        schema.tables(),
    )
    return [fault for (fault,) in rows]
