"""`perdure task-queue`."""

import sys
from collections.abc import Sequence
from typing import TYPE_CHECKING, Annotated, Literal

import msgspec
from cyclopts import App

from perdure.cli.options import WHOLE, Flag, Seconds
from perdure.cli.printing import Record, print_json, print_table, when
from perdure.cli.targets import HERE, Target

if TYPE_CHECKING:
    from perdure.operator.builds import BuildState
    from perdure.operator.queue_reports import QueueDetail, QueueSummary, TaskAdmission

Kind = Literal["workflow", "activity"]
Limit = Annotated[Literal["unlimited"] | int | None, WHOLE]

app = App(name="task-queue", help="See queues, and limit, pause or drain them.")


@app.command(name="list")
def list_(*, target: Target = HERE) -> None:
    """List the queues. Exits with 1 if tasks wait in one that cannot serve them."""
    from perdure.operator.queues import list_task_queues

    found = target.ask(list_task_queues)
    if target.json:
        print_json(found)
    else:
        print_table(list(map(_row, found.task_queues)), "No queue has tasks, workers or limits.")
    if any(q.is_blocking and q.stats.approximate_backlog_count for q in found.task_queues):
        sys.exit(1)


@app.command
def describe(name: str, /, *, target: Target = HERE) -> None:
    """Show a queue's tasks, limits, workers and leases. Exits with 1 if it cannot serve tasks."""
    from perdure.operator.queues import describe_task_queue

    found = target.ask(describe_task_queue, name)
    _show(found, target)
    if found.is_blocking:
        sys.exit(1)


@app.command
def builds(name: str, /, *, target: Target = HERE) -> None:
    """List the builds of a queue's workers."""
    from perdure.operator.builds import list_builds

    found = target.ask(list_builds, name)
    if target.json:
        print_json(found)
    else:
        print_table(list(map(_build_row, found.build_ids)), "No worker has polled this queue.")


@app.command
def limit(
    name: str | None = None,
    /,
    *,
    leases: Limit = None,
    per_minute: Limit = None,
    kind: Kind = "activity",
    all_queues: Flag = False,
    target: Target = HERE,
) -> None:
    """Limit a queue, or all of a namespace's queues together.

    Parameters
    ----------
    leases
        How many tasks may run at once, or "unlimited".
    per_minute
        How many may begin in any 60 seconds, or "unlimited".
    kind
        Which of its tasks to limit.
    all_queues
        Limit the namespace, instead of one queue. Without a limit, show those that it has.
    """
    from perdure.api.errors import InvalidArgument
    from perdure.operator import queue_controls as controls

    if (name is not None) == all_queues:
        raise InvalidArgument("give a queue's name or --all-queues, and not both")
    is_asked = leases is not None or per_minute is not None
    if name is not None:
        if not is_asked:
            raise InvalidArgument('give --leases or --per-minute: a number, or "unlimited"')
        _show(target.ask(controls.limit_task_queue, name, leases, per_minute, kind), target)
        return
    if is_asked:
        found = target.ask(controls.limit_namespace, leases, per_minute, kind)
    else:
        found = target.ask(controls.get_namespace_limits)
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


@app.command
def pause(
    name: str, /, *, kind: Kind | None = None, reason: str = "", target: Target = HERE
) -> None:
    """Hand out no more of a queue's tasks. Those that are running go on.

    Parameters
    ----------
    kind
        Pause only this kind of task.
    reason
        Shown to whoever looks at the queue.
    """
    from perdure.operator.queue_controls import pause_task_queue

    _show(target.ask(pause_task_queue, name, kind, reason), target)


@app.command
def resume(name: str, /, *, kind: Kind | None = None, target: Target = HERE) -> None:
    """End a queue's pause, for one kind of task or both."""
    from perdure.operator.queue_controls import resume_task_queue

    _show(target.ask(resume_task_queue, name, kind), target)


@app.command
def drain_build(name: str, build_id: str, /, *, target: Target = HERE) -> None:
    """Give a build's workers no more of a queue's tasks. "" means those without a build ID."""
    from perdure.operator import builds

    _show_build(target.ask(builds.drain_build, name, build_id), target)


@app.command
def resume_build(name: str, build_id: str, /, *, target: Target = HERE) -> None:
    """Let a drained build's workers take a queue's tasks again."""
    from perdure.operator import builds

    _show_build(target.ask(builds.resume_build, name, build_id), target)


@app.command
def breaker(
    name: str,
    activity_type: str,
    /,
    *,
    threshold: Annotated[int, WHOLE] = 5,
    cooldown_seconds: Seconds = 30,
    remove: Flag = False,
    target: Target = HERE,
) -> None:
    """Give an activity type a circuit breaker, or close the one that it has.

    Parameters
    ----------
    threshold
        This many retryable failures in a row open it.
    cooldown_seconds
        How long it holds attempts back before it lets one through.
    remove
        Remove it instead.
    """
    from perdure.operator.queue_controls import remove_breaker, set_breaker

    if remove:
        _show(target.ask(remove_breaker, name, activity_type), target)
    else:
        _show(target.ask(set_breaker, name, activity_type, threshold, cooldown_seconds), target)


def _row(queue: "QueueSummary") -> dict[str, object]:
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


def _show(queue: "QueueDetail", target: Target) -> None:
    if not (queue.pollers or queue.current_leases or queue.stats.approximate_backlog_count):
        _doubt(f"the queue {queue.name!r} has no workers and no waiting tasks")
    if target.json:
        print_json(queue)
        return
    print_table([_row(queue) | {"why": queue.reason}], "")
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


def _limits(of: "TaskAdmission") -> str:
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


def _build_row(build: "BuildState") -> dict[str, object]:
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


def _show_build(build: "BuildState", target: Target) -> None:
    if not (build.active_worker_count or build.draining_worker_count or build.stale_worker_count):
        _doubt(f"no worker of this queue has the build {build.build_id or ''!r}")
    if target.json:
        print_json(build)
    else:
        print_table([_build_row(build)], "")
