"""Perdure's SDK beside Temporal's, on one server and separate queues."""

import asyncio
from dataclasses import dataclass
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError, WorkflowHistory
from temporalio.common import RetryPolicy
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

import perdure
from perdure.testing import replay


@dataclass
class Parcel:
    name: str
    grams: int


@activity.defn(name="weigh")
async def their_weigh(name: str) -> Parcel:
    if not name:
        raise ValueError("no name")
    return Parcel(name, 500)


@workflow.defn(name="label")
class TheirWorkflow:
    @workflow.run
    async def run(self, parcel: Parcel, queue: str) -> list[str]:
        text = await workflow.execute_activity(
            "stamp",
            parcel,
            task_queue=queue,
            start_to_close_timeout=timedelta(minutes=1),
            retry_policy=RetryPolicy(maximum_attempts=1),
        )
        return [text, await workflow.execute_child_workflow("shout", text, task_queue=queue)]


@perdure.activity(retry=perdure.Retry(attempts=1))
async def weigh(name: str) -> Parcel:
    raise AssertionError("this only declares the other worker's activity")


light = weigh.implemented_by(lambda name: Parcel(name, 1))


@perdure.activity
async def stamp(parcel: Parcel) -> str:
    return f"{parcel.name}, {1000 // parcel.grams} to the kilo"


@perdure.workflow
async def shout(text: str) -> str:
    return text.upper()


@perdure.workflow
async def send(name: str, their_queue: str) -> list[str]:
    parcel = await weigh.options(queue=their_queue)(name)
    child = await perdure.start_child(
        "label", parcel, perdure.workflow_info().queue, queue=their_queue
    )
    return await child.result()


@pytest.fixture
async def ours(address, client, queue):
    theirs = Worker(
        client,
        task_queue=f"{queue}-theirs",
        workflows=[TheirWorkflow, TheirTwin],
        activities=[their_weigh],
        workflow_runner=UnsandboxedWorkflowRunner(),
    )
    async with (
        theirs,
        perdure.connect(f"grpc://{address}") as ours,
        perdure.Worker(ours, queue, [send, shout, stamp, twin, light]),
    ):
        yield ours


async def test_activities_and_children_cross_in_both_directions(ours, queue):
    run = await ours.start(send, "lamp", f"{queue}-theirs", queue=queue)
    assert await run.result() == ["lamp, 2 to the kilo", "LAMP, 2 TO THE KILO"]


async def test_errors_cross_in_both_directions(ours, client, queue):
    run = await ours.start(send, "", f"{queue}-theirs", queue=queue)
    with pytest.raises(perdure.WorkflowFailed, match="ValueError: no name"):
        await run.result()
    with pytest.raises(WorkflowFailureError) as caught:
        await client.execute_workflow(
            "label", args=[Parcel("air", 0), queue], id=queue, task_queue=f"{queue}-theirs"
        )
    assert caught.value.cause.cause.type == "ZeroDivisionError"


@workflow.defn(name="twin")
class TheirTwin:
    @workflow.run
    async def run(self, with_activity: bool) -> None:
        if with_activity:
            await workflow.execute_activity(
                their_weigh, "lamp", start_to_close_timeout=timedelta(minutes=1)
            )


@perdure.workflow
async def twin(with_activity: bool) -> None:
    if with_activity:
        await weigh("lamp")


@pytest.mark.parametrize("with_activity", [True, False])
async def test_neither_sdk_replays_a_run_of_the_other(ours, queue, with_activity):
    theirs = await ours.start("twin", with_activity, queue=f"{queue}-theirs")
    mine = await ours.start(twin, with_activity, queue=queue)
    await asyncio.gather(theirs.result(), mine.result())
    with pytest.raises(perdure.HistoryMismatch, match="written by temporal-python"):
        replay(await theirs.history(), [twin])
    replayer = Replayer(workflows=[TheirTwin], workflow_runner=UnsandboxedWorkflowRunner())
    await replayer.replay_workflow(WorkflowHistory.from_json(theirs.id, await theirs.history()))
    with pytest.raises(workflow.NondeterminismError):
        await replayer.replay_workflow(WorkflowHistory.from_json(mine.id, await mine.history()))
