"""Heartbeats for every running activity, from one timer. A quick activity never costs one."""

import asyncio
import logging
import time

from temporalio.api.workflowservice.v1 import (
    RecordActivityTaskHeartbeatRequest,
    RecordActivityTaskHeartbeatResponse,
)

from perdure.api.errors import NotFound, ServiceError
from perdure.sdk.attempts import Attempt
from perdure.sdk.connection import Connection

log = logging.getLogger("perdure.worker")

TICK_S = 0.1
# Cancellation arrives in a heartbeat's reply, so this is also how long that can take.
MAX_INTERVAL_S = 2.0


class Heartbeats:
    def __init__(self, connection: Connection) -> None:
        self.attempts: dict[Attempt, None] = {}
        self._connection = connection
        self._timer: asyncio.TimerHandle | None = None
        self._sending: dict[asyncio.Task[None], None] = {}

    def watch(self, attempt: Attempt) -> None:
        self.attempts[attempt] = None
        if self._timer is None:
            self._timer = asyncio.get_running_loop().call_later(TICK_S, self._tick)

    def beat_now(self, run_id: str) -> None:
        """This worker has just cancelled something in the run: find out what, without waiting."""
        for attempt in self.attempts:
            if attempt.task.workflow_execution.run_id == run_id:
                self._beat(attempt)

    def stop(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        for task in self._sending:
            task.cancel()

    def _tick(self) -> None:
        now = time.monotonic()
        for attempt in self.attempts:
            if now - attempt.began < TICK_S / 2 or attempt.interruption == "superseded":
                continue
            task = attempt.task
            if 0 < task.start_to_close_timeout.ToMilliseconds() / 1000 < now - attempt.began:
                attempt.interrupt("superseded")
            elif now >= (attempt.next_beat or attempt.began + _interval_s(attempt)):
                self._beat(attempt)
        loop = asyncio.get_running_loop()
        self._timer = loop.call_later(TICK_S, self._tick) if self.attempts else None

    def _beat(self, attempt: Attempt) -> None:
        attempt.next_beat = time.monotonic() + _interval_s(attempt)
        if not attempt.beating:  # One at a time, so that older progress cannot overtake newer.
            attempt.beating = True
            task = asyncio.create_task(self._send(attempt), eager_start=False)
            self._sending[task] = None
            task.add_done_callback(self._sending.pop)

    async def _send(self, attempt: Attempt) -> None:
        request = RecordActivityTaskHeartbeatRequest(
            namespace=self._connection.namespace,
            identity=self._connection.identity,
            task_token=attempt.task.task_token,
            # A heartbeat replaces the stored progress, so an empty one would erase it.
            details=attempt.progress or attempt.task.heartbeat_details,
        )
        try:
            reply = await self._connection.call(request, RecordActivityTaskHeartbeatResponse)
        except NotFound:
            attempt.interrupt("superseded")
        except ServiceError as error:
            log.warning("a heartbeat for %s failed: %s", attempt, error)
        else:
            if reply.cancel_requested:
                attempt.interrupt("cancelled")
            elif reply.activity_paused or reply.activity_reset:
                attempt.interrupt("handed back")
        finally:
            attempt.beating = False


def _interval_s(attempt: Attempt) -> float:
    timeout_s = attempt.task.heartbeat_timeout.ToMilliseconds() / 1000
    return min(timeout_s / 4 or MAX_INTERVAL_S, MAX_INTERVAL_S)
