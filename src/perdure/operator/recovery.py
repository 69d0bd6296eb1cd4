"""What other layers add to a restore, and the record of the last backup and restore.

Every table is in a backup already. A layer registers a `Part` for work that must follow a restore.
List its module in `server/catalogue.py`.
"""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass

from msgspec.structs import replace

from perdure.engine import Engine
from perdure.operator.desk import Desk
from perdure.operator.reports.recovery import BackupRecord, RecoveryEvidence, RestoreRecord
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
