"""`coordination_alerts`: what in health and the queues is worth a person's time, and what to do."""

import shlex
from collections.abc import Iterator
from enum import StrEnum
from typing import Any, NamedTuple

from perdure.core import marks
from perdure.core.literals import plural
from perdure.core.marks import Mark
from perdure.core.routing import parts_of
from perdure.operator.reports import age_ms, moment_if_any
from perdure.operator.reports.health import Alert, Check, Status
from perdure.operator.reports.queues import BLOCKING, QueueStatus, QueueSummary
from perdure.operator.stats import Reading

# A storm is at least this many failed attempts in a minute, and at least half of all attempts.
STORM = 10
# It is blocking if this share of them fails, and no run of the queue completes.
STALLED = 0.9


class Family(StrEnum):
    BLOCKING_READINESS = "blocking_readiness"
    COMPATIBLE_WORKER_COVERAGE = "compatible_worker_coverage"
    DURABLE_QUEUE_LAG = "durable_queue_lag"
    POLLER_PRESSURE = "poller_pressure"
    WORKFLOW_START_BACKLOG = "workflow_start_backlog"
    PROJECTION_DRIFT = "projection_drift"
    RETRY_STORM = "retry_storm"
    WAKE_ACCELERATION = "wake_acceleration"


class Patience(NamedTuple):
    """How long a task may wait before that is advisory, and before it is blocking."""

    slow_s: int
    blocking_s: int

    def judge(self, waited_s: float) -> Status:
        if waited_s >= self.blocking_s:
            return "error"
        return "warning" if waited_s >= self.slow_s else "ok"


def of_check(check: Check, family: Family, next_step: str) -> Iterator[Alert]:
    if check.status != "ok":
        evidence = {"check": check.name, **check.data}
        yield Alert(family, check.status, check.message, evidence, next_step)


def of_queues(reading: Reading, queues: list[QueueSummary], patience: Patience) -> Iterator[Alert]:
    for queue in queues:
        yield from _QueueAlerts(reading, queue, patience).all()


