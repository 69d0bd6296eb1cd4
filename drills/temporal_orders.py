"""The orders of `drills.orders` for Temporal's Python SDK. As a program, it is their worker."""

import asyncio
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from datetime import timedelta

from temporalio import activity, workflow
from temporalio.client import Client, WorkflowHandle, WorkflowHistory
from temporalio.client import WorkflowUpdateRPCTimeoutOrCancelledError as UpdateTimedOut
from temporalio.common import RetryPolicy, WorkflowIDReusePolicy
from temporalio.exceptions import WorkflowAlreadyStartedError
from temporalio.service import RPCError
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

import perdure
from drills import orders
from drills.orders import Order
from perdure.sdk.options import DEFAULT_HEARTBEAT_TIMEOUT
from perdure.sdk.remote import translate


def _policy(retry: perdure.Retry) -> RetryPolicy:
    return RetryPolicy(retry.delay, retry.backoff, retry.max_delay, retry.attempts or 0)


@activity.defn
async def work(seconds: float, flaky: bool) -> int:
    return await orders.toil(activity.info().attempt, seconds, flaky)


async def _work(seconds: float, flaky: bool = False) -> int:
    return await workflow.execute_activity(
        work,
        args=[seconds, flaky],
        retry_policy=_policy(orders.RETRY),
        start_to_close_timeout=orders.TIMEOUT,
        heartbeat_timeout=DEFAULT_HEARTBEAT_TIMEOUT + timedelta(seconds=seconds),
    )


@workflow.defn(name="parcel")
class Parcel:
    @workflow.run
    async def run(self, seconds: float) -> int:
        return await _work(seconds)


@workflow.defn(name="order")
class OrderWorkflow:
    @workflow.init
    def __init__(self, state: Order) -> None:
        self.state = state

    @workflow.signal
    def note(self, token: str) -> None:
        self.state.heard.append(token)

    @workflow.update
    def amend(self, token: str) -> int:
        self.state.heard.append(token)
        return len(self.state.heard) - 1

    @workflow.signal
    def close(self) -> None:
        self.state.closed = True

    @workflow.query
    def heard(self) -> list[str]:
        return self.state.heard

    @workflow.run
    async def run(self, state: Order) -> list[str]:
        for done, step in enumerate(state.steps, start=1):
            if step == "continue":
                await workflow.wait_condition(workflow.all_handlers_finished)
                workflow.continue_as_new(replace(state, steps=state.steps[done:]))
            elif step == "fan":
                await asyncio.gather(*(_work(state.seconds * n / 2) for n in range(3)))
            elif step == "timer":
                await asyncio.sleep(state.seconds)
            elif step == "child":
                await workflow.execute_child_workflow(Parcel.run, state.seconds)
            elif step == "by hand":
                await workflow.execute_activity(
                    work,
                    args=[0, False],
                    task_queue=workflow.info().workflow_id,
                    retry_policy=_policy(orders.HAND_RETRY),
                    start_to_close_timeout=orders.HAND_TIMEOUT,
                    heartbeat_timeout=orders.HAND_HEARTBEAT,
                    cancellation_type=workflow.ActivityCancellationType.WAIT_CANCELLATION_COMPLETED,
                )
            else:
                await _work(state.seconds, step == "flaky")
        await workflow.wait_condition(lambda: state.closed and workflow.all_handlers_finished())
        return state.heard


CODE = {"workflows": [OrderWorkflow, Parcel], "workflow_runner": UnsandboxedWorkflowRunner()}


async def replay(run) -> None:
    await Replayer(**CODE).replay_workflow(WorkflowHistory(run.workflow_id, run.events))


@dataclass
class Customers:
    """Temporal's client, with the names and errors that `orders.place` knows."""

    client: Client

    async def start(self, name: str, state: Order, *, id: str, queue: str, **_) -> Run:
        once = WorkflowIDReusePolicy.REJECT_DUPLICATE
        with _as_perdures_errors():
            try:
                started = await self.client.start_workflow(
                    name, state, id=id, task_queue=queue, id_reuse_policy=once
                )
            except WorkflowAlreadyStartedError as error:  # By an earlier try.
                return Run(self.client.get_workflow_handle(id), error.run_id)
        return Run(started, started.result_run_id)


@dataclass
class Run:
    handle: WorkflowHandle
    run_id: str

    async def signal(self, name: str, *args: str) -> None:
        with _as_perdures_errors():
            await self.handle.signal(name, args=args)

    async def update(self, name: str, token: str) -> int:
        with _as_perdures_errors():
            return await self.handle.execute_update(name, token)

    async def query(self, name: str) -> list[str]:
        with _as_perdures_errors():
            return await self.handle.query(name)

    async def result(self) -> list[str]:
        with _as_perdures_errors():
            return await self.handle.result()


@contextmanager
def _as_perdures_errors() -> Iterator[None]:
    try:
        yield
    except RPCError as error:
        raise translate(error) from error
    except UpdateTimedOut as error:
        if asyncio.current_task().cancelling():  # The SDK has one error for both.
            raise asyncio.CancelledError from error
        raise perdure.DeadlineExceeded(str(error)) from error


async def _main(address: str, queue: str) -> None:
    await Worker(await Client.connect(address), task_queue=queue, activities=[work], **CODE).run()


if __name__ == "__main__":
    asyncio.run(_main(*sys.argv[1:]))
