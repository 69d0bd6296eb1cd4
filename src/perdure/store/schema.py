"""Numbered migrations. The schema's version is the number of the last one applied."""

import re
from collections.abc import Mapping
from enum import Enum, auto
from functools import cache
from importlib.resources import files
from string import Template

from perdure.api.errors import OutdatedSchema, UnusableDatabase
from perdure.store.database import Plan, change, fetch

VERSION_TABLE = "perdure_migrations"


class Leave(Enum):
    """What opening a database may do to it."""

    # Neither of the others. Nodes of an older release may be running on it.
    USE = auto()
    CREATE = auto()
    CREATE_OR_MIGRATE = auto()

    def check(self, name: str, found: int) -> None:
        if not found and self is Leave.USE:
            raise UnusableDatabase(f"{name} holds no Perdure database; check --db")
        if 0 < found < (known := len(migrations())) and self is not Leave.CREATE_OR_MIGRATE:
            raise OutdatedSchema(
                f"the schema of {name} is at version {found}, and this release has {known}:"
                " run `perdure migrate`, or use the release that its nodes run"
            )


def migrations() -> list[str]:
    folder = files("perdure.store") / "migrations"
    return [file.read_text("utf-8") for file in sorted(folder.iterdir(), key=lambda f: f.name)]


@cache
def latest() -> int:
    return len(migrations())


def tables() -> list[str]:
    return re.findall(r"^CREATE TABLE (\w+)", "\n".join(migrations()), re.MULTILINE)


def inspect(name: str, list_tables: str) -> Plan[int]:
    """Return the schema's version, or zero if the database is empty. Writes nothing."""
    tables = {table for (table,) in (yield from fetch(list_tables))}
    if not tables:
        return 0
    if VERSION_TABLE not in tables:
        some = ", ".join(sorted(tables)[:3])
        raise UnusableDatabase(f"{name} is not a Perdure database: it holds other tables ({some})")
    found = yield from applied()
    if found > (known := len(migrations())):
        raise UnusableDatabase(
            f"{name} was written by a newer release of Perdure: its schema is at version {found},"
            f" and this release knows up to {known}. Upgrade Perdure to open it."
        )
    return found


def applied() -> Plan[int]:
    [(found,)] = yield from fetch(f"SELECT coalesce(max(version), 0) FROM {VERSION_TABLE}")
    return int(found)


def migrate(name: str, list_tables: str, dialect: Mapping[str, str]) -> Plan[None]:
    """Apply what is missing. The caller holds a lock, as several processes may start at once."""
    found = yield from inspect(name, list_tables)
    yield from change(f"CREATE TABLE IF NOT EXISTS {VERSION_TABLE} (version BIGINT PRIMARY KEY)")
    for version, script in enumerate(migrations()[found:], start=found + 1):
        for statement in Template(script).substitute(dialect).split(";\n"):
            if statement.strip():
                yield from change(statement)
        yield from change(f"INSERT INTO {VERSION_TABLE} VALUES ($1)", version)