class _QueueAlerts:
    def __init__(self, reading: Reading, queue: QueueSummary, patience: Patience) -> None:
        self._reading = reading
        self._queue = queue
        self._patience = patience
        self._found = reading.census.queues[queue.name]
        self._stats = stats = queue.stats
        self._flow: dict[str, Any] = {
            "status": queue.status,
            "approximate_backlog_count": stats.approximate_backlog_count,
            "approximate_backlog_age": stats.approximate_backlog_age,
            "tasks_added_last_minute": stats.tasks_added_last_minute,
            "tasks_dispatched_last_minute": stats.tasks_dispatched_last_minute,
        }
        self._describe = f"`perdure task-queue describe {shlex.quote(queue.name)}`"

    def all(self) -> Iterator[Alert]:
        yield from (missing_builds := list(self._coverage()))
        if not (missing_builds and self._queue.status is QueueStatus.NO_ACTIVE_WORKERS):
            yield from self._pressure()
        # A wait that no worker could end has been told above, with its cause.
        if self._queue.name not in self._reading.workers.uncovered_queues:
            yield from self._lag()
            yield from self._starts()
        yield from self._storm()

    def _coverage(self) -> Iterator[Alert]:
        found = self._found
        blocked = found.workflow.blocked.plus(found.activity.blocked)
        if blocked.tasks and self._queue.name in self._reading.workers.uncovered_queues:
            builds = sorted(parts_of(version)[1] or "unversioned" for version in found.unserved)
            waiting = plural(blocked.tasks, "task")
            waited_ms = age_ms(blocked.oldest_at, self._reading.census.taken_at)
            yield self._alert(
                Family.COMPATIBLE_WORKER_COVERAGE,
                "error",
                f"No worker may take {waiting} for the build {', '.join(builds)}.",
                "Start or resume a worker of that build, or move the runs to one that has workers.",
                diagnostic="no_compatible_worker_for_task",
                required_compatibility=builds,
                compatibility_blocked_tasks=blocked.tasks,
                max_compatibility_blocked_age_ms=waited_ms,
            )

    def _pressure(self) -> Iterator[Alert]:
        state, stats = self._queue.status, self._stats
        waiting = stats.approximate_backlog_count
        status: Status = "ok"
        step = (
            f"Start a worker for this queue, or check its name and its workers: {self._describe}."
        )
        if state is QueueStatus.UNAVAILABLE:
            status, step = (
                "error",
                "Find what holds the lock on the queue's limits in the database.",
            )
        elif state in BLOCKING and waiting:
            status = "error"
        elif state in BLOCKING and stats.pollers.stale_count:
            status = "warning"
        elif state is QueueStatus.THROTTLED and waiting:
            status, step = "warning", f"Check that the limit is meant: {self._describe}."
        elif state is QueueStatus.SATURATED and waiting:
            status, step = self._judge_backlog(), "Add workers, or give them more slots."
        if status != "ok":
            pollers = stats.pollers
            yield self._alert(
                Family.POLLER_PRESSURE,
                status,
                f"{self._queue.reason} Waiting: {plural(waiting, 'task')}.",
                step,
                **self._flow,
                active_count=pollers.active_count,
                stale_count=pollers.stale_count,
            )

    def _lag(self) -> Iterator[Alert]:
        if self._stats.approximate_backlog_count and (status := self._judge_backlog()) != "ok":
            yield self._alert(
                Family.DURABLE_QUEUE_LAG,
                status,
                f"The oldest task has waited {self._stats.approximate_backlog_age}.",
                f"Add workers, or check the queue's limits: {self._describe}.",
                **self._flow,
            )

    def _starts(self) -> Iterator[Alert]:
        starting = self._found.workflow.starting
        waited_ms = age_ms(starting.oldest_at, self._reading.census.taken_at)
        if starting.tasks and (status := self._judge(waited_ms / 1000)) != "ok":
            yield self._alert(
                Family.WORKFLOW_START_BACKLOG,
                status,
                f"Runs have waited up to {waited_ms // 1000} s for their first workflow task.",
                f"See what holds the queue's workflow tasks back: {self._describe}.",
                pending_runs=starting.tasks,
                oldest_pending_start_at=moment_if_any(starting.oldest_at),
                max_pending_ms=waited_ms,
            )

    def _storm(self) -> Iterator[Alert]:
        flow, unhealthy = self._reading.flows[self._queue.name], self._found.unhealthy
        failed, attempts = flow.of(*marks.SETBACKS).times, flow.of(*marks.DISPATCHED).times
        is_storm = failed >= STORM and 2 * failed >= attempts
        if not (is_storm or unhealthy):
            return
        message = f"A lease has run out or a dispatch is late for {plural(unhealthy, 'task')}."
        step = "If it lasts, run `perdure repair-pass`."
        if is_storm:
            message = f"{failed} attempts failed in the last minute, while {attempts} began."
            step = "Find the runs and their errors with `perdure workflow list --stuck`."
        is_stalled = failed >= max(STORM, STALLED * attempts) and Mark.RUN_COMPLETED not in flow
        yield self._alert(
            Family.RETRY_STORM,
            "error" if is_stalled else "warning",
            message,
            step,
            unhealthy_tasks=unhealthy,
            tasks_failed_last_minute=failed,
            tasks_dispatched_last_minute=attempts,
        )

    def _judge_backlog(self) -> Status:
        return self._judge(self._stats.approximate_backlog_age_seconds or 0)

    def _judge(self, waited_s: float) -> Status:
        """A wait that an operator has asked for is never blocking."""
        status = self._patience.judge(waited_s)
        is_meant = self._queue.status is QueueStatus.THROTTLED
        return "warning" if is_meant and status == "error" else status

    def _alert(
        self, family: Family, status: Status, message: str, step: str, /, **evidence: Any
    ) -> Alert:
        return Alert(family, status, message, evidence, step, self._queue.name)
