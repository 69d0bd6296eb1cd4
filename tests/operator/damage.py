"""Damage done to stored rows behind the engine's back, and what the operator then sees."""

from perdure.engine import Caller
from perdure.operator.integrity import assess
from perdure.operator.operations import Desk, LocalOperator
from perdure.store.database import change, fetch
from tests.engine.conftest import EngineWire
from tests.workflows.wire import memo

TAGGED = {"indexed_fields": memo(BinaryChecksums=["b"])["fields"]}


class Bench(EngineWire):
    """A client, a worker, an operator and a vandal, on one engine."""

    @property
    def operator(self):
        return LocalOperator(self.engine, self.namespace, in_process=True)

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
