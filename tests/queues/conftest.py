"""Each test has engines and a namespace of its own, on a database that they all share."""

from contextlib import AsyncExitStack

import pytest

from perdure.engine import Engine
from tests.engine.conftest import EngineWire
from tests.workflows.wire import new_id


@pytest.fixture(scope="session")
def queues_sqlite(tmp_path_factory):
    return str(tmp_path_factory.mktemp("queues") / "perdure.db")


@pytest.fixture(scope="session")
def queues_postgres(postgres):
    return postgres.create_migrated_database()


@pytest.fixture
def database(backend, request):
    return request.getfixturevalue(f"queues_{backend}")


@pytest.fixture
async def open_wire(database, queue):
    """Each call opens another engine, as another process would."""
    namespace = new_id()
    async with AsyncExitStack() as stack:

        async def open_wire():
            engine = await Engine.open(database)
            stack.push_async_callback(engine.close)
            wire = EngineWire(engine, queue)
            wire.namespace = namespace
            return wire

        yield open_wire


@pytest.fixture
async def wire(open_wire):
    wire = await open_wire()
    await wire.call("RegisterNamespace", workflow_execution_retention_period={"seconds": 86_400})
    return wire
