"""Rebuilding what lists and searches read, while workflows go on running."""

from collections import Counter
from dataclasses import dataclass, field

from perdure.api.vocabulary import DRIFT, ORPHANS, Flaw
from perdure.core.records import Value
from perdure.core.time import DAY, Instant
from perdure.operator import walks
from perdure.operator.desk import Desk
from perdure.operator.reports.upkeep import Rebuild
from perdure.operator.walks import Cursor
from perdure.store import findings, inspection, notes, projections
from perdure.store.findings import NO_NAMESPACE, Finding

PAGE = 256
# An older interruption is not taken up, as the runs before it may have drifted since.
RESUMABLE_FOR = DAY


class Bookmark(Value, frozen=True):
    cursor: str
    left_at: Instant


async def rebuild_projections(
    desk: Desk,
    needs_rebuild: bool = False,
    dry_run: bool = False,
    prune_stale: bool = False,
    cursor: str | None = None,
) -> Rebuild:
    """Rebuild summaries and search terms, for up to a few seconds.

    Without a cursor it goes on from where a like rebuild stopped. An empty one starts afresh.
    """
    database, now = desk.node.database, desk.node.clock.now()
    note = f"rebuild:{desk.namespace.id}:{needs_rebuild}:{prune_stale}"
    bookmark = None if dry_run else await database.read(notes.load(note, Bookmark))
    resumed = cursor is None and bookmark is not None and now < bookmark.left_at + RESUMABLE_FOR
    position = Cursor.read(bookmark.cursor if bookmark and resumed else cursor or "")
    total = None if cursor else await database.search(projections.count_runs(desk.namespace.id))
    walk = _Walk(desk, position, needs_rebuild, dry_run, prune_stale)
    finished = False
    for _ in walks.turns():
        if finished := await walk.turn():
            break
    if not (finished or dry_run):
        await database.write(notes.put(note, Bookmark(str(position), now)))
    elif bookmark:
        await database.write(notes.remove(note))
    counts = dict(walk.found), walk.rebuilt, walk.pruned
    following = None if finished else str(position)
    return Rebuild(dry_run, resumed, position.runs_done, total, *counts, following)


@dataclass
class _Walk:
    """Through the runs by ID, and then through the summaries, for those with nothing else left."""

    desk: Desk
    cursor: Cursor
    only_flawed: bool
    dry_run: bool
    prunes: bool
    found: Counter[Flaw] = field(default_factory=Counter)
    rebuilt: int = 0
    pruned: int = 0

    async def turn(self) -> bool:
        """Do a page, and move the cursor past it. Return whether that was the last."""
        cursor, namespace_id = self.cursor, self.desk.namespace.id
        read = self.desk.node.database.read
        if not cursor.by_start:
            page = await read(inspection.run_ids_after(cursor.run_id, PAGE))
            await self._mend(await read(projections.unless_foreign(namespace_id, page)), [])
            cursor.by_start = len(page) < PAGE
            cursor.run_id = "" if cursor.by_start else page[-1]
            return False
        place = namespace_id, cursor.started_at, cursor.run_id
        orphans, following = await read(inspection.orphans_after(place, 4 * PAGE))
        await self._mend([], [each for each in orphans if each.namespace_id == namespace_id])
        if following is None or following[0] != namespace_id:
            return True
        _, cursor.started_at, cursor.run_id = following
        return False

    async def _mend(self, page: list[str], listed: list[Finding]) -> None:
        node, namespace_id = self.desk.node, self.desk.namespace.id
        read = node.database.read
        stored, flaws = await read(inspection.compare({*page, *(o.run_id for o in listed)}, listed))
        if lost := {each.run_id for each in flaws if each.flaw in ORPHANS and page}:
            listed = await node.database.search(projections.summaries_of(lost))
            _, orphans = await read(inspection.compare(lost, listed))
            flaws = [each for each in flaws if each.run_id not in lost] + orphans
        elif not page:  # A run with more left than its summary has been counted already.
            counted = {each.run_id for each in flaws if each.flaw is not Flaw.ORPHANED_SUMMARY}
            flaws = [each for each in flaws if each.run_id not in counted]
        ours = {each for each in flaws if each.namespace_id in (namespace_id, NO_NAMESPACE)}
        keys = {run_id: s.key for run_id, s in stored.items() if s.key[0] == namespace_id and s.run}
        self.cursor.runs_done += len(keys)
        if self.only_flawed:
            keys = {each.run_id: keys[each.run_id] for each in ours if each.flaw in DRIFT}
        remains = {
            each.run_id: (each.namespace_id, each.workflow_id)
            for each in ours
            if each.flaw in ORPHANS and self.prunes
        }
        self.found.update(each.flaw for each in ours)
        self.rebuilt += len(keys)
        self.pruned += len(remains)
        if self.dry_run:
            return
        if keys:
            misplaced = [each.run_id for each in ours if each.flaw is Flaw.MISSING_SUMMARY]
            await node.database.write(projections.rebuild(keys, misplaced))
        if remains:
            await node.database.write(projections.clear_remains(remains))
            for key in remains.values():
                node.writer.evict(key)
        known = await read(findings.about(page))
        if suspects := {each.run_id for each in (*ours, *known)}:
            await node.survey.examiner.examine(suspects, listed)
