"""A node refuses what it cannot hold, and its workers can still drain it."""

import asyncio
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from temporalio.api.errordetails.v1 import ResourceExhaustedFailure
from temporalio.api.workflowservice import v1 as api
from temporalio.client import Client

from perdure.api import enums
from perdure.api.errors import ResourceExhausted
from perdure.core.limits import MIB
from perdure.engine import Caller, Engine, admission
from perdure.server.listener import listen
from perdure.store import workflows as store
from tests.harness import eventually
from tests.workflows.commands import complete
from tests.workflows.wire import Wire, detail, encode, new_id, refused

MOST = 4


@pytest.fixture
async def engine(database, monkeypatch):
    for kind in (admission.OTHERS, admission.WAITS):
        monkeypatch.setitem(admission.BOUNDS, kind, (MOST, MIB))
    engine = await Engine.open(database)
    yield engine
    await engine.close()


@asynccontextmanager
async def stalled(engine, run):
    """Hold up the node's commits, from the first that touches this run."""
    async with engine.node.database.transaction() as inside:
        await inside(store.versions([(1, run.id)], lock=True))
        yield


async def test_overload_is_refused_by_kind_and_counts_callers_who_left(engine, queue):
    calls = engine.admission.allowance_for(api.StartWorkflowExecutionRequest)
    waits = engine.admission.allowance_for(api.GetWorkflowExecutionHistoryRequest)
    reports = engine.admission.allowance_for(api.RespondWorkflowTaskCompletedRequest)
    async with listen(engine, port=0) as address, AsyncExitStack() as stall:
        wire = Wire(await Client.connect(address), queue)
        run, busy = await wire.start(), await wire.other_queue().start()
        closing = {"history_event_filter_type": enums.HISTORY_EVENT_FILTER_TYPE_CLOSE_EVENT}
        results = asyncio.gather(*(run.page(wait_new_event=True, **closing) for _ in range(MOST)))
        await eventually(lambda: waits.calls == MOST)
        with refused("RESOURCE_EXHAUSTED", "limit of 4 waits"):
            await run.page(wait_new_event=True, **closing)
        task = await wire.poll()
        with refused("RESOURCE_EXHAUSTED", "limit of 1 MiB of calls"):
            await wire.start(input=encode("x" * MIB))
        assert (calls.calls, calls.bytes) == (0, 0)

        await stall.enter_async_context(stalled(engine, busy))
        signal = api.SignalWorkflowExecutionRequest(
            namespace="default", workflow_execution=busy.execution, signal_name="go"
        )
        hasty = [asyncio.ensure_future(engine.answer(signal, Caller())) for _ in range(MOST)]
        await eventually(lambda: calls.calls == MOST)
        for call in hasty:
            call.cancel()
        await asyncio.wait(hasty)
        unborn = new_id()
        with refused("RESOURCE_EXHAUSTED", "limit of 4 calls") as caught:
            await wire.start(workflow_id=unborn)
        cause = detail(caught, ResourceExhaustedFailure).cause
        assert cause == enums.RESOURCE_EXHAUSTED_CAUSE_SYSTEM_OVERLOADED
        completion = asyncio.create_task(wire.respond(task, complete()))
        await eventually(lambda: reports.calls == 1)
        await stall.aclose()

        await completion
        assert all(page.history.events for page in await results)
        await eventually(lambda: not (calls.calls or calls.bytes or waits.calls))
        with refused("NOT_FOUND"):
            await wire.run(unborn).describe()


async def test_calls_from_the_same_process_are_never_refused(monkeypatch):
    monkeypatch.setitem(admission.BOUNDS, admission.OTHERS, (0, 0))
    engine = await Engine.open(":memory:")
    request = api.DescribeNamespaceRequest(namespace="default")
    with pytest.raises(ResourceExhausted):
        await engine.answer(request, Caller())
    reply = await engine.call(request, api.DescribeNamespaceResponse)
    await engine.close()
    assert reply.namespace_info.name == "default"
