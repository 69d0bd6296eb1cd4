"""The `perdure` command. Each subcommand is imported only when it runs, so `--help` is instant."""

import atexit
import gc
import os
import sys

from cyclopts import App, ArgumentCollection, CycloptsError, Group, config

from perdure.api.collector import collect_less_often
from perdure.api.release import VERSION
lazy from perdure.api.errors import PerdureError

# These may run for ever, or run their users' code. All others answer and end.
LASTING = {"serve", "worker", "console", "feed run", "feed replay", "isir sync", "isir extract"}
# The status that a shell gives a program which SIGPIPE ended.
READER_LEFT = 141


def _prefer_typed_target(_: App, __: tuple[str, ...], arguments: ArgumentCollection) -> None:
    """`--db` and `--address` answer one question, so either outranks the variables of both."""
    given = [each.tokens for each in arguments if each.name in ("--db", "--address")]
    if any(token.source == "cli" and token.value for tokens in given for token in tokens):
        for tokens in given:
            tokens[:] = [token for token in tokens if token.source == "cli"]


app = App(
    name="perdure",
    help="A durable workflow engine, with its state in SQLite or PostgreSQL.",
    help_format="plaintext",  # Markdown's libraries are slow to load. Line breaks stay.
    version=VERSION,
    config=[config.Env("PERDURE_", command=False), _prefer_typed_target],
)
# Under each heading of `--help`: a command, where it is defined, and what it does.
COMMANDS = {
    "Run": [
        ("serve", "serve:serve", "Serve Temporal's SDKs and CLI, and the console."),
        ("worker", "worker:worker", "Run a module's workflows."),
        ("console", "console:console", "Serve the console alone."),
    ],
    "Workflows": [
        ("workflow", "workflow:app", "Start, inspect and steer workflows."),
        ("task-queue", "task_queue:app", "See, limit and pause queues."),
        ("namespace", "namespace:app", "List and create namespaces; set retention."),
        ("history-export", "history_export:history_export", "Export a run's history for replay."),
    ],
    "Watch": [
        ("server", "diagnose:server", "See health, nodes and workers."),
        ("system", "diagnose:system", "See the fleet's metrics."),
        ("doctor", "diagnose:doctor", "Try out the database and the node."),
        ("audit", "audit:audit", "Show what operators have done."),
    ],
    "Maintain": [
        ("token", "token:app", "Create, list and revoke tokens."),
        ("migrate", "migrate:migrate", "Bring the schema up to date."),
        ("prune", "upkeep:prune", "Delete runs past their retention."),
        ("backup", "recovery:backup", "Back up a database in use."),
        ("restore", "recovery:restore", "Restore into an empty database."),
        ("rehearse-restore", "recovery:rehearse_restore", "Prove that a backup can be restored."),
    ],
    "Mend": [
        ("repair-pass", "upkeep:repair_pass", "Get stalled runs going."),
        ("rebuild-projections", "upkeep:rebuild_projections", "Rebuild lists and searches."),
        ("backfill-command-contracts", "backfill:backfill", "Ask workers for runs' handlers."),
    ],
    "Feeds": [
        ("feed", "feed:app", "Run feeds, see how they stand, and review."),
        ("isir", "isir:app", "Copy and search the Czech insolvency register."),
    ],
}
for _heading, _commands in COMMANDS.items():
    _group = Group.create_ordered(_heading)
    for _place, (_name, _where, _help) in enumerate(_commands):
        # In the command's own help, that line would take the place of its whole docstring.
        _line = None if _name in sys.argv[1:2] else _help
        app.command(f"perdure.cli.{_where}", name=_name, help=_line, group=_group, sort_key=_place)


def main() -> None:
    collect_less_often()
    is_lasting = any(" ".join(sys.argv[1:end]) in LASTING for end in (2, 3))
    run() if is_lasting else _run_short()


def _run_short() -> None:
    # Nearly all that a short command allocates is modules. Searching those for garbage, as they
    # load and again at the exit, would be a third of its time.
    gc.set_threshold(1_000_000)
    atexit.register(gc.freeze)
    # Or httpx would load its own command line, and three libraries for that.
    sys.modules.setdefault("httpx._main", None)  # type: ignore[arg-type]
    try:
        try:
            run()
        finally:
            print(end="", flush=True)
    except BrokenPipeError:  # As with `| head`. The exit would try to flush the rest again.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(READER_LEFT)


def run() -> None:
    try:
        app(exit_on_error=False)
    except CycloptsError:  # It has been printed. The parser's own status, 2, is a blocking alert's.
        sys.exit(os.EX_USAGE)
    except Exception as error:
        if not isinstance(error, PerdureError):
            raise
        sys.exit(f"perdure: {error}")
