"""Damage done to stored rows behind the engine's back, and what the operator then sees."""

import asyncio
import json

import pytest

from perdure.cli import app
from perdure.engine import Caller, Engine, Settings
from perdure.operator.desk import Desk, LocalOperator
from perdure.operator.integrity import assess
from perdure.store.database import change, fetch
from tests.engine.conftest import EngineWire
from tests.workflows.wire import memo, new_id

TAGGED = {"indexed_fields": memo(BinaryChecksums=["b"])["fields"]}


class Bench(EngineWire):
    """A client, a worker, an operator and a vandal, on one engine."""

    @property
    def operator(self):
        return LocalOperator(self.engine, self.namespace, in_process=True)

    def sibling(self):
        return Bench(self.engine, new_id())

    async def execute(self, sql, *args):
        return await self.node.database.write(change(sql, *args))

    async def rows(self, sql, *args):
        return [tuple(row) for row in await self.node.database.search(fetch(sql, *args))]

    async def lose(self, table, run, where="true"):
        """Delete rows of the run, and make every cache read it again."""
        column, key = ("workflow_id", run.id) if table == "pending" else ("run_id", run.run_id)
        assert await self.execute(f"DELETE FROM {table} WHERE {column} = $1 AND {where}", key)
        await self.execute("UPDATE workflows SET version = version + 1")

    async def desk(self):
        return Desk(
            self.engine, await self.node.namespaces.named(self.namespace), Caller(None, True)
        )

    async def integrity(self):
        return await assess(await self.desk())

    async def warnings(self):
        return {check.name for check in (await self.integrity()).checks if check.status != "ok"}


@pytest.fixture(autouse=True)
def prune_only_on_request(monkeypatch):
    monkeypatch.setattr("perdure.engine.retention.REST_S", 3600)


async def _bench(database, queue):
    engine = await Engine.open(database, Settings(suggest_continue_as_new_events=6))
    yield Bench(engine, queue)
    await engine.close()


@pytest.fixture
async def bench(database, queue):
    """On both stores."""
    async for each in _bench(database, queue):
        yield each


@pytest.fixture
async def memory_bench(queue):
    async for each in _bench(":memory:", queue):
        yield each


@pytest.fixture
def cli(capsys):
    """Run a command in this process. Return what it printed, as data if that is JSON."""

    def run(words):
        try:
            app(words)
        except SystemExit as stopped:
            return stopped.code
        return 0

    async def cli(*words, status=0):
        capsys.readouterr()
        ended = await asyncio.to_thread(run, [str(word) for word in words])
        printed = capsys.readouterr()
        assert (ended or 0) == status, printed
        return json.loads(printed.out) if "--json" in words else printed.out

    return cli
