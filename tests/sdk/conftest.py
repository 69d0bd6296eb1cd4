"""A test that asks for `app` runs six times: on each kind of connection, cache on and off."""

from contextlib import AsyncExitStack
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio.client import WorkflowHistory

import perdure
from tests.harness import eventually

MOMENT = timedelta(milliseconds=20)
HOUR = timedelta(hours=1)


@dataclass
class App:
    client: perdure.Client
    target: str
    queue: str
    cached: int
    exits: AsyncExitStack

    async def work(self, *definitions, queue=None, **options):
        options = {"max_cached_runs": self.cached, "grace": timedelta(0), **options}
        worker = perdure.Worker(self.client, queue or self.queue, definitions, **options)
        return await self.exits.enter_async_context(worker)

    async def start(self, workflow, *args, **options):
        return await self.client.start(workflow, *args, queue=self.queue, **options)

    async def run(self, workflow, *args, **options):
        return await (await self.start(workflow, *args, **options)).result()


async def events(run):
    """The history's event types, as in "timer_started"."""
    history = WorkflowHistory.from_json(run.id, await run.history())
    return [e.WhichOneof("attributes").removesuffix("_event_attributes") for e in history.events]


async def reaches(run, event, times=1):
    async def check():
        return (await events(run)).count(event) >= times

    await eventually(check)


async def problem_of(run):
    async def check():
        return (await run.describe()).problem

    return await eventually(check)


@pytest.fixture(scope="session")
def shared_postgres(postgres):
    return postgres.create_database()


@pytest.fixture(params=["sqlite", "postgres", "grpc"])
def target(request, tmp_path):
    """What `connect` takes."""
    if request.param == "postgres":
        return request.getfixturevalue("shared_postgres")
    if request.param == "grpc":
        return f"grpc://{request.getfixturevalue('sqlite_server').address}"
    return str(tmp_path / "perdure.db")


async def _app(target, queue, cached):
    async with AsyncExitStack() as exits:
        client = await exits.enter_async_context(perdure.connect(target))
        yield App(client, target, queue, cached, exits)


@pytest.fixture(params=[1000, 0], ids=["cached", "replayed"])
async def app(request, target, queue):
    async for each in _app(target, queue, request.param):
        yield each


@pytest.fixture
async def local(queue):
    """One `App`, for what depends on neither the connection nor the cache."""
    async for each in _app(":memory:", queue, 1000):
        yield each
