"""A client that keeps starting the same workflow must not fill the disk."""

import os
from contextlib import closing

import apsw
import pytest

from tests.faults import scaled
from tests.faults.crowd import in_parallel
from tests.workflows.wire import Wire, encode, refused

# Two of PostgreSQL's pages, for a server's own housekeeping. The request IDs alone are more.
SLACK_BYTES = 16 * 1024


@pytest.fixture
def stored_bytes(backend, database, request):
    def in_postgres():
        # Every table and index that initdb did not make, without the maps that vacuum adds.
        # The tallies of the two real starts, and the node's own row, are written a moment later.
        query = (
            "SELECT sum(pg_relation_size(oid)) FROM pg_class"
            " WHERE oid >= 16384 AND relname !~ '^(tallies|nodes)'"
        )
        return request.getfixturevalue("postgres").execute(query, database)[0][0]

    def in_sqlite():
        with closing(apsw.Connection(database, apsw.SQLITE_OPEN_READONLY)) as connection:
            return connection.pragma("page_count") * connection.pragma("page_size")

    return in_postgres if backend == "postgres" else in_sqlite


async def test_rejected_duplicates_store_nothing(own_server, stored_bytes, queue):
    wire = Wire(await own_server.connect(), queue)
    finished, running = await wire.start(), await wire.start()
    await finished.terminate()
    before = stored_bytes()

    async def start_again(run):
        with refused("ALREADY_EXISTS"):
            await wire.start(
                workflow_id=run.id,
                workflow_id_reuse_policy="WORKFLOW_ID_REUSE_POLICY_REJECT_DUPLICATE",
                input=encode(os.urandom(1024)),  # Which no compression could hide.
            )

    await in_parallel(start_again, [finished, running] * scaled(500))

    assert 0 < stored_bytes() <= before + SLACK_BYTES
