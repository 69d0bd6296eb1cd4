"""Backing up a database in use, and restoring it."""

import asyncio
import json
import re
import subprocess
import sys
from contextlib import AsyncExitStack
from pathlib import Path

import pytest

from perdure.api.errors import FailedPrecondition, InvalidArgument, NotFound, PerdureError
from perdure.core.credentials import Credential, Role
from perdure.engine import Engine
from perdure.operator import backups, recovery
from perdure.operator.backups import back_up
from perdure.operator.desk import LocalOperator
from perdure.operator.recovery import Part, recovery_evidence
from perdure.operator.restores import rehearse, restore
from perdure.operator.routes import create_namespace, read_health
from perdure.store import dumps, epochs, schema
from perdure.store.database import fetch
from tests.upkeep.conftest import Bench
from tests.workflows.commands import activity, complete, timer


@pytest.fixture
def empty(backend, request, tmp_path):
    if backend == "postgres":
        return request.getfixturevalue("postgres").create_database()
    (tmp_path / "new").mkdir()
    return str(tmp_path / "new" / "restored ž.db")


@pytest.fixture
def folder(tmp_path):
    return tmp_path / "backups" / "it's monday"


@pytest.fixture
async def reopen(queue):
    async with AsyncExitStack() as stack:

        async def reopen(database):
            engine = await Engine.open(database)
            stack.push_async_callback(engine.close)
            return Bench(engine, queue)

        yield reopen


@pytest.fixture
async def filed(reopen, tmp_path):
    """For what does not depend on the store."""
    return await reopen(str(tmp_path / "live.db"))


async def tables_in(target):
    site = dumps.site_of(target)
    if site.kind == "sqlite":
        return list(Path(target).parent.iterdir())
    return await site.peek(fetch(site.list_tables))


async def test_restored_runs_go_on_and_earlier_tokens_are_void(
    bench, database, empty, folder, reopen
):
    paying = await bench.begin(activity(bench))
    old_activity = await bench.poll_activity()
    thinking = await bench.start()
    old_task = await bench.poll()
    damaged = await bench.begin(timer())
    await bench.lose("pending", damaged)
    await bench.lose("summaries", damaged)
    acknowledged = []

    async def traffic(wire):
        while not backing_up.done():
            acknowledged.append((await wire.begin(complete())).run_id)
            await asyncio.sleep(0.005)

    backing_up = asyncio.ensure_future(back_up(database, folder))
    made, _ = await asyncio.gather(backing_up, traffic(bench.sibling()))
    late = await bench.sibling().start()
    result = await restore(folder, empty)

    assert result.ok, result
    said = {step.name: step.message for step in result.record.steps}
    assert "rebuilt: 1" in said["projections"] and "repaired: 1" in said["repair"]
    assert said["history_export"].startswith("exported")
    restored = await reopen(empty)
    versions = "SELECT version FROM workflows"
    assert not set(await bench.rows(versions)) & set(await restored.rows(versions))
    assert not await restored.warnings()
    for stale in (restored.complete_activity(old_activity), restored.respond(old_task)):
        with pytest.raises(NotFound):
            await stale
    with pytest.raises(NotFound):
        await restored.run(late.id).describe()
    assert (await restored.step(complete())).workflow_execution.workflow_id == thinking.id
    again = await restored.poll_activity()
    await restored.complete_activity(again)
    await restored.step(complete())
    assert (again.attempt, await restored.run(paying.id).status()) == (1, "COMPLETED")
    there = await recovery_evidence(await restored.desk())
    assert (there.last_restore, there.last_backup) == (result.record, made.manifest.record)
    assert {(each,) for each in acknowledged} <= set(await bench.rows("SELECT run_id FROM runs"))
    with pytest.raises(FailedPrecondition, match="only into an empty"):
        await restore(folder, database)
    assert await late.status() == "RUNNING"


