"""What other layers add to a restore, and the record of the last backup and restore.

Every table is in a backup already. A layer registers a `Part` for work that must follow a restore.
List its module in `server/catalogue.py`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from datetime import datetime

from msgspec.structs import replace

from perdure.engine import Engine
from perdure.operator.operations import Desk
from perdure.operator.reports import Report
from perdure.store import notes
from perdure.store.database import Plan

BACKUP, RESTORE, REHEARSAL = "last_backup", "last_restore", "last_rehearsal"


@dataclass(frozen=True, kw_only=True)
class Part:
    name: str
    # Check and mend after a restore, and say what was done. A `PerdureError` fails the step.
    verify: Callable[[Engine], Awaitable[str]]


PARTS: dict[str, Part] = {}


def register(part: Part) -> None:
    PARTS[part.name] = part


class BackupRecord(Report, frozen=True):
    # It holds every commit made before this.
    taken_at: datetime
    duration_ms: int
    size_bytes: int


class Step(Report, frozen=True):
    name: str
    ok: bool
    message: str
    # Null if it is about the whole database.
    namespace: str | None = None


class RestoreRecord(Report, frozen=True):
    finished_at: datetime
    duration_ms: int
    backup_taken_at: datetime
    steps: list[Step]


class RecoveryEvidence(Report, frozen=True):
    """The last of each that succeeded, or null if none has."""

    last_backup: BackupRecord | None
    last_restore_rehearsal: RestoreRecord | None
    last_restore: RestoreRecord | None


async def recovery_evidence(desk: Desk) -> RecoveryEvidence:
    def visible(record: RestoreRecord | None) -> RestoreRecord | None:
        """Steps name runs, queues and feeds. One about the whole database may name anyone's."""
        return record and replace(
            record, steps=[step for step in record.steps if desk.may_see(step.namespace or "")]
        )

    def read() -> Plan[RecoveryEvidence]:
        return RecoveryEvidence(
            (yield from notes.load(BACKUP, BackupRecord)),
            visible((yield from notes.load(REHEARSAL, RestoreRecord))),
            visible((yield from notes.load(RESTORE, RestoreRecord))),
        )

    return await desk.node.database.read(read())
