"""`perdure backup`, `restore` and `rehearse-restore`. They work on the database itself."""

import sys
from pathlib import Path
lazy import asyncio

from perdure.cli.options import Db, Json
from perdure.cli.printing import print_json, print_table, when
from perdure.cli.targets import DEFAULT_DB
lazy from perdure.operator import restores
lazy from perdure.operator.backups import back_up
lazy from perdure.operator.restores import Restore

UNRECORDED = "Health will not show it: the database takes no writes, or has an older schema."
NEXT = """
Before traffic returns:
  1. Revoke again any token that was revoked after the backup: perdure token list
  2. Start the nodes, and wait for /api/ready.
  3. Start the workers, and see that they poll: perdure task-queue list
  4. Record the contracts that open runs lack: perdure backfill-command-contracts"""


def backup(folder: Path, /, *, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Back up a database, which may be in use, with a manifest and checksums.

    Parameters
    ----------
    folder
        A new folder for this backup.
    """
    made = asyncio.run(back_up(db, folder))
    if json:
        print_json(made)
        return
    size, seconds = made.manifest.size_bytes / 1e6, made.manifest.duration_ms / 1000
    print(f"Backed up {made.manifest.source} to {made.path}: {size:.1f} MB in {seconds:.1f} s.")
    if not made.recorded:
        print(UNRECORDED)


def restore(folder: Path, /, *, db: Db = DEFAULT_DB, json: Json = False) -> None:
    """Restore a backup into an empty database, then check and mend the result.

    Stop every process of the old database first.

    Parameters
    ----------
    folder
        What `perdure backup` wrote.
    """
    import perdure.server.catalogue  # noqa: F401 - It registers the parts.

    result = asyncio.run(restores.restore(folder, db))
    _report(result, json, f"Restored {result.database}", NEXT)


def rehearse_restore(
    folder: Path, /, *, db: Db = DEFAULT_DB, into: str | None = None, json: Json = False
) -> None:
    """Restore a backup into a scratch database, and record the success in the live one, --db.

    Parameters
    ----------
    folder
        What `perdure backup` wrote.
    into
        An empty database, which is left to you afterwards. SQLite can use a temporary file.
    """
    import perdure.server.catalogue  # noqa: F401 - It registers the parts.

    result = asyncio.run(restores.rehearse(folder, db, into))
    following = "Health now shows this rehearsal." if result.recorded else UNRECORDED
    _report(result, json, "Restored a scratch copy", following)


def _report(result: Restore, json: bool, done: str, following: str) -> None:
    record = result.record
    if json:
        print_json(result)
    else:
        steps = [
            {
                "step": step.name,
                "namespace": step.namespace,
                "status": "ok" if step.ok else "FAILED",
                "message": step.message,
            }
            for step in record.steps
        ]
        print_table(steps, "")
        state = when(record.backup_taken_at)
        print(f"\n{done} to its state of {state}, in {record.duration_ms / 1000:.1f} s.")
        print(following if result.ok else "A step failed: do not trust the result with traffic.")
    if not result.ok:
        sys.exit(1)
