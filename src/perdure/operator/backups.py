"""A backup is a folder: the database's own dump, a manifest, and their checksums.

It is written under a hidden name, and gets its own only once all of it is on the disk.
"""

import asyncio
import hashlib
import shutil
import tempfile
import time
from contextlib import suppress
from datetime import UTC, datetime
from pathlib import Path

import msgspec

from perdure.api.errors import FailedPrecondition, InvalidArgument, PerdureError, UnusableDatabase
from perdure.api.release import VERSION
from perdure.operator.recovery import BACKUP
from perdure.operator.reports import Report
from perdure.operator.reports.recovery import BackupRecord
from perdure.store import dumps, namespaces, notes, open_database, schema
from perdure.store.database import Plan
from perdure.store.dumps import Site

FORMAT = 1
MANIFEST, CHECKSUMS = "manifest.json", "SHA256SUMS"


class File(Report, frozen=True):
    size_bytes: int
    sha256: str


class Manifest(BackupRecord, frozen=True):
    format: int
    perdure_version: str
    backend: str
    # It holds no user or password.
    source: str
    # The same for a database and all that are restored from it.
    cluster_id: str
    schema_version: int
    files: dict[str, File]
    # Always empty. Release 0.1.0 reads no manifest without it.
    parts: tuple[()] = ()

    @property
    def record(self) -> BackupRecord:
        return BackupRecord(self.taken_at, self.duration_ms, self.size_bytes)


class Backup(Report, frozen=True):
    path: str
    manifest: Manifest
    # Whether health will show it. Not if the database takes no writes, or has an older schema.
    recorded: bool


async def back_up(db: str, destination: Path) -> Backup:
    destination = destination.expanduser().resolve()
    site = dumps.site_of(db)
    try:
        if destination.exists() and (destination.is_file() or any(destination.iterdir())):
            raise FailedPrecondition(f"{destination} exists: give each backup a new name")
        identity = await site.peek(identify(site))
        destination.parent.mkdir(parents=True, exist_ok=True)
        stage = Path(tempfile.mkdtemp(prefix=".partial-", dir=destination.parent))
        try:
            manifest = await _write(site, stage, *identity)
            stage.rename(destination)
        finally:
            shutil.rmtree(stage, ignore_errors=True)
        dumps.flush(destination.parent)
    except OSError as error:
        raise FailedPrecondition(f"cannot write {destination}: {error.strerror}") from None
    return Backup(str(destination), manifest, await record(db, BACKUP, manifest.record))


async def check(folder: Path) -> Manifest:
    """Read the manifest of a backup that is whole, and that this release can restore."""
    try:
        text = (folder / MANIFEST).read_bytes()
        listed = (folder / CHECKSUMS).read_text("utf-8", "replace").split()
        if hashlib.sha256(text).hexdigest() not in listed:
            raise _damaged(folder, f"{MANIFEST} does not match its checksum")
        manifest = msgspec.json.decode(text, type=Manifest)
        if manifest.format > FORMAT or manifest.schema_version > schema.latest():
            raise FailedPrecondition(
                f"{folder} was written by a newer release, {manifest.perdure_version}: upgrade"
            )
        for name, expected in manifest.files.items():
            if await asyncio.to_thread(_measure, folder / name) != expected:
                raise _damaged(folder, f"{name} does not match its checksum")
    except OSError as error:
        if not folder.is_dir():
            raise InvalidArgument(f"there is no backup folder at {folder}") from None
        raise _damaged(folder, f"{Path(error.filename or '').name}: {error.strerror}") from None
    except msgspec.DecodeError as error:
        raise _damaged(folder, f"{MANIFEST} cannot be read: {error}") from None
    return manifest


def identify(site: Site) -> Plan[tuple[int, str]]:
    """The schema's version, and the cluster's ID."""
    found = yield from schema.inspect(site.name, site.list_tables)
    if not found:
        raise UnusableDatabase(f"{site.name} holds no Perdure database; check --db")
    return found, next((each.uuid for each in (yield from namespaces.load_all())), "")


async def record(db: str, name: str, evidence: Report) -> bool:
    """Return whether that worked. Not if the database takes no writes, or has an older schema."""
    with suppress(PerdureError):
        database = await open_database(db, schema.Leave.USE)
        try:
            await database.write(notes.put(name, evidence))
        finally:
            await database.close()
        return True
    return False


def ms_since(began: float) -> int:
    return round((time.monotonic() - began) * 1000)


async def _write(site: Site, stage: Path, schema_version: int, cluster_id: str) -> Manifest:
    taken_at, began = datetime.now(UTC), time.monotonic()
    await site.dump(stage / site.file_name)
    dump = await asyncio.to_thread(_measure, stage / site.file_name)
    manifest = Manifest(
        taken_at=taken_at,
        duration_ms=ms_since(began),
        size_bytes=dump.size_bytes,
        format=FORMAT,
        perdure_version=VERSION,
        backend=site.kind,
        source=site.name,
        cluster_id=cluster_id,
        schema_version=schema_version,
        files={site.file_name: dump},
    )
    (stage / MANIFEST).write_bytes(msgspec.json.format(msgspec.json.encode(manifest)) + b"\n")
    listed = manifest.files | {MANIFEST: _measure(stage / MANIFEST)}
    lines = [f"{file.sha256}  {name}\n" for name, file in listed.items()]
    (stage / CHECKSUMS).write_text("".join(lines), "utf-8")
    await asyncio.to_thread(dumps.flush, *stage.iterdir(), stage)
    return manifest


def _measure(path: Path) -> File:
    with path.open("rb") as opened:
        return File(path.stat().st_size, hashlib.file_digest(opened, "sha256").hexdigest())


def _damaged(folder: Path, why: str) -> PerdureError:
    return FailedPrecondition(f"the backup at {folder} is damaged or incomplete ({why})")
