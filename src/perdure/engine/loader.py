"""Reading into the cache what its operations lack: a workflow, or rows that a rule asked for."""

import logging
from collections.abc import Callable
from typing import NamedTuple

from perdure.api.errors import Damaged, ServiceError, Unavailable
from perdure.core.records import Namespace
from perdure.core.workflow import Environment, NotLoaded, Workflow
from perdure.engine import plans
from perdure.engine.cache import Cache, Slot
from perdure.store import workflows as store
from perdure.store.database import Runner
from perdure.store.inspection import UNREADABLE

log = logging.getLogger("perdure.engine")


class Asked(NamedTuple):
    """What a slot lacked when a load began. If that changes meanwhile, the rows are stale."""

    slot: Slot
    workflow: Workflow | None
    needs: NotLoaded | None
    losses: int
    # How many loads had begun, with this one.
    number: int

    @property
    def is_outdated(self) -> bool:
        slot = self.slot
        return (slot.workflow, slot.needs, slot.losses) != (self.workflow, self.needs, self.losses)


class Loader:
    def __init__(
        self, cache: Cache, environment: Environment, decide: Callable[[Slot], None]
    ) -> None:
        """`decide` is called for each slot that can go on."""
        self.begun = 0
        self._cache = cache
        self._environment = environment
        self._decide = decide

    async def load(self, slots: list[Slot], run: Runner) -> None:
        if not (asked := self.begin(slots)):
            return
        try:
            plan = plans.load([(each.slot.key, each.needs) for each in asked])
            workflows, runs, receipts, types = await run(plan)
        except Exception as error:
            if len(asked) > 1 and not isinstance(error, Unavailable):  # Find the unreadable one.
                for slot, *_ in asked:
                    await self.load([slot], run)
                return
            refusal = refusal_for(error, "load_failed")
            if isinstance(error, UNREADABLE):
                self._refuse_damaged(asked[0])
                return
            for slot, *_ in asked:
                self.refuse(slot, refusal)
            return
        for each in asked:
            slot, workflow, needs, *_ = each
            if not (workflow and needs):
                self.end(each, workflows[slot.key])
            elif not each.is_outdated:
                for name in needs.receipts:
                    workflow.recall_receipt(name, receipts.get((slot.key, name)))
                if needs.run_id:
                    workflow.older_runs.setdefault(needs.run_id, runs.get((slot.key, needs.run_id)))
                if needs.attribute_types:
                    workflow.recall_attribute_types(types[slot.key[0]])
                slot.needs = None
                self._decide(slot)

    def begin(self, slots: list[Slot]) -> list[Asked]:
        """With `end`, for a load that rides on a commit."""
        self.begun += 1
        asked = [
            Asked(slot, slot.workflow, slot.needs, slot.losses, self.begun)
            for slot in slots
            if slot.undecided and (slot.needs or (not slot.workflow and slot.committing is None))
        ]
        for slot, workflow, *_ in asked:
            if workflow is None:  # What is about to be read needs no confirming for a wait.
                slot.confirmed_in = self._cache.alarms
        return asked

    def end(self, asked: Asked, loaded: store.Loaded) -> None:
        if asked.is_outdated:
            return
        slot = asked.slot
        if slot.undecided:
            self.install(slot, slot.undecided[0].namespace, loaded)
            slot.read_in = asked.number
        self._decide(slot)

    def install(self, slot: Slot, namespace: Namespace, loaded: store.Loaded) -> None:
        slot.workflow = Workflow(
            self._environment, namespace, slot.key[1], loaded.run, loaded.items
        )
        slot.version, slot.sizes = loaded.version, loaded.sizes
        if loaded.tail:
            slot.workflow.recall_tail(loaded.tail)

    def refuse(self, slot: Slot, error: ServiceError) -> None:
        while slot.undecided:
            slot.undecided.popleft().answer(error)
        slot.needs, slot.conflicts = None, 0
        self._decide(slot)

    def _refuse_damaged(self, asked: Asked) -> None:
        slot, needs = asked.slot, asked.needs
        which = f"run {needs.run_id}" if needs and needs.run_id else "the current run"
        refusal = Damaged(
            f"{which} of workflow {slot.key[1]!r} is damaged, as a row of it cannot be read:"
            " restore a backup, or delete the run"
        )
        if not needs:
            self.refuse(slot, refusal)
        elif not asked.is_outdated:  # The workflow has loaded, and only the first wants that row.
            slot.undecided.popleft().answer(refusal)
            slot.needs = None
            self._decide(slot)


def refusal_for(error: Exception, event: str) -> ServiceError:
    if isinstance(error, Unavailable):
        return error
    log.error(event, exc_info=error)
    return ServiceError("internal error; the server's log has the cause")
