"""An engine whose clock the test sets, reached through the protocol."""

from contextlib import AsyncExitStack
from datetime import UTC, datetime, timedelta

import pytest
from temporalio.client import Client

from perdure.engine import Engine
from perdure.engine.clock import Clock
from perdure.server import listen
from tests.harness import eventually
from tests.workflows.wire import Wire, encode

HOUR = timedelta(hours=1)
HOURLY = {"interval": [{"interval": HOUR}]}
# When every test begins. The first tick of an hourly schedule is half an hour away.
BEGINNING = datetime(2025, 1, 6, 12, 30, tzinfo=UTC)


def nanos(moment):
    return int(moment.timestamp()) * 10**9


def hour(number):
    """That hour of the first day."""
    return BEGINNING.replace(hour=0, minute=0) + number * HOUR


def job_at(moment):
    return f"job-{moment:%Y-%m-%dT%H:%M:%SZ}"


def policy(name):
    return f"SCHEDULE_OVERLAP_POLICY_{name}"


def definition(queue, spec=HOURLY, overlap="SKIP", state=None, start=None, **policies):
    start = {
        "workflow_id": "job",
        "workflow_type": {"name": "Job"},
        "task_queue": {"name": queue},
        "input": encode("report"),
        **(start or {}),
    }
    return {
        "spec": spec,
        "action": {"start_workflow": start},
        "policies": {"overlap_policy": policy(overlap), **policies},
        "state": state,
    }


class Stage:
    """Its methods act on the schedule "s", whose workflows are "job-<time>"."""

    def __init__(self, engine, wire):
        self.engine = engine
        self.wire = wire

    async def call(self, method, **fields):
        return await self.wire.call(method, **{"schedule_id": "s", **fields})

    async def create(self, *args, request=None, **options):
        schedule = definition(self.wire.queue, *args, **options)
        return await self.call("CreateSchedule", schedule=schedule, **(request or {}))

    async def update(self, *args, request=None, **options):
        schedule = definition(self.wire.queue, *args, **options)
        await self.call("UpdateSchedule", schedule=schedule, **(request or {}))
        await self.rest()

    async def patch(self, **patch):
        await self.call("PatchSchedule", patch=patch)
        await self.rest()

    async def trigger(self, overlap="UNSPECIFIED", **fields):
        await self.patch(trigger_immediately={"overlap_policy": policy(overlap), **fields})

    async def backfill(self, start, end, overlap):
        period = {"start_time": start, "end_time": end, "overlap_policy": policy(overlap)}
        await self.patch(backfill_request=[period])

    async def describe(self):
        return await self.call("DescribeSchedule")

    async def info(self):
        return (await self.describe()).info

    async def started(self):
        """The workflow ID of each chain of runs, as the list of workflows has them."""
        runs, token = [], b""
        while True:
            page = await self.wire.call("ListWorkflowExecutions", next_page_token=token)
            runs += page.executions
            if not (token := page.next_page_token):
                firsts = (run for run in runs if run.execution.run_id == run.first_run_id)
                return sorted(run.execution.workflow_id for run in firsts)

    async def work(self, *commands):
        """Answer the next workflow task. Return that task."""
        task = await self.wire.step(*commands)
        await self.rest()
        return task

    async def go_to(self, moment):
        """Jump there at once, as over an outage."""
        clock = self.engine.node.clock
        clock.advance(nanos(moment) - clock.now())
        await self.rest()

    async def rest(self):
        async def nothing_is_due():
            deadline = await self.engine.next_deadline()
            return deadline is None or deadline > self.engine.node.clock.now()

        await eventually(nothing_is_due)


@pytest.fixture
async def open_engine(database):
    """Opens engines that share a database and a clock, as processes would."""
    clock = Clock()
    clock.advance(nanos(BEGINNING) - clock.now())
    async with AsyncExitStack() as exits:

        async def open_one():
            engine = await Engine.open(database, clock=clock)
            exits.push_async_callback(engine.close)
            return engine

        yield open_one


@pytest.fixture
async def stage(open_engine, queue):
    engine = await open_engine()
    async with listen(engine, port=0) as address:
        yield Stage(engine, Wire(await Client.connect(address), queue))
