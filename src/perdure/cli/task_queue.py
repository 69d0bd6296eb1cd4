"""`perdure task-queue`."""

import sys
from typing import Annotated, Literal

from cyclopts import App

from perdure.cli.options import WHOLE, Flag, Seconds
from perdure.cli.printing import print_json, print_table
from perdure.cli.queue_views import build_row, print_build, print_limits, print_queue, queue_row
from perdure.cli.targets import HERE, Target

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
        print_table(
            list(map(queue_row, found.task_queues)), "No queue has tasks, workers or limits."
        )
    if any(q.is_blocking and q.stats.approximate_backlog_count for q in found.task_queues):
        sys.exit(1)


@app.command
def describe(name: str, /, *, target: Target = HERE) -> None:
    """Show a queue's tasks, limits, workers and leases. Exits with 1 if it cannot serve tasks."""
    from perdure.operator.queues import describe_task_queue

    found = target.ask(describe_task_queue, name)
    print_queue(found, target)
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
    from perdure.api.errors import InvalidArgument
    from perdure.operator import queue_controls as controls

    if (name is not None) == all_queues:
        raise InvalidArgument("give a queue's name or --all-queues, and not both")
    is_asked = leases is not None or per_minute is not None
    if name is not None:
        if not is_asked:
            raise InvalidArgument('give --leases or --per-minute: a number, or "unlimited"')
        print_queue(target.ask(controls.limit_task_queue, name, leases, per_minute, kind), target)
        return
    if is_asked:
        found = target.ask(controls.limit_namespace, leases, per_minute, kind)
    else:
        found = target.ask(controls.get_namespace_limits)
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
    from perdure.operator.queue_controls import pause_task_queue

    print_queue(target.ask(pause_task_queue, name, kind, reason), target)


@app.command
def resume(name: str, /, *, kind: Kind | None = None, target: Target = HERE) -> None:
    """End a queue's pause, for one kind of task or both."""
    from perdure.operator.queue_controls import resume_task_queue

    print_queue(target.ask(resume_task_queue, name, kind), target)


@app.command
def drain_build(name: str, build_id: str, /, *, target: Target = HERE) -> None:
    """Give a build's workers no more of a queue's tasks. "" means those without a build ID."""
    from perdure.operator import builds

    print_build(target.ask(builds.drain_build, name, build_id), target)


@app.command
def resume_build(name: str, build_id: str, /, *, target: Target = HERE) -> None:
    """Let a drained build's workers take a queue's tasks again."""
    from perdure.operator import builds

    print_build(target.ask(builds.resume_build, name, build_id), target)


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
        print_queue(target.ask(remove_breaker, name, activity_type), target)
    else:
        print_queue(
            target.ask(set_breaker, name, activity_type, threshold, cooldown_seconds), target
        )
