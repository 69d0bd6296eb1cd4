"""This process's copy of the deployments and queue settings, and the way to change them.

Matching looks at the catalog's revision whenever it looks for other processes' tasks, so a change
made elsewhere is noticed as soon as a task written elsewhere would be.
"""

import asyncio
import copy
from collections.abc import Callable

from msgspec.structs import replace

from perdure.core.gates import OPEN, Gate
from perdure.core.queue_settings import limits_of
from perdure.core.records import Queue
from perdure.core.routing import Deployment, QueueSettings, Routing
from perdure.store import catalog as store
from perdure.store.database import Database, Plan


class Catalog:
    def __init__(self, database: Database) -> None:
        self._database = database
        self.revision = 0
        self.routing = Routing()
        # By namespace and name. Do not change them.
        self.deployments: dict[tuple[int, str], Deployment] = {}
        self.settings: dict[Queue, QueueSettings] = {}
        self.on_change: list[Callable[[], None]] = []
        # Only for the changes that this process makes.
        self.on_write: list[Callable[[], None]] = []
        self.registering = asyncio.Lock()

    async def refresh(self) -> None:
        known = self.revision
        found = await self._database.read(store.load_if_changed(known))
        # A slow read must not undo a later one. But a restored database may go back.
        if found is None or (self.revision != known and found.revision <= self.revision):
            return
        self.revision, self.settings = found.revision, found.settings
        self.deployments = {(d.namespace_id, d.name): d for d in found.deployments}
        limits = {queue: limits_of(settings) for queue, settings in found.settings.items()}
        gates = {queue: each.gate for queue, each in found.settings.items() if each.gate != OPEN}
        self.routing = Routing(found.deployments, limits, gates)
        for callback in self.on_change:
            callback()

    async def change_deployment[Changed: Deployment | None](
        self, namespace_id: int, name: str, rule: Callable[[Deployment | None], Changed]
    ) -> tuple[Deployment | None, Changed]:
        """Store what a pure rule makes of a deployment, and return it as it was and as it is."""

        def plan() -> Plan[tuple[Deployment | None, Changed]]:
            yield from store.begin_change()
            before = yield from store.load_deployment(namespace_id, name)
            after = rule(copy.deepcopy(before))
            yield from store.save_deployment(namespace_id, name, after)
            return before, after

        return await self._write(plan())

    async def change_settings(
        self, queue: Queue, rule: Callable[[QueueSettings], QueueSettings]
    ) -> QueueSettings:
        def plan() -> Plan[QueueSettings]:
            yield from store.begin_change()
            changed = rule((yield from store.load_settings(queue)))
            yield from store.save_settings(queue, changed)
            return changed

        return await self._write(plan())

    async def change_gates(self, scopes: list[Queue], rule: Callable[[Gate], Gate]) -> None:
        """All of them change, or none."""

        def plan() -> Plan[None]:
            yield from store.begin_change()
            for scope in scopes:
                settings = yield from store.load_settings(scope)
                yield from store.save_settings(scope, replace(settings, gate=rule(settings.gate)))

        await self._write(plan())

    async def _write[T](self, plan: Plan[T]) -> T:
        outcome = await self._database.write(plan)
        for callback in self.on_write:
            callback()
        await self.refresh()
        return outcome
