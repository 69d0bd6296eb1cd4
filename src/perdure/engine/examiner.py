"""Examining stored runs. It reads the database, never the cache, which would hide a lost row."""

from collections import OrderedDict
from collections.abc import Collection
from typing import NamedTuple

from temporalio.api.history.v1 import History

from perdure.api.errors import Damaged, NotFound
from perdure.api.vocabulary import Flaw
from perdure.core import history
from perdure.core.gaps import Awaited, Gap, Lost
from perdure.core.records import AdoptChild, Child, ChildClosed, Run
from perdure.engine import histories
from perdure.store import epochs, findings, inspection, notes, workflows
from perdure.store.database import Database, Plan
from perdure.store.findings import Finding
from perdure.store.inspection import UNREADABLE, Stored
from perdure.store.workflows import Key, Loaded

REMEMBERED_RUNS = 1024


class Examined(NamedTuple):
    stored: dict[str, Stored]
    findings: list[Finding]
    gaps: dict[str, list[Gap]]


class Examiner:
    def __init__(self, database: Database) -> None:
        self._database = database
        # Within an epoch history only grows, so what was read of it need not be read again.
        self._awaited: OrderedDict[str, Awaited] = OrderedDict()
        self._epoch: int | None = None

    async def examine(
        self,
        run_ids: Collection[str],
        orphans: Collection[Finding] = (),
        *,
        record: bool = True,
        afresh: bool = False,
    ) -> Examined:
        """Find what is wrong with these runs now, and `record` that in place of what was known.

        With `afresh`, events that were sound at an earlier examination are read again.
        """
        for run_id in run_ids if afresh else ():
            self._awaited.pop(run_id, None)
        examined, new = await self._examine(run_ids, orphans, record)
        if new:  # Whoever mended one of them before it was recorded had nothing to withdraw.
            await self._examine({each.run_id for each in new}, (), record)
        return examined

    async def _examine(
        self, run_ids: Collection[str], orphans: Collection[Finding], record: bool
    ) -> tuple[Examined, set[Finding]]:
        run_ids = {*run_ids, *(each.run_id for each in orphans)}
        epoch, known, stored, found = await self._database.read(_compare(run_ids, orphans))
        if epoch != self._epoch:
            self._epoch = epoch
            self._awaited.clear()
        for each in known:
            if each.flaw is Flaw.BROKEN_HISTORY:  # Another process may have read it afresh.
                self._awaited.pop(each.run_id, None)
        broken = {each.run_id for each in found if each.flaw is Flaw.BROKEN_HISTORY}
        open_runs = [
            (each.key, each.run)
            for run_id, each in stored.items()
            if each.run and not each.run.closed_at and run_id not in broken
        ]
        gaps, unreadable = await self._gaps(open_runs)
        for key, run in open_runs:
            if lost := gaps.get(run.run_id):
                detail = "it has lost: " + ", ".join(map(str, lost[:5]))
                found.append(Finding(run.run_id, Flaw.NO_RESUME_PATH, *key, run.started_at, detail))
            elif run.run_id in unreadable:
                detail = "an event or a pending item of it cannot be read"
                found.append(Finding(run.run_id, Flaw.BROKEN_HISTORY, *key, run.started_at, detail))
        gone, new = (known - set(found), set(found) - known) if record else (set(), set())
        if gone or new:
            await self._database.write(findings.revise(gone, new))
        return Examined(stored, found, gaps), new

    async def _gaps(self, runs: list[tuple[Key, Run]]) -> tuple[dict[str, list[Gap]], set[str]]:
        """By run ID, with the IDs of the runs whose rows cannot be decoded."""
        gaps: dict[str, list[Gap]] = {}
        try:
            loaded, unfiled, unread = await self._database.read(self._load(runs))
            for key, run in runs:
                lost = await self._gaps_of(key, run.run_id, loaded[key], unread.get(run.run_id))
                if lost := lost + [Gap(Lost.PLACE)] * (key in unfiled):
                    gaps[run.run_id] = lost
        except (*UNREADABLE, Damaged):
            if len(runs) == 1:
                return {}, {runs[0][1].run_id}
            parts = [await self._gaps([each]) for each in runs]
            gaps = {run_id: lost for found, _ in parts for run_id, lost in found.items()}
            return gaps, {run_id for _, unreadable in parts for run_id in unreadable}
        return gaps, set()

    def _load(
        self, runs: list[tuple[Key, Run]]
    ) -> Plan[tuple[dict[Key, Loaded], set[Key], dict[str, bytes]]]:
        keys = list({key for key, _ in runs})
        loaded = yield from workflows.load(keys)
        short = [
            run.run_id
            for _, run in runs
            if run.run_id not in self._awaited and run.history_bytes <= inspection.SHORT_HISTORY
        ]
        return loaded, (yield from inspection.unfiled(keys)), (yield from inspection.events(short))

    async def _gaps_of(
        self, key: Key, run_id: str, loaded: Loaded, events: bytes | None
    ) -> list[Gap]:
        run = loaded.run
        if run is None or run.run_id != run_id:  # It has closed since it was read, as a rule.
            now = (await self._database.read(inspection.load([run_id]))).get(run_id)
            return [Gap(Lost.WORKFLOW_ID)] if now and now.run and not now.run.closed_at else []
        if run.closed_at:
            return []
        try:
            awaited = await self._read(run, events)
        except NotFound:  # Deleted just now.
            return []
        return awaited.gaps(run, loaded.items) + await self._silent_children(key, loaded)

    async def _read(self, run: Run, events: bytes | None) -> Awaited:
        # Taken out while in use, as another examination may be at another point of the run.
        awaited = self._awaited.pop(run.run_id, None)
        if awaited is None or awaited.next_event_id > run.next_event_id:
            awaited = Awaited()
            awaited.take(History.FromString(events or b"").events[: run.next_event_id - 1])
        if awaited.next_event_id < run.next_event_id:
            span = history.span_of(run, awaited.next_event_id)
            async for page in histories.pages(self._database, span):
                awaited.take(page.events)
        self._awaited[run.run_id] = awaited
        if len(self._awaited) > REMEMBERED_RUNS:
            self._awaited.popitem(last=False)
        return awaited

    async def _silent_children(self, key: Key, parent: Loaded) -> list[Gap]:
        """Children that have ended, with no letter on its way to say so."""
        started = [item for item in parent.items if type(item) is Child and item.run_id]
        asked = {item.event_id for item in parent.items if type(item) is AdoptChild}
        if not started:
            return []
        read = self._database.read
        found = await read(workflows.load(list({(key[0], each.workflow_id) for each in started})))
        silent = [
            Gap(Lost.CHILD_RESULT, child.id)
            for child in started
            if child.id not in asked and _is_silent(child, found[key[0], child.workflow_id])
        ]
        # A letter is dropped only after the parent has taken it, and so changed its version.
        if silent and (await read(workflows.versions([key]))).get(key) != parent.version:
            return []
        return silent


def _is_silent(child: Child, found: Loaded) -> bool:
    if found.run is None and found.items:  # It is damaged itself, or its letter is on its way.
        return False
    if found.run and not found.run.closed_at and found.run.first_run_id == child.run_id:
        return False
    letters = (item for item in found.items if type(item) is ChildClosed)
    return all(letter.first_run_id != child.run_id for letter in letters)


def _compare(
    run_ids: set[str], orphans: Collection[Finding]
) -> Plan[tuple[int | None, set[Finding], dict[str, Stored], list[Finding]]]:
    known = yield from findings.about(run_ids)
    listed = [each for each in (*known, *orphans) if each.flaw is Flaw.ORPHANED_SUMMARY]
    stored, found = yield from inspection.compare(run_ids, listed)
    return (yield from notes.load(epochs.NOTE, int)), set(known), stored, found
