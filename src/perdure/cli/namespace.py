"""`perdure namespace`."""

import msgspec
from cyclopts import App

from perdure.cli.records import print_json, print_table
from perdure.cli.targets import HERE, Target

app = App(name="namespace", help="See the namespaces.")


@app.command(name="list")
def list_(*, target: Target = HERE) -> None:
    """List the namespaces."""
    from perdure.operator.namespaces import list_namespaces

    found = target.ask(list_namespaces)
    if target.json:
        print_json(found)
    else:
        print_table(msgspec.to_builtins(found.namespaces), "There is no namespace.")
