"""Queues and builds as a terminal shows them."""

import sys
from collections.abc import Sequence

import msgspec

from perdure.cli.printing import Record, print_json, print_table, when
from perdure.cli.targets import Target
from perdure.operator.reports.queues import (
    NamespaceLimits,
    QueueDetail,
    QueueSummary,
    TaskAdmission,
)
from perdure.operator.reports.workers import BuildState


def print_limits(found: NamespaceLimits, target: Target) -> None:
    if target.json:
        print_json(found)
        return
    rows = [
        {
            "kind": each.kind,
            "leases": _of(each.active_lease_count, each.max_active_leases),
            "per minute": _of(each.dispatch_count_this_minute, each.max_dispatches_per_minute),
        }
        for each in found.limits
    ]
    print_table(rows, "")


def queue_row(queue: QueueSummary) -> dict[str, object]:
    stats = queue.stats
    return {
        "queue": queue.name,
        "status": ", ".join([queue.status, *queue.diagnostics]),
        "backlog": stats.approximate_backlog_count,
        "oldest": stats.approximate_backlog_age,
        "leased": stats.workflow_tasks.leased_count + stats.activity_tasks.leased_count,
        "workers": stats.pollers.active_count,
        "added/min": stats.tasks_added_last_minute,
        "taken/min": stats.tasks_dispatched_last_minute,
    }


def print_queue(queue: QueueDetail, target: Target) -> None:
    if not (queue.pollers or queue.current_leases or queue.stats.approximate_backlog_count):
        _doubt(f"the queue {queue.name!r} has no workers and no waiting tasks")
    if target.json:
        print_json(queue)
        return
    print_table([queue_row(queue) | {"why": queue.reason}], "")
    kinds = [
        {
            "kind": kind,
            "status": admission.status,
            "ready": stats.ready_count,
            "delayed": stats.delayed_count,
            "leased": stats.leased_count,
            "expired": stats.expired_lease_count,
            "slots": admission.configured_slot_count,
            "limits": _limits(admission),
        }
        for kind, stats, admission in (
            ("workflow", queue.stats.workflow_tasks, queue.admission.workflow_tasks),
            ("activity", queue.stats.activity_tasks, queue.admission.activity_tasks),
        )
    ]
    workers = [
        {
            "worker": each.identity,
            "build": each.build_id,
            "status": each.status,
            "takes": ", ".join(each.task_kinds),
            "seen": when(each.last_heartbeat_at),
        }
        for each in queue.pollers
    ]
    leases = [
        {
            "leased to": each.lease_owner,
            "workflow": each.workflow_id,
            "task": each.activity_type or "(workflow task)",
            "attempt": each.attempt,
            "expires": when(each.lease_expires_at),
        }
        for each in queue.current_leases
    ]
    tables: list[Sequence[Record]] = [kinds, workers, msgspec.to_builtins(queue.breakers), leases]
    for table in filter(None, tables):
        print()
        print_table(table, "")


def _limits(of: TaskAdmission) -> str:
    uses = {
        "at once": _of(of.server_active_lease_count, of.server_max_active_leases_per_queue),
        "a minute": _of(of.server_dispatch_count_this_minute, of.server_max_dispatches_per_minute),
        "at once in the namespace": _of(
            of.server_namespace_active_lease_count, of.server_max_active_leases_per_namespace
        ),
        "a minute in the namespace": _of(
            of.server_namespace_dispatch_count_this_minute,
            of.server_max_dispatches_per_minute_per_namespace,
        ),
        "a second": "" if of.max_tasks_per_second is None else f"{of.max_tasks_per_second:g}",
    }
    paused = ["paused"] if of.paused_at else []
    return ", ".join([*paused, *(f"{use} {unit}" for unit, use in uses.items() if use)])


def _of(used: int | None, limit: int | None) -> str:
    return "" if limit is None else f"{used} of {limit}"


def build_row(build: BuildState) -> dict[str, object]:
    blocked = ", no_compatible_worker_for_task" if build.has_blocked_tasks else ""
    return {
        "build": build.build_id,
        "status": build.rollout_status + blocked,
        "gets new runs": "yes" if build.new_start_selected else "no",
        "active": build.active_worker_count,
        "draining": build.draining_worker_count,
        "stale": build.stale_worker_count,
    }


def _doubt(fact: str) -> None:
    """Any name may be limited ahead of its use, so a mistyped one would seem to have worked."""
    print(f"perdure: {fact}; is the name right?", file=sys.stderr)


def print_build(build: BuildState, target: Target) -> None:
    if not (build.active_worker_count or build.draining_worker_count or build.stale_worker_count):
        _doubt(f"no worker of this queue has the build {build.build_id or ''!r}")
    if target.json:
        print_json(build)
    else:
        print_table([build_row(build)], "")
