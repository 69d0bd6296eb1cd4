"""Restoring a backup, proving that the result works, and rehearsing both."""

import asyncio
import tempfile
import time
from collections.abc import Awaitable, Callable
from datetime import UTC, datetime
from functools import partial
from pathlib import Path

from msgspec.structs import replace

from perdure.api.errors import FailedPrecondition, InvalidArgument, PerdureError
from perdure.api.vocabulary import Flaw
from perdure.core import leases
from perdure.engine import Engine, Settings
from perdure.engine.ids import Ids
from perdure.engine.namespaces import DEFAULT
from perdure.operator import backups, passes, routes
from perdure.operator.backups import Manifest
from perdure.operator.desk import LocalOperator
from perdure.operator.operations import Operator
from perdure.operator.recovery import BACKUP, PARTS, REHEARSAL, RESTORE
from perdure.operator.reports import Report
from perdure.operator.reports.recovery import RestoreRecord, RestoreStep
from perdure.operator.routes import export_history, list_runs, read_health
from perdure.store import dumps, epochs, notes
from perdure.store.workflows import Key


class Restore(Report, frozen=True):
    # Whether every step succeeded.
    ok: bool
    database: str
    record: RestoreRecord
    # Whether health will show it.
    recorded: bool


async def restore(folder: Path, db: str) -> Restore:
    """Nothing is written unless the backup is whole and the database is empty."""
    began = time.monotonic()
    folder = folder.expanduser().resolve()
    return await _restore(folder, await backups.check(folder), db, began)


async def rehearse(folder: Path, live_db: str, scratch_db: str | None) -> Restore:
    """Restore into a scratch database, and record the success in the live one."""
    began = time.monotonic()
    folder = folder.expanduser().resolve()
    manifest, live = await backups.check(folder), dumps.site_of(live_db)
    if (await live.peek(backups.identify(live)))[1] != manifest.cluster_id:
        raise InvalidArgument(f"that is a backup of {manifest.source}, and not of {live.name}")
    if scratch_db is None and manifest.backend != dumps.SqliteSite.kind:
        raise InvalidArgument("give --into the URL of an empty PostgreSQL database to rehearse in")
    with tempfile.TemporaryDirectory(prefix="perdure-rehearsal-") as scratch:
        result = await _restore(folder, manifest, scratch_db or f"{scratch}/perdure.db", began)
    recorded = result.ok and await backups.record(live_db, REHEARSAL, result.record)
    return replace(result, recorded=recorded)


async def _restore(folder: Path, manifest: Manifest, db: str, began: float) -> Restore:
    site = dumps.site_of(db)
    if site.kind != manifest.backend:
        raise InvalidArgument(f"a {manifest.backend} backup cannot be restored into {site.kind}")
    epoch = Ids().nonce()
    try:
        leased = await site.load(folder / site.file_name, epochs.begin(epoch))
    except OSError as error:
        raise FailedPrecondition(f"cannot write {site.name}: {error.strerror}") from None
    engine = await Engine.open(db, Settings(visiting=True))
    try:
        steps = [await _step("task_leases", partial(_release, engine, leased, epoch))]
        steps += await _verify(engine)
        record = RestoreRecord(datetime.now(UTC), backups.ms_since(began), manifest.taken_at, steps)
        await engine.node.database.write(notes.put(BACKUP, manifest.record))
        if ok := all(step.ok for step in steps):
            await engine.node.database.write(notes.put(RESTORE, record))
    finally:
        await engine.close()
    return Restore(ok, site.name, record, ok)


async def _verify(engine: Engine) -> list[RestoreStep]:
    operators = {
        each.name: LocalOperator(engine, each.name, in_process=True)
        for each in await engine.node.namespaces.refresh()
        if not each.deleted_at
    }

    async def everywhere(name: str, act: Callable[[Operator], Awaitable[str]]) -> list[RestoreStep]:
        return [await _step(name, partial(act, each), where) for where, each in operators.items()]

    steps = [await _step("doctor", partial(_diagnose, operators[DEFAULT]))]
    steps += await everywhere("projections", _rebuild)
    steps += await everywhere("repair", _repair)
    steps += await everywhere("history_export", _export)
    steps += [await _step(p.name, partial(p.verify, engine)) for p in PARTS.values()]
    return steps + await everywhere("health", _health)


async def _step(
    name: str, act: Callable[[], Awaitable[str]], namespace: str | None = None
) -> RestoreStep:
    try:
        return RestoreStep(name, True, await act(), namespace)
    except PerdureError as error:
        return RestoreStep(name, False, str(error), namespace)


async def _release(engine: Engine, leased: set[Key], epoch: int) -> str:
    """No worker holds these leases now. Left alone, each would cost a timeout and an attempt."""
    node, rule = engine.node, partial(leases.release, lease=epoch)
    namespaces = {each.id: each for each in node.namespaces.known}
    await asyncio.gather(*(node.writer.run(namespaces[id_], name, rule) for id_, name in leased))
    return f"every earlier task token is void; workflows with tasks queued again: {len(leased)}"


async def _diagnose(operator: Operator) -> str:
    found = await operator(routes.diagnose)
    problems = "; ".join(p.message for p in found.probes if p.status in ("warning", "error"))
    if found.status == "error":
        raise FailedPrecondition(problems)
    return problems or f"{len(found.probes)} probes found nothing wrong"


async def _rebuild(operator: Operator) -> str:
    """This examines every run, so it also finds any history that is not whole."""
    report = await passes.whole_rebuild(operator, needs_rebuild=True, restart=True)
    if broken := report.found.get(Flaw.BROKEN_HISTORY):
        raise FailedPrecondition(f"runs with a broken history: {broken}; health names them")
    return f"runs examined: {report.runs_done}; rebuilt: {report.rebuilt}"


async def _repair(operator: Operator) -> str:
    report = await passes.whole_repair(operator)
    if failures := report.missing_run_failures + report.existing_task_failures:
        first = f"{failures[0].workflow_id!r}: {failures[0].message}"
        raise FailedPrecondition(f"runs that cannot be repaired: {len(failures)}, such as {first}")
    return f"open runs examined: {report.examined_runs}; repaired: {report.repaired_missing_tasks}"


async def _export(operator: Operator) -> str:
    for run in (await operator(list_runs, "all", page_size=1)).workflows:
        export = await operator(export_history, run.workflow_id, run.run_id)
        return f"exported {export.event_count} events of the newest run, {run.run_id}"
    return "there is no run to export"


async def _health(operator: Operator) -> str:
    health = await operator(read_health)
    problems = "; ".join(f"{c.name}: {c.message}" for c in health.checks if c.status != "ok")
    if health.status == "error":
        raise FailedPrecondition(problems)
    return problems or "every check is ok"
