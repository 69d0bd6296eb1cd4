"""`perdure migrate`."""

from perdure.cli.databases import on_database
from perdure.cli.options import Db, Json
from perdure.cli.printing import print_json
from perdure.cli.targets import DEFAULT_DB
lazy from perdure.store import schema
lazy from perdure.store.database import Database


def migrate(*, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Create the tables, or bring them up to date, without starting a node.

    A node does this as it starts. Run it first to keep a long migration out of a rollout.

    It can also run as a database user with more rights than the nodes have.
    """

    async def work(database: Database) -> tuple[str, int]:  # Opening it has done the work.
        return database.name, await database.read(schema.applied())

    name, version = on_database(db, work, schema.Leave.CREATE_OR_MIGRATE)
    if json:
        print_json({"database": name, "schema_version": version})
    else:
        print(f"{name} is up to date, with its schema at version {version}.")
