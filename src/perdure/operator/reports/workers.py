"""What operators are told about workers and their builds."""

from datetime import datetime
from typing import Literal

from perdure.operator.reports import Report

WorkerStatus = Literal["active", "draining", "stale"]


class WorkerReport(Report, frozen=True):
    worker_id: str
    identity: str
    namespace: str
    task_queue: str
    status: WorkerStatus
    runtime: str | None
    sdk_version: str | None
    build_id: str | None
    deployment: str | None
    # Null if it has not said.
    max_concurrent_workflow_tasks: int | None
    max_concurrent_activity_tasks: int | None
    registered_at: datetime | None
    last_heartbeat_at: datetime


class WorkerList(Report, frozen=True):
    namespace: str
    workers: list[WorkerReport]
    stale_after_seconds: int


class BuildState(Report, frozen=True):
    namespace: str
    task_queue: str
    # None for the workers that name no build.
    build_id: str | None
    drain_intent: Literal["active", "draining"]
    drained_at: datetime | None
    # Whether it is the queue's current version, and since when.
    new_start_selected: bool
    promoted_at: datetime | None
    rollout_status: Literal["active", "draining", "stale_only", "no_workers"]
    active_worker_count: int
    draining_worker_count: int
    stale_worker_count: int
    total_worker_count: int
    runtimes: list[str]
    sdk_versions: list[str]
    last_heartbeat_at: datetime | None
    first_seen_at: datetime | None
    # Ready tasks wait for this build, and none of its workers may take them.
    has_blocked_tasks: bool


class BuildList(Report, frozen=True):
    namespace: str
    task_queue: str
    stale_after_seconds: int
    build_ids: list[BuildState]
