"""Whole workflows written with Temporal's Python SDK. Each history must replay afterwards."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError, WorkflowQueryFailedError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ActivityError, ApplicationError, CancelledError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from tests.harness import eventually
from tests.workflows.wire import cause, names

QUICK_RETRIES = RetryPolicy(initial_interval=timedelta(milliseconds=20), maximum_attempts=3)
PATIENT = {"start_to_close_timeout": timedelta(minutes=1), "retry_policy": QUICK_RETRIES}


@activity.defn
async def double(number: int) -> int:
    return 2 * number


@activity.defn
async def count_to_three() -> int:
    """Gets one further with each attempt."""
    reached = 1 + next(iter(activity.info().heartbeat_details), 0)
    activity.heartbeat(reached)
    if reached < 3:
        raise ApplicationError("interrupted")
    return reached


@activity.defn
async def decline() -> None:
    raise ApplicationError("no funds", {"short_by": 5}, type="Declined", non_retryable=True)


@activity.defn
async def hold_slot() -> None:
    while True:
        activity.heartbeat()
        await asyncio.sleep(0.05)


@activity.defn
async def hand_off() -> None:
    activity.raise_complete_async()


@workflow.defn
class Double:
    @workflow.run
    async def run(self, number: int) -> int:
        return await workflow.execute_activity(double, number, **PATIENT)


@workflow.defn
class Everything:
    @workflow.run
    async def run(self) -> list:
        activities = [workflow.execute_activity(double, n, **PATIENT) for n in range(10)]
        children = [workflow.execute_child_workflow(Double.run, n) for n in range(3)]
        doubled = await asyncio.gather(*activities, *children)
        await workflow.sleep(0.05)
        workflow.upsert_memo({"stage": "late"})
        return [
            sum(doubled),
            await workflow.execute_local_activity(double, 4, **PATIENT),
            await workflow.execute_activity(count_to_three, **PATIENT),
            workflow.patched("new-prices"),
        ]


@workflow.defn
class Call:
    @workflow.run
    async def run(self, activity_name: str):
        return await workflow.execute_activity(activity_name, activity_id="only", **PATIENT)


@workflow.defn
class Compensating:
    @workflow.run
    async def run(self) -> None:
        try:
            await workflow.execute_activity(
                hold_slot,
                cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                heartbeat_timeout=timedelta(seconds=30),
                **PATIENT,
            )
        finally:
            await workflow.execute_activity(double, 0, **PATIENT)


@workflow.defn
class Basket:
    """Collects signals, and continues as new after every few."""

    def __init__(self):
        self.carried, self.added = [], []

    @workflow.run
    async def run(self, carried: list[str]) -> list[str]:
        self.carried = carried
        await workflow.wait_condition(lambda: "done" in self.added or len(self.added) >= 5)
        if "done" not in self.added:
            workflow.continue_as_new(self.items())
        return self.items()

    @workflow.signal
    def add(self, item: str) -> None:
        self.added.append(item)

    @workflow.query
    def items(self) -> list[str]:
        return self.carried + self.added


@workflow.defn
class SecondTimeLucky:
    @workflow.run
    async def run(self) -> str:
        if workflow.info().attempt == 1:
            raise ApplicationError("unlucky")
        return workflow.get_last_failure().message


@workflow.defn
class RetriedLocally:
    @workflow.run
    async def run(self) -> int:
        # A backoff past the threshold becomes a timer on the server.
        return await workflow.execute_local_activity(
            succeed_on_retry, local_retry_threshold=timedelta(milliseconds=1), **PATIENT
        )


@activity.defn
async def succeed_on_retry() -> int:
    if activity.info().attempt == 1:
        raise ApplicationError("interrupted")
    return activity.info().attempt


@workflow.defn(name="Call")
class ChangedCall:
    """A release whose first step does not match the histories of `Call`."""

    @workflow.run
    async def run(self, activity_name: str) -> None:
        await workflow.sleep(3600)


WORKFLOWS = [Double, Everything, Call, Compensating, Basket, SecondTimeLucky, RetriedLocally]
ACTIVITIES = [double, count_to_three, decline, hold_slot, hand_off, succeed_on_retry]


def worker(client, queue, workflows=WORKFLOWS, **options):
    return Worker(
        client,
        task_queue=queue,
        workflows=workflows,
        activities=ACTIVITIES,
        workflow_runner=UnsandboxedWorkflowRunner(),
        max_heartbeat_throttle_interval=timedelta(milliseconds=50),
        **options,
    )


@pytest.fixture
async def start(client, queue):
    """Starts a workflow, and replays its history once the test is over."""
    handles = []

    async def start(run, *arguments, **options):
        handles.append(
            await client.start_workflow(run, args=arguments, id=queue, task_queue=queue, **options)
        )
        return handles[-1]

    yield start
    replayer = Replayer(workflows=WORKFLOWS, workflow_runner=UnsandboxedWorkflowRunner())
    for handle in handles:
        await replayer.replay_workflow(await handle.fetch_history())


@pytest.mark.parametrize("cached", [1000, 0], ids=["cached", "replayed for every task"])
async def test_activities_children_timers_markers_and_memo(client, queue, start, cached):
    async with worker(client, queue, max_cached_workflows=cached):
        handle = await start(Everything.run)

        assert await handle.result() == [96, 8, 3, True]

    assert await (await handle.describe()).memo() == {"stage": "late"}


async def test_eager_start(client, queue, start):
    async with worker(client, queue):
        handle = await start(Double.run, 21, request_eager_start=True)

        assert await handle.result() == 42


async def test_failure_reaches_the_client_with_its_causes(client, queue, start):
    async with worker(client, queue):
        with pytest.raises(WorkflowFailureError) as caught:
            await (await start(Call.run, "decline")).result()

    error = caught.value.cause
    assert isinstance(error, ActivityError)
    assert (error.cause.type, list(error.cause.details)) == ("Declined", [{"short_by": 5}])


async def test_result_follows_a_retry(client, queue, start):
    async with worker(client, queue):
        handle = await start(SecondTimeLucky.run, retry_policy=QUICK_RETRIES)

        assert await handle.result() == "unlucky"


async def test_local_activity_backs_off_on_a_durable_timer(client, queue, start):
    async with worker(client, queue):
        handle = await start(RetriedLocally.run)

        assert await handle.result() == 2

    assert "TimerFired" in names((await handle.fetch_history()).events)


async def running_activity(handle):
    async def is_running():
        pending = (await handle.describe()).raw_description.pending_activities
        return any(each.HasField("last_started_time") for each in pending)

    await eventually(is_running)


async def complete_from_outside(client, handle, result):
    waiting = client.get_async_activity_handle(
        workflow_id=handle.id, run_id=None, activity_id="only"
    )
    await waiting.complete(result)


async def test_activity_is_completed_from_outside(client, queue, start):
    async with worker(client, queue):
        handle = await start(Call.run, "hand_off")
        await running_activity(handle)

        await complete_from_outside(client, handle, "approved")

        assert await handle.result() == "approved"


async def test_cancellation_reaches_the_activity_and_lets_the_workflow_compensate(
    client, queue, start
):
    async with worker(client, queue):
        handle = await start(Compensating.run)
        await running_activity(handle)

        await handle.cancel()

        with pytest.raises(WorkflowFailureError) as caught:
            await handle.result()

    assert isinstance(caught.value.cause, CancelledError)
    history = names((await handle.fetch_history()).events)
    assert history.index("ActivityTaskCanceled") < history.index("ActivityTaskCompleted")


async def test_no_signal_is_lost_across_continue_as_new(client, queue, start):
    items = [*map(str, range(16)), "done"]
    async with worker(client, queue):
        handle = await start(Basket.run, [])

        for item in items:
            await handle.signal(Basket.add, item)

        assert await handle.result() == items


async def test_query_sees_every_signal_before_it(client, queue, start):
    async with worker(client, queue):
        handle = await start(Basket.run, [])

        for count, item in enumerate("abc", 1):
            await handle.signal(Basket.add, item)
            assert len(await handle.query(Basket.items)) == count
        with pytest.raises(WorkflowQueryFailedError, match="total"):
            await handle.query("total")


async def test_stopping_a_worker_leaves_its_workflows_to_the_next(client, queue, start):
    async with worker(client, queue):
        handle = await start(Basket.run, [], start_signal="add", start_signal_args=["a"])
        assert await handle.query(Basket.items) == ["a"]

    async with worker(client, queue):
        assert await handle.query(Basket.items) == ["a"]
        await handle.signal(Basket.add, "done")
        assert await handle.result() == ["a", "done"]

    assert "WorkflowTaskTimedOut" not in names((await handle.fetch_history()).events)


async def test_nondeterministic_release_stalls_a_run_until_it_is_rolled_back(
    client, queue, start, wire
):
    async with worker(client, queue):
        # The SDK reports only the first failure, and lets later attempts time out.
        handle = await start(Call.run, "hand_off", task_timeout=timedelta(seconds=1))
        await running_activity(handle)
    await complete_from_outside(client, handle, "approved")

    async with worker(client, queue, [ChangedCall]):
        failed = await wire.run(handle.id).wait("WorkflowTaskFailed")
    async with worker(client, queue):
        assert await handle.result() == "approved"

    assert cause(failed) == "NON_DETERMINISTIC_ERROR"
