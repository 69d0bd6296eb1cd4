"""Engines in the test's own process, where a test can stand between one and its database."""

from contextlib import AsyncExitStack

import pytest
from temporalio.api.workflowservice import v1 as messages

from perdure.engine import Caller, Engine
from tests.harness.chores import is_chore
from tests.workflows.wire import CALL_TIMEOUT, Wire, new_id


class EngineWire(Wire):
    """Calls an engine as the gRPC front does."""

    def __init__(self, engine, queue):
        super().__init__(None, queue)
        self.engine = engine
        self.node = engine.node

    async def call(self, method, timeout=CALL_TIMEOUT, in_process=False, **fields):
        kind = getattr(messages, f"{method}Request")
        usual = {"namespace": self.namespace, "identity": "tester", "request_id": new_id()}
        usual = {key: usual[key] for key in usual if key in kind.DESCRIPTOR.fields_by_name}
        caller = Caller(timeout.total_seconds(), in_process)
        return await self.engine.answer(kind(**usual | fields), caller)

    def intercept_writes(self, interceptor):
        """Have `interceptor(write, plan)` stand in for each write to the database."""
        write = type(self.node.database).write.__get__(self.node.database)

        def route(plan):
            return write(plan) if is_chore(plan) else interceptor(write, plan)

        self.node.database.write = route

    def restore_writes(self):
        del self.node.database.write


@pytest.fixture
async def open_wire(database, queue):
    """Each call opens another engine on the same database."""
    async with AsyncExitStack() as stack:

        async def open_wire():
            engine = await Engine.open(database)
            stack.push_async_callback(engine.close)
            return EngineWire(engine, queue)

        yield open_wire


@pytest.fixture
async def wire(open_wire):
    return await open_wire()
