"""A newer release's short commands leave a database as its running nodes need it."""

import sqlite3

import pytest

from perdure.api.errors import OutdatedSchema, UnusableDatabase
from perdure.store import dumps, schema


@pytest.fixture
def upgrade(monkeypatch):
    def upgrade():
        scripts = [*schema.migrations(), "CREATE TABLE later (id BIGINT)"]
        monkeypatch.setattr(schema, "migrations", lambda: scripts)
        monkeypatch.setattr(schema, "latest", lambda: len(scripts))

    return upgrade


async def test_only_migrate_migrates(database, upgrade, cli):
    there, old = ("--db", database), schema.latest()
    await cli("migrate", *there)
    upgrade()
    for words in (
        ("workflow", "list"),
        ("token", "list"),
        ("token", "create", "ann", "--role", "admin"),
    ):
        with pytest.raises(OutdatedSchema, match="run `perdure migrate`"):
            await cli(*words, *there)
    [probe] = (await cli("doctor", "--json", *there, status=1))["probes"]
    assert (probe["name"], probe["status"]) == ("schema_version", "error")
    assert await dumps.site_of(database).peek(schema.applied()) == old
    await cli("migrate", *there)
    await cli("doctor", *there)


async def test_a_rehearsal_before_an_upgrade_leaves_the_live_schema(upgrade, cli, tmp_path):
    live, old = str(tmp_path / "live.db"), schema.latest()
    await cli("migrate", "--db", live)
    await cli("server", "info", "--db", live)
    upgrade()
    for command in ("backup", "rehearse-restore"):
        assert "Health will not show it" in await cli(command, tmp_path / "backup", "--db", live)
    assert await dumps.site_of(live).peek(schema.applied()) == old


async def test_what_is_no_database_does_not_become_one(cli, tmp_path):
    blank = sqlite3.connect(tmp_path / "blank.db")
    blank.execute("PRAGMA user_version = 1")
    blank.close()
    for path, said in ((tmp_path / "blank.db", "holds no Perdure"), (tmp_path, "is a folder")):
        with pytest.raises(UnusableDatabase, match=said):
            await cli("workflow", "list", "--db", path)
