"""`client.batches`, `client.queues` and the rest, for code that has no event loop.

Each method is the async one, with its signature and its documentation, and waits for the result.
"""

from collections.abc import Callable, Coroutine
from functools import wraps
from typing import (
    Any,
    Concatenate,
    Unpack,
)

from perdure.sdk.batches import Batches
from perdure.sdk.client import Client
from perdure.sdk.deployments import Deployments
from perdure.sdk.interventions import PendingActivities
from perdure.sdk.namespaces import Namespaces
from perdure.sdk.options import text
from perdure.sdk.queues import Queues
from perdure.sdk.schedule_options import ScheduleOptions
from perdure.sdk.schedules import IfExists, Schedule, Schedules
lazy from perdure.sdk.blocking import BlockingClient


class _Part[Async]:
    def __init__(self, client: BlockingClient, find: Callable[[Client], Async]) -> None:
        """The async part is found at each call, as the client connects only at its first."""
        self._client = client
        self._find = find


def _blocking[Async, **P, T](
    method: Callable[Concatenate[Async, P], Coroutine[Any, Any, T]],
) -> Callable[Concatenate[_Part[Async], P], T]:
    @wraps(method)
    def wait(self: _Part[Async], /, *args: P.args, **kwargs: P.kwargs) -> T:
        return self._client.call(lambda client: method(self._find(client), *args, **kwargs))

    return wait


class BlockingActivities(_Part[PendingActivities]):
    pause = _blocking(PendingActivities.pause)
    unpause = _blocking(PendingActivities.unpause)
    reset = _blocking(PendingActivities.reset)
    change = _blocking(PendingActivities.change)


class BlockingBatches(_Part[Batches]):
    cancel = _blocking(Batches.cancel)
    terminate = _blocking(Batches.terminate)
    delete = _blocking(Batches.delete)
    signal = _blocking(Batches.signal)
    reset = _blocking(Batches.reset)
    progress = _blocking(Batches.progress)
    wait = _blocking(Batches.wait)
    stop = _blocking(Batches.stop)


class BlockingDeployments(_Part[Deployments]):
    names = _blocking(Deployments.names)
    describe = _blocking(Deployments.describe)
    set_current = _blocking(Deployments.set_current)
    set_ramping = _blocking(Deployments.set_ramping)
    delete_build = _blocking(Deployments.delete_build)
    delete = _blocking(Deployments.delete)
    pin = _blocking(Deployments.pin)
    unpin = _blocking(Deployments.unpin)


class BlockingNamespaces(_Part[Namespaces]):
    register = _blocking(Namespaces.register)
    update = _blocking(Namespaces.update)
    list = _blocking(Namespaces.list)


class BlockingQueues(_Part[Queues]):
    describe = _blocking(Queues.describe)
    limit_rate = _blocking(Queues.limit_rate)
    limit_key_rate = _blocking(Queues.limit_key_rate)
    set_weights = _blocking(Queues.set_weights)
    workers = _blocking(Queues.workers)


class BlockingSchedule(_Part[Schedule]):
    describe = _blocking(Schedule.describe)
    pause = _blocking(Schedule.pause)
    resume = _blocking(Schedule.resume)
    trigger = _blocking(Schedule.trigger)
    backfill = _blocking(Schedule.backfill)
    update = _blocking(Schedule.update)
    delete = _blocking(Schedule.delete)

    def __init__(self, client: BlockingClient, id: str) -> None:
        super().__init__(client, lambda c: c.schedules.handle(id))
        self.id = id


class BlockingSchedules(_Part[Schedules]):
    list = _blocking(Schedules.list)

    def create[*Args](
        self,
        workflow: Callable[[*Args], Coroutine[Any, Any, Any]] | str,
        *args: *Args,
        id: str,
        queue: str,
        paused: bool = False,
        if_exists: IfExists = "fail",
        **options: Unpack[ScheduleOptions],
    ) -> BlockingSchedule:
        self._client.call(
            lambda c: c.schedules.create(
                workflow, *args, id=id, queue=queue, paused=paused, if_exists=if_exists, **options
            )
        )
        return self.handle(id)

    def handle(self, id: str) -> BlockingSchedule:
        return BlockingSchedule(self._client, text("id", id))
