"""What the writer asks of the store: one plan to load a batch, and one to commit it."""

from collections.abc import Sequence
from typing import Any, NamedTuple

from perdure.core.gates import admit
from perdure.core.letters import Mail
from perdure.core.workflow import Changes, NotLoaded, Workflow
from perdure.engine.cache import Slot
from perdure.store import attributes, meters
from perdure.store import workflows as store
from perdure.store.database import Plan
from perdure.store.duties import Fence
from perdure.store.workflows import Key, Saved, Write


class Sealed(NamedTuple):
    """A workflow's share of a batch, and what to do once that has committed."""

    slot: Slot
    workflow: Workflow
    write: Write | None
    changes: Changes
    mail: Mail
    fence: Fence | None


def load(wanted: list[tuple[Key, NotLoaded | None]]) -> Plan[tuple[Any, ...]]:
    extras = [(key, needs) for key, needs in wanted if needs]
    workflows = yield from store.load([key for key, needs in wanted if not needs], with_tail=True)
    runs = yield from store.load_runs([(key, n.run_id) for key, n in extras if n.run_id])
    receipts = yield from store.load_receipts([(key, r) for key, n in extras for r in n.receipts])
    types = yield from attributes.load({key[0] for key, n in extras if n.attribute_types})
    return workflows, runs, receipts, types


def commit(batch: list[Sealed], version: int, wanted: Sequence[Key] = ()) -> Plan[Saved]:
    """Save the writes and confirm the rest. Those that come back `current` need no deciding again.

    The `wanted` workflows are fetched on the way.
    """
    gates = {
        s: g for each in batch for entry in each.changes.entries for s, g in entry.gates.items()
    }
    if not gates:
        return (yield from _commit(batch, version, wanted, is_last=True))
    before = yield from meters.with_leases((yield from meters.lock(gates)), gates)
    trial, after = dict(before), dict(before)
    batch = [sealed for sealed in batch if admit(sealed.changes.entries, trial)]
    saved = yield from _commit(batch, version, wanted, is_last=False)
    for sealed in batch:
        if sealed.slot.key in saved.current:
            for entry in sealed.changes.entries:
                entry.enter(after)
    yield from meters.save(after, before)
    return saved


def _commit(
    batch: list[Sealed], version: int, wanted: Sequence[Key], *, is_last: bool
) -> Plan[Saved]:
    for fence in {sealed.fence for sealed in batch if sealed.fence and sealed.write}:
        if not (yield from fence.holds()):
            batch = [sealed for sealed in batch if sealed.fence is not fence]
    writes = [sealed.write for sealed in batch if sealed.write]
    read = {sealed.slot.key: sealed.slot.latest_version for sealed in batch if not sealed.write}
    return (yield from store.save(writes, version, read, wanted, is_last=is_last))
