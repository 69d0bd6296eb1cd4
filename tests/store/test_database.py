"""What the store needs of a database. One suite, for both."""

import asyncio
import hashlib
import subprocess
import sys
from pathlib import Path

import apsw
import asyncpg
import pytest

from perdure.api.errors import Unavailable, UnusableDatabase
from perdure.store import open_database, schema
from perdure.store.database import change, fetch

ROW = "id bigint, name text, data bytea"


def insert(rows):
    return change("INSERT INTO namespaces SELECT * FROM given", columns=ROW, given=rows)


async def stored(opened):
    rows = await opened.read(fetch("SELECT id, name, data FROM namespaces ORDER BY id"))
    return [tuple(row) for row in rows]


def fingerprint(path):
    return hashlib.sha256(Path(path).read_bytes()).digest()


@pytest.mark.parametrize("count", [1, 3, 128, 300])
async def test_rows_come_back_as_given(opened, count):
    rows = [(n, f"$1 ' ? % 😀 FOR UPDATE {n}", bytes([0, n % 256])) for n in range(count)]
    assert await opened.write(insert(rows)) == count
    assert await stored(opened) == rows


async def test_plan_that_raises_writes_nothing(opened):
    def plan():
        yield from insert([(1, "a", b"")])
        raise ZeroDivisionError

    with pytest.raises(ZeroDivisionError):
        await opened.write(plan())
    assert await stored(opened) == []


async def test_transaction_is_unseen_until_it_commits(opened):
    async with opened.transaction() as run:
        await run(insert([(1, "a", b"")]))
        assert await stored(opened) == []
    assert await stored(opened) == [(1, "a", b"")]


async def test_commits_are_durable_by_default(opened, backend):
    setting = "PRAGMA synchronous" if backend == "sqlite" else "SHOW synchronous_commit"
    [(value,)] = await opened.write(fetch(setting))
    assert value in (2, "on")


async def test_commits_stay_durable_on_a_server_that_is_set_otherwise(postgres):
    opened = await open_database(f"{postgres.create_database()}?synchronous_commit=off")
    assert (await opened.read(fetch("SHOW synchronous_commit")))[0][0] == "off"
    assert (await opened.write(fetch("SHOW synchronous_commit")))[0][0] == "on"
    await opened.close()


async def test_many_may_open_an_empty_database_at_once(database):
    everyone = await asyncio.gather(*(open_database(database) for _ in range(6)))
    versions = await everyone[0].read(fetch(f"SELECT version FROM {schema.VERSION_TABLE}"))
    assert sorted(v for (v,) in versions) == list(range(1, len(schema.migrations()) + 1))
    for opened in everyone:
        await opened.close()


async def test_older_schema_is_migrated_with_its_rows(database, monkeypatch):
    released = schema.migrations()
    old = await open_database(database)
    await old.write(insert([(1, "a", b"")]))
    await old.close()
    monkeypatch.setattr(
        schema, "migrations", lambda: [*released, "CREATE TABLE later (a $text);\n"]
    )
    new = await open_database(database)
    assert await stored(new) == [(1, "a", b"")]
    assert await new.read(fetch("SELECT * FROM later")) == []
    await new.close()


async def test_migration_that_fails_changes_nothing(database, monkeypatch):
    released = schema.migrations()
    await (await open_database(database)).close()
    with monkeypatch.context() as patch:
        patch.setattr(schema, "migrations", lambda: [*released, "DROP TABLE namespaces;\nOOPS;\n"])
        with pytest.raises(UnusableDatabase):
            await open_database(database)
    opened = await open_database(database)
    assert await stored(opened) == []
    await opened.close()


async def test_database_of_a_newer_release_is_refused_untouched(database, backend):
    newer = await open_database(database)
    await newer.write(change(f"INSERT INTO {schema.VERSION_TABLE} VALUES (9999)"))
    await newer.close()
    before = backend == "sqlite" and fingerprint(database)
    with pytest.raises(UnusableDatabase, match=r"newer release.*9999"):
        await open_database(database)
    assert before == (backend == "sqlite" and fingerprint(database))


