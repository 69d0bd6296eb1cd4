"""`perdure doctor`, `perdure server` and `perdure system`."""

import sys
from collections.abc import Iterator

import msgspec
from cyclopts import App

from perdure.api.errors import OutdatedSchema
from perdure.cli.options import Flag, Seconds
from perdure.cli.printing import print_json, print_table, when
from perdure.cli.targets import DEFAULT_DB, HERE, Target
from perdure.operator import routes
from perdure.operator.reports.health import Health
lazy from perdure.operator.doctor import of_outdated

server = App(name="server", help="See a node's health and identity, and the nodes and workers.")
system = App(name="system", help="See the fleet's metrics.")

UNFIT, BLOCKING_ALERT = 1, 2


def doctor(
    *,
    strict: Flag = False,
    redis: str | None = None,
    target: Target = HERE,
) -> None:
    """Try out the database, its locks and disk, the clock and the wake-ups.

    It exits with 1 if the database cannot be used.

    Parameters
    ----------
    strict
        Exit with 1 on any error, such as a setting that could lose data.
    redis
        With --db, a redis:// URL to try. A server tries its own.
    """
    try:
        found = target.work(lambda operator: operator(routes.diagnose), redis=redis)
    except OutdatedSchema as error:
        found = of_outdated(target.db or DEFAULT_DB, error)
    if target.json:
        print_json(found)
    else:
        topology = found.topology
        print_table(msgspec.to_builtins(found.probes), "")
        print(f"\nPerdure {found.version} on {found.backend}: {found.status}")
        print(f"Shape: {topology['current_shape']}. Roles: {', '.join(topology['current_roles'])}.")
    if found.probes[0].status == "error" or (strict and found.status == "error"):
        sys.exit(UNFIT)


@server.command
def health(
    *, slow_after: Seconds = 60, blocking_after: Seconds = 600, target: Target = HERE
) -> None:
    """Run the health checks. Exit with 1 on an error, and with 2 on a blocking alert.

    Parameters
    ----------
    slow_after
        How long a task may wait before that is an advisory alert.
    blocking_after
        How long a task may wait before that is a blocking alert.
    """
    if not target.address:
        import perdure.server.catalogue  # noqa: F401  Higher layers add their checks as they load.

    found = target.ask(
        routes.read_health,
        slow_after_seconds=round(slow_after),
        blocking_after_seconds=round(blocking_after),
    )
    if target.json:
        print_json(found)
    else:
        _print_health(found)
    if found.status == "error":
        sys.exit(UNFIT)
    if any(alert.status == "error" for alert in found.coordination_alerts):
        sys.exit(BLOCKING_ALERT)


@server.command
def info(*, target: Target = HERE) -> None:
    """Show a node's version, topology and wake-ups, and who holds scheduler duty."""
    found = target.ask(routes.cluster_info)
    if target.json:
        print_json(found)
    else:
        for constant in ("role_vocabulary", "shape_assignments"):
            del found["topology"][constant]
        _print_facts(found)


@server.command
def nodes(*, target: Target = HERE) -> None:
    """List the servers and embedded engines that have the database open."""
    found = target.ask(routes.list_nodes)
    if target.json:
        print_json(found)
    else:
        columns = "server_id", "status", "version", "process_class", "is_scheduler", "last_seen_at"
        _print_columns(found.nodes, columns, "No process has this database open.")


@server.command
def workers(*, queue: str | None = None, target: Target = HERE) -> None:
    """List the workers that were seen in the last five minutes.

    Parameters
    ----------
    queue
        Only those of this queue.
    """
    found = target.ask(routes.list_workers, task_queue=queue)
    if target.json:
        print_json(found)
    else:
        columns = "identity", "task_queue", "status", "build_id", "runtime", "last_heartbeat_at"
        _print_columns(found.workers, columns, "No worker has been seen.")


@system.command
def operator_metrics(*, target: Target = HERE) -> None:
    """Count the backlog, starts, workers, repairs, histories and projections."""
    found = target.ask(routes.read_stats)
    if target.json:
        print_json(found)
    elif found.operator_metrics:
        facts = msgspec.to_builtins(found.operator_metrics)
        del facts["workers"]["fleet"]  # `perdure server workers` has it as a table.
        _print_facts(facts)
    if not found.available:
        sys.exit(f"perdure: the metrics cannot be read: {found.reason}")


def _print_health(found: Health) -> None:
    _print_columns(found.checks, ("name", "status", "category", "message"), "")
    if found.coordination_alerts:
        print()
        columns = "family", "status", "queue", "message", "next_step"
        _print_columns(found.coordination_alerts, columns, "")
    print(f"\nHealth: {found.status}")
    if found.recovery:
        backup, rehearsal = found.recovery.last_backup, found.recovery.last_restore_rehearsal
        print(f"Last backup: {when(backup.taken_at) if backup else 'never'}")
        print(f"Last restore rehearsal: {when(rehearsal.finished_at) if rehearsal else 'never'}")


def _print_columns(reports: object, columns: tuple[str, ...], if_empty: str) -> None:
    rows = [{name: each[name] for name in columns} for each in msgspec.to_builtins(reports)]
    print_table(rows, if_empty)


def _print_facts(facts: object) -> None:
    print_table([{"fact": name, "value": value} for name, value in _flatten("", facts)], "")


def _flatten(name: str, value: object) -> Iterator[tuple[str, object]]:
    if isinstance(value, dict):
        for key, inner in value.items():
            yield from _flatten(f"{name}.{key}" if name else key, inner)
    else:
        yield name, ", ".join(map(str, value)) if isinstance(value, list) else value
