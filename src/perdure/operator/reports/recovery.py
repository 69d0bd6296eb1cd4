"""The record of the last backup and restore."""

from datetime import datetime

from perdure.operator.reports import Report


class BackupRecord(Report, frozen=True):
    # It holds every commit made before this.
    taken_at: datetime
    duration_ms: int
    size_bytes: int


class RestoreStep(Report, frozen=True):
    name: str
    ok: bool
    message: str
    # Null if it is about the whole database.
    namespace: str | None = None


class RestoreRecord(Report, frozen=True):
    finished_at: datetime
    duration_ms: int
    backup_taken_at: datetime
    steps: list[RestoreStep]


class RecoveryEvidence(Report, frozen=True):
    """The last of each that succeeded, or null if none has."""

    last_backup: BackupRecord | None
    last_restore_rehearsal: RestoreRecord | None
    last_restore: RestoreRecord | None
