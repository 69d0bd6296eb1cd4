"""A full disk still answers reads, so only a commit can tell that the engine is not ready."""

import pytest

from perdure.api.errors import Unavailable
from perdure.engine import node
from perdure.store.database import change, fetch
from tests.workflows.wire import encode, new_id

NO_ROOM = (
    "CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql"
    " AS 'BEGIN RAISE disk_full USING MESSAGE = ''the disk is full''; END'",
    "CREATE TRIGGER no_room BEFORE INSERT ON events EXECUTE FUNCTION no_room()",
)


async def test_a_commit_without_room_makes_the_engine_unready(wire, database, caplog, monkeypatch):
    write, is_postgres = wire.node.database.write, "://" in database
    start = {"workflow_id": new_id(), "input": encode("x" * 500_000)}
    for statement in NO_ROOM if is_postgres else ["PRAGMA max_page_count = 1"]:
        await write(fetch(statement))
    for _ in range(2):
        with pytest.raises(Unavailable, match="disk is full"):
            await wire.start(**start)
        with pytest.raises(Unavailable, match="disk is full"):
            await wire.engine.check()
    assert caplog.messages.count("commit_failed") == 1

    monkeypatch.setattr(node, "FULL_FOR_S", 0)
    with pytest.raises(Unavailable):
        await wire.start(**start)
    await wire.engine.check()
    undo = "DROP TRIGGER no_room ON events" if is_postgres else "PRAGMA max_page_count = 100000"
    await write(change(undo))
    assert await (await wire.start(**start)).status() == "RUNNING"
