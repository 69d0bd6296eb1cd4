"""Two server processes use one database."""

import asyncio
from collections import Counter
from contextlib import AsyncExitStack
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.exceptions import WorkflowAlreadyStartedError

from tests.faults import scaled
from tests.faults.crowd import in_parallel
from tests.faults.processes import serving, worker


@workflow.defn
class OneStep:
    @workflow.run
    async def run(self, number: int) -> int:
        return await workflow.execute_activity(
            "double", number, start_to_close_timeout=timedelta(minutes=10)
        )


@pytest.fixture
async def clients(database):
    """One for each server. They start together, so both try to create the tables."""
    async with AsyncExitStack() as stack:
        starts = [stack.enter_async_context(serving(database)) for _ in range(2)]
        servers = await asyncio.gather(*starts, return_exceptions=True)
        for server in servers:
            if isinstance(server, Exception):
                raise server
        yield [await server.connect(identity=server.address) for server in servers]
        for server in servers:
            assert "database is locked" not in server.log


async def test_a_backlog_is_worked_off_exactly_once(clients, queue):
    numbers, executions, shares = range(scaled(600)), Counter(), Counter()

    @activity.defn
    async def double(number: int) -> int:
        executions[number] += 1
        shares[activity.client().identity] += 1
        return 2 * number

    async def start(number):
        await clients[number % 2].start_workflow(
            OneStep.run, number, id=str(number), task_queue=queue
        )

    async def result_from_the_other_server(number):
        return await clients[1 - number % 2].get_workflow_handle(str(number)).result()

    await in_parallel(start, numbers)
    first, second = (
        worker(client, queue, [OneStep], [double], disable_eager_activity_execution=True)
        for client in clients
    )
    async with first, second:
        results = await in_parallel(result_from_the_other_server, numbers)

    assert results == [2 * number for number in numbers]
    assert executions == Counter(numbers)
    assert len(shares) == 2, "one server did all the work"


async def test_racing_starts_and_signals_each_take_effect_once(clients, queue):
    async def race(workflow_id):
        starts = [
            c.start_workflow(OneStep.run, 0, id=workflow_id, task_queue=queue) for c in clients
        ]
        outcomes = await asyncio.gather(*starts, return_exceptions=True)
        [loser] = [each for each in outcomes if isinstance(each, WorkflowAlreadyStartedError)]
        [winner] = [each for each in outcomes if each is not loser]
        assert loser.run_id == winner.result_run_id

        handles = [client.get_workflow_handle(workflow_id) for client in clients]
        await asyncio.gather(*(handles[number % 2].signal(str(number)) for number in range(6)))
        for handle in handles:
            events = (await handle.fetch_history()).events[2:]
            signals = [e.workflow_execution_signaled_event_attributes.signal_name for e in events]
            assert sorted(signals) == list("012345")

    await in_parallel(race, map(str, range(scaled(30))))