async def test_backup_leaves_this_process_its_locks_on_the_file(filed, folder):
    """Were they dropped, the last other process to close would delete the log in use."""
    path = filed.node.database.name
    await back_up(path, folder)

    script = f"import apsw; apsw.Connection({path!r}).execute('SELECT * FROM runs').fetchall()"
    subprocess.run([sys.executable, "-c", script], check=True)

    await filed.start()


async def test_damaged_backup_is_refused_before_anything_is_written(filed, folder, tmp_path):
    await back_up(filed.node.database.name, folder)
    assert folder.stat().st_mode & 0o077 == 0
    subprocess.run(["sha256sum", "--check", "--quiet", "SHA256SUMS"], cwd=folder, check=True)
    (target := tmp_path / "new").mkdir()

    for file in list(folder.iterdir()):
        whole = file.read_bytes()
        flipped = whole[:-20] + bytes([whole[-20] ^ 1]) + whole[-19:]
        for damage in (flipped, whole[: len(whole) // 2], b"", None):
            file.unlink() if damage is None else file.write_bytes(damage)
            with pytest.raises(FailedPrecondition, match="damaged or incomplete"):
                await restore(folder, str(target / "perdure.db"))
        file.write_bytes(whole)

    assert not list(target.iterdir())


async def test_restore_that_fails_halfway_leaves_the_target_empty(bench, database, empty, folder):
    await bench.start()
    await back_up(database, folder)
    site = dumps.site_of(empty)
    whole = (folder / site.file_name).read_bytes()
    (cut := folder.parent / "cut").write_bytes(whole[: 600 if site.kind == "sqlite" else -300])

    def failing():
        yield from epochs.begin(7)
        raise FailedPrecondition("the power went")

    for file, finish in ((cut, epochs.begin(7)), (folder / site.file_name, failing())):
        with pytest.raises(PerdureError):
            await site.load(file, finish)
        assert not await tables_in(empty)

    assert (await restore(folder, empty)).ok


async def test_failed_backup_leaves_nothing_and_is_not_recorded(filed, folder, monkeypatch):
    def no_space(*paths):
        raise OSError(28, "No space left on device")

    monkeypatch.setattr("perdure.store.dumps.flush", no_space)

    with pytest.raises(FailedPrecondition, match="No space left"):
        await back_up(filed.node.database.name, folder)

    assert not list(folder.parent.iterdir())
    assert (await recovery_evidence(await filed.desk())).last_backup is None


async def test_a_part_can_fail_a_rehearsal(filed, folder, monkeypatch):
    async def verify(engine):
        raise FailedPrecondition("a page is missing")

    part = Part(name="scans", verify=verify)
    monkeypatch.setitem(recovery.PARTS, "scans", part)
    live = filed.node.database.name
    await back_up(live, folder)

    result = await rehearse(folder, live, None)

    assert not result.ok
    assert [step.message for step in result.record.steps if not step.ok] == ["a page is missing"]
    assert (await recovery_evidence(await filed.desk())).last_restore_rehearsal is None


async def test_a_token_sees_only_its_own_namespaces_steps_of_a_rehearsal(filed, folder):
    await filed.start()
    await filed.operator(create_namespace, "acme")
    await back_up(live := filed.node.database.name, folder)
    await rehearse(folder, live, None)

    async def seen_by(namespaces):
        token = Credential("1", "ann", Role.READER, namespaces, b"", 0)
        health = await LocalOperator(filed.engine, "acme", token)(read_health)
        return {step.namespace for step in health.recovery.last_restore_rehearsal.steps}

    assert await seen_by(frozenset({"acme"})) == {"acme"}
    assert await seen_by(None) == {None, "default", "acme"}


async def test_mistakes_get_one_clear_line(filed, folder, tmp_path, reopen):
    live, typo = filed.node.database.name, tmp_path / "typo.db"
    await back_up(live, folder)
    stranger = (await reopen(str(tmp_path / "other.db"))).node.database.name
    (tmp_path / "left.db-wal").touch()

    for attempt, message in [
        (back_up(str(typo), tmp_path / "b"), "there is no database"),
        (back_up(live, folder), "give each backup a new name"),
        (back_up(":memory:", tmp_path / "b"), "path of a SQLite file"),
        (restore(tmp_path / "b", str(typo)), "there is no backup folder"),
        (restore(folder, str(tmp_path / "left.db")), "left of another database"),
        (restore(folder, "postgresql://127.0.0.1:1/x"), "sqlite backup cannot be restored"),
        (rehearse(folder, stranger, None), "and not of"),
        (rehearse(folder, live, live), "only into an empty"),
    ]:
        with pytest.raises(PerdureError, match=message):
            await attempt

    assert not typo.exists() and not (tmp_path / "b").exists()


async def test_backup_does_not_migrate_and_a_restore_does(filed, folder, tmp_path, monkeypatch):
    scripts = [*schema.migrations(), "CREATE TABLE later (id BIGINT)"]
    monkeypatch.setattr(schema, "migrations", lambda: scripts)
    monkeypatch.setattr(schema, "latest", lambda: len(scripts))
    live, target = filed.node.database.name, str(tmp_path / "new.db")

    made = await back_up(live, folder)

    assert (made.recorded, made.manifest.schema_version) == (False, len(scripts) - 1)
    assert (await restore(folder, target)).ok
    found = [await dumps.site_of(each).peek(schema.applied()) for each in (live, target)]
    assert found == [len(scripts) - 1, len(scripts)]
    await back_up(target, newer := tmp_path / "newer")
    monkeypatch.undo()
    with pytest.raises(FailedPrecondition, match="newer release"):
        await backups.check(newer)


async def test_a_url_with_server_settings_is_backed_up(postgres, folder, reopen):
    url = postgres.create_database() + "?statement_timeout=5000&search_path=public,%20perdure"
    await reopen(url)

    await back_up(url, folder)

    assert (folder / "database.dump").stat().st_size


async def test_password_is_in_no_command_line_and_no_file(postgres, folder, reopen, monkeypatch):
    url = postgres.create_database().replace("perdure@", "perdure:s3%40cret@")
    await reopen(url)
    calls, run = [], subprocess.run
    monkeypatch.setattr(
        subprocess, "run", lambda c, **o: calls.append((c, o["env"])) or run(c, **o)
    )

    await back_up(url + "?password=s3%40cret&application_name=a", folder)

    [(command, environment)] = calls
    assert environment["PGPASSWORD"] == "s3@cret"
    assert "cret" not in " ".join(command) + (folder / "manifest.json").read_text()
    with pytest.raises(InvalidArgument, match="--into"):
        await rehearse(folder, url, None)


async def test_commands(filed, folder, tmp_path, cli):
    live = "--db", filed.node.database.name

    assert "Backed up" in await cli("backup", folder, *live)
    assert "Health now shows" in await cli("rehearse-restore", folder, *live)
    assert "Before traffic returns" in await cli("restore", folder, "--db", tmp_path / "new.db")

    evidence = await recovery_evidence(await filed.desk())
    assert evidence.last_restore_rehearsal.duration_ms > 0
    assert evidence.last_restore_rehearsal.backup_taken_at == evidence.last_backup.taken_at
    manifest = json.loads((folder / "manifest.json").read_text())
    assert manifest["size_bytes"] == (folder / "database.sqlite").stat().st_size


def test_an_epoch_knows_every_version_and_term():
    tables = re.findall(r"CREATE TABLE (\w+) \((.*?)\n\)", "".join(schema.migrations()), re.DOTALL)

    for column, known in (("version", epochs.VERSIONED), ("term", epochs.LEASED)):
        assert {name for name, columns in tables if f" {column} BIGINT" in columns} == set(known)