@pytest.mark.parametrize("journal", ["delete", "wal"])
async def test_another_programs_sqlite_file_is_refused_untouched(tmp_path, journal):
    path = tmp_path / "shop.db"
    theirs = apsw.Connection(str(path))
    theirs.pragma("journal_mode", journal)
    theirs.execute("CREATE TABLE customers (name)")
    theirs.close()
    before = fingerprint(path)
    with pytest.raises(UnusableDatabase, match=r"not a Perdure database.*customers"):
        await open_database(path)
    assert fingerprint(path) == before


@pytest.mark.parametrize("content", ["x", "dear diary\n" * 500])
async def test_file_that_is_no_database_is_refused_untouched(tmp_path, content):
    path = tmp_path / "notes.txt"
    path.write_text(content)
    with pytest.raises(UnusableDatabase, match="not a SQLite database"):
        await open_database(path)
    assert path.read_text() == content
    assert list(tmp_path.iterdir()) == [path]


async def test_postgres_is_shared_with_an_application_but_its_schema_is_not(postgres):
    url = postgres.create_database()
    theirs = await asyncpg.connect(url)
    await theirs.execute("CREATE TABLE workflows (id int); CREATE SCHEMA perdure")
    await theirs.execute("CREATE TABLE perdure.notes (id int)")
    with pytest.raises(UnusableDatabase, match=r"not a Perdure database.*notes"):
        await open_database(url)
    await theirs.execute("DROP TABLE perdure.notes")
    await (await open_database(url)).close()
    assert await theirs.fetch("SELECT id FROM public.workflows") == []
    await theirs.close()


@pytest.mark.parametrize(
    ("target", "message"),
    [
        ("missing/perdure.db", "there is no folder"),
        ("mysql://localhost/shop", "mysql:// is not"),
        ("", "empty"),
        ("postgresql://ann:s3cret@127.0.0.1:1/shop", r"cannot connect to postgresql://127.0.0.1:1"),
        ("postgresql://ann:s3cret/x@127.0.0.1:1/shop", "percent-encode"),
    ],
)
async def test_unusable_target_is_named_without_its_password(
    target, message, tmp_path, monkeypatch
):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(UnusableDatabase, match=message) as caught:
        await open_database(target)
    assert "s3cret" not in str(caught.value)
    assert not list(tmp_path.iterdir())


async def test_commit_to_an_unlinked_log_is_never_acknowledged(tmp_path):
    path = tmp_path / "perdure.db"
    opened = await open_database(path)
    await opened.write(insert([(1, "a", b"")]))
    for file in tmp_path.iterdir():  # As a naive backup would. Closing drops the process's locks.
        file.read_bytes()
    visit = "import apsw, sys; c = apsw.Connection(sys.argv[1]); c.pragma('quick_check'); c.close()"
    subprocess.run([sys.executable, "-c", visit, path], check=True)
    assert not Path(f"{path}-wal").exists()

    with pytest.raises(Unavailable, match="replaced"):
        await opened.write(insert([(2, "b", b"")]))
    await opened.write(insert([(3, "c", b"")]))
    await opened.close()
    reopened = await open_database(path)
    assert [row[0] for row in await stored(reopened)] == [1, 3]
    await reopened.close()


async def test_replaced_file_that_cannot_be_reopened_at_first_is_tried_again(tmp_path):
    path, aside = tmp_path / "perdure.db", tmp_path / "aside.db"
    await (await open_database(aside)).close()
    opened = await open_database(path)
    for file in tmp_path.glob("perdure.db*"):
        file.unlink()
    path.write_bytes(b"half copied" * 1000)
    with pytest.raises(Unavailable):
        await opened.write(insert([(1, "a", b"")]))

    aside.replace(path)

    with pytest.raises(Unavailable, match="reopened"):
        await opened.write(insert([(1, "a", b"")]))
    await opened.write(insert([(2, "b", b"")]))
    assert [row[0] for row in await stored(opened)] == [2]
    await opened.close()


async def test_deleted_file_takes_no_more_writes(tmp_path):
    opened = await open_database(tmp_path / "perdure.db")
    (tmp_path / "perdure.db").unlink()
    with pytest.raises(Unavailable, match="moved or deleted"):
        await opened.write(insert([(1, "a", b"")]))
    await opened.close()
