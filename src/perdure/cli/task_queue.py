"""`perdure task-queue`."""

import sys
from typing import Annotated, Literal

from cyclopts import App

from perdure.api.errors import InvalidArgument
from perdure.cli.options import WHOLE, Flag, Seconds
from perdure.cli.printing import print_json, print_table
from perdure.cli.queue_views import build_row, print_build, print_limits, print_queue, queue_row
from perdure.cli.targets import HERE, Target
from perdure.operator import routes

Kind = Literal["workflow", "activity"]
Limit = Annotated[Literal["unlimited"] | int | None, WHOLE]

app = App(name="task-queue", help="See queues, and limit, pause or drain them.")


@app.command(name="list")
def list_(*, target: Target = HERE) -> None:
    """List the queues. Exits with 1 if tasks wait in one that cannot serve them."""
    found = target.ask(routes.list_task_queues)
    if target.json:
        print_json(found)
    else:
        print_table(
            list(map(queue_row, found.task_queues)), "No queue has tasks, workers or limits."
        )
    if any(q.is_blocking and q.stats.approximate_backlog_count for q in found.task_queues):
        sys.exit(1)


@app.command
def describe(name: str, /, *, target: Target = HERE) -> None:
    """Show a queue's tasks, limits, workers and leases. Exits with 1 if it cannot serve tasks."""
    found = target.ask(routes.describe_task_queue, name=name)
    print_queue(found, target)
    if found.is_blocking:
        sys.exit(1)


@app.command
def builds(name: str, /, *, target: Target = HERE) -> None:
    """List the builds of a queue's workers."""
    found = target.ask(routes.list_builds, name=name)
    if target.json:
        print_json(found)
    else:
        print_table(list(map(build_row, found.build_ids)), "No worker has polled this queue.")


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
    if (name is not None) == all_queues:
        raise InvalidArgument("give a queue's name or --all-queues, and not both")
    is_asked = leases is not None or per_minute is not None
    if name is not None:
        if not is_asked:
            raise InvalidArgument('give --leases or --per-minute: a number, or "unlimited"')
        print_queue(
            target.ask(
                routes.limit_task_queue,
                name=name,
                max_active_leases=leases,
                max_dispatches_per_minute=per_minute,
                kind=kind,
            ),
            target,
        )
        return
    if is_asked:
        found = target.ask(
            routes.limit_namespace,
            max_active_leases=leases,
            max_dispatches_per_minute=per_minute,
            kind=kind,
        )
    else:
        found = target.ask(routes.get_namespace_limits)
    print_limits(found, target)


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
    print_queue(target.ask(routes.pause_task_queue, name=name, kind=kind, reason=reason), target)


@app.command
def resume(name: str, /, *, kind: Kind | None = None, target: Target = HERE) -> None:
    """End a queue's pause, for one kind of task or both."""
    print_queue(target.ask(routes.resume_task_queue, name=name, kind=kind), target)


@app.command
def drain_build(name: str, build_id: str, /, *, target: Target = HERE) -> None:
    """Give a build's workers no more of a queue's tasks. "" means those without a build ID."""
    print_build(target.ask(routes.drain_build, name=name, build_id=build_id), target)


@app.command
def resume_build(name: str, build_id: str, /, *, target: Target = HERE) -> None:
    """Let a drained build's workers take a queue's tasks again."""
    print_build(target.ask(routes.resume_build, name=name, build_id=build_id), target)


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
    if remove:
        print_queue(
            target.ask(routes.remove_breaker, name=name, activity_type=activity_type), target
        )
    else:
        print_queue(
            target.ask(
                routes.set_breaker,
                name=name,
                activity_type=activity_type,
                threshold=threshold,
                cooldown_seconds=cooldown_seconds,
            ),
            target,
        )
