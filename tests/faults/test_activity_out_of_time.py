"""However an activity runs out of schedule-to-close time, its workflow learns why."""

import asyncio
from datetime import timedelta

import pytest
from temporalio import activity, workflow
from temporalio.client import WorkflowFailureError
from temporalio.common import RetryPolicy
from temporalio.exceptions import ApplicationError, RetryState

from tests.faults.processes import worker

ALLOWED = timedelta(seconds=2)
# Far more than a busy machine needs, and far less than the backoff or the hanging would take.
PROMPTLY = timedelta(seconds=10)


@workflow.defn
class Payment:
    @workflow.run
    async def run(self, backoff_s: float, attempt_s: float):
        await workflow.execute_activity(
            "charge",
            schedule_to_close_timeout=ALLOWED,
            start_to_close_timeout=timedelta(seconds=attempt_s),
            retry_policy=RetryPolicy(timedelta(seconds=backoff_s), backoff_coefficient=1),
        )


def chain(error):
    return [error, *chain(error.cause)] if error else []


@pytest.mark.perdure_only
@pytest.mark.parametrize(
    ("hangs", "backoff_s", "attempt_s"),
    [
        pytest.param(True, 0.05, 60, id="while hanging"),
        pytest.param(True, 0.05, 0.7, id="while hanging again and again"),
        pytest.param(False, 3600, 60, id="during a backoff"),
        pytest.param(False, 0.05, 60, id="while failing repeatedly"),
    ],
)
async def test_it_ends_promptly_with_the_last_error(client, queue, hangs, backoff_s, attempt_s):
    raised = []

    @activity.defn
    async def charge():
        if hangs and raised:
            await activity.wait_for_worker_shutdown()
            return
        raised.append(f"declined on attempt {activity.info().attempt}")
        raise ApplicationError(raised[-1], type="Declined")

    async with worker(client, queue, [Payment], [charge]):
        run = await client.start_workflow(
            Payment.run, args=[backoff_s, attempt_s], id=queue, task_queue=queue
        )
        with pytest.raises(WorkflowFailureError) as caught:
            await asyncio.wait_for(run.result(), (ALLOWED + PROMPTLY).total_seconds())

    activity_error, *causes = chain(caught.value.cause)
    assert activity_error.retry_state == RetryState.TIMEOUT
    [declined] = [cause for cause in causes if isinstance(cause, ApplicationError)]
    assert declined.type == "Declined"
    # The very last failure may have been on its way when time ran out.
    assert declined.message in raised[-2:]
