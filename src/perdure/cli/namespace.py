"""`perdure namespace`."""

import msgspec
from cyclopts import App

from perdure.cli.printing import print_json, print_table
from perdure.cli.targets import HERE, Target
from perdure.operator import routes
from perdure.operator.reports.upkeep import RetentionStatus

app = App(name="namespace", help="List and create namespaces; set retention.")


@app.command(name="list")
def list_(*, target: Target = HERE) -> None:
    """List the namespaces."""
    found = target.ask(routes.list_namespaces)
    if target.json:
        print_json(found)
    else:
        print_table(msgspec.to_builtins(found.namespaces), "There is no namespace.")


@app.command
def create(name: str, /, *, target: Target = HERE) -> None:
    """Make a namespace. It keeps closed runs for ever, until it is given a retention."""
    made = target.ask(routes.create_namespace, name=name)
    print_json(made) if target.json else print(f"Created the namespace {made.name!r}.")


@app.command
def retention(period: str | None = None, /, *, target: Target = HERE) -> None:
    """Show how long closed runs are kept, or set that.

    Parameters
    ----------
    period
        Such as 30d or 12h, or `forever`. It also applies to runs that have already closed.
    """
    status = (
        target.ask(routes.retention_status)
        if period is None
        else target.ask(routes.set_retention, period=period)
    )
    print_retention(status, target)


def print_retention(status: RetentionStatus, target: Target) -> None:
    if target.json:
        print_json(status)
    elif (days := status.retention_days) is None:
        print(f"The namespace {status.namespace!r} keeps closed runs for ever.")
    else:
        period = f"{days:g}d" if days.is_integer() else f"{days * 24:g}h"
        expired = f"{'more than ' * status.scan_pressure}{status.expired_run_count}"
        print(f"The namespace {status.namespace!r} keeps closed runs for {period}.")
        print(f"Runs past that, and due to be deleted: {expired}.")
