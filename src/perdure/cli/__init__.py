"""The `perdure` command. Each subcommand is imported only when it runs, so `--help` is instant."""

import os
import sys
from importlib.metadata import version

from cyclopts import App, CycloptsError, config

app = App(
    name="perdure",
    help="A durable workflow engine, with its state in SQLite or PostgreSQL.",
    version=lambda: version("perdure"),
    config=config.Env("PERDURE_", command=False),
)
app.command("perdure.cli.serve:serve", name="serve", help="Serve Temporal's SDKs and CLI.")
app.command("perdure.cli.worker:worker", name="worker", help="Run a module's workflows.")
app.command("perdure.cli.console:console", name="console", help="Serve the console alone.")
app.command("perdure.cli.workflow:app", name="workflow", help="Start, inspect and steer workflows.")
app.command(
    "perdure.cli.history_export:history_export",
    name="history-export",
    help="Export a run's history for replay.",
)
app.command(
    "perdure.cli.backfill:backfill",
    name="backfill-command-contracts",
    help="Ask workers for runs' signals, queries and updates.",
)
app.command("perdure.cli.migrate:migrate", name="migrate", help="Bring the schema up to date.")
app.command(
    "perdure.cli.namespace:app", name="namespace", help="See namespaces, and set retention."
)
app.command("perdure.cli.upkeep:repair_pass", name="repair-pass", help="Get stalled runs going.")
app.command(
    "perdure.cli.upkeep:rebuild_projections",
    name="rebuild-projections",
    help="Rebuild what lists and searches read.",
)
app.command("perdure.cli.upkeep:prune", name="prune", help="Delete runs past their retention.")
app.command("perdure.cli.recovery:backup", name="backup", help="Back up a database in use.")
app.command("perdure.cli.recovery:restore", name="restore", help="Restore into an empty database.")
app.command(
    "perdure.cli.recovery:rehearse_restore",
    name="rehearse-restore",
    help="Prove that a backup can be restored.",
)
app.command("perdure.cli.task_queue:app", name="task-queue", help="See, limit and pause queues.")
app.command(
    "perdure.cli.isir:app", name="isir", help="Copy and search the Czech insolvency register."
)
app.command("perdure.cli.diagnose:doctor", name="doctor", help="Try out the database and the node.")
app.command("perdure.cli.diagnose:server", name="server", help="See health, nodes and workers.")
app.command("perdure.cli.diagnose:system", name="system", help="See the fleet's metrics.")
app.command("perdure.cli.feed:app", name="feed", help="Run feeds, see how they stand, and review.")
app.command("perdure.cli.token:app", name="token", help="Create, list and revoke tokens.")
app.command("perdure.cli.audit:audit", name="audit", help="Show what operators have done.")


def main() -> None:
    try:
        app(exit_on_error=False)
    except CycloptsError:  # It has been printed. The parser's own status, 2, is a blocking alert's.
        sys.exit(os.EX_USAGE)
    except Exception as error:
        from perdure.api.errors import PerdureError

        if not isinstance(error, PerdureError):
            raise
        sys.exit(f"perdure: {error}")
