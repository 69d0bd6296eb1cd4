"""The namespaces, all held in memory and read again whenever one is not found."""

from collections.abc import Callable, Iterable

import msgspec
from temporalio.api.errordetails.v1 import NamespaceAlreadyExistsFailure, NamespaceNotFoundFailure

from perdure.api.errors import AlreadyExists, FailedPrecondition, NotFound
from perdure.core.fields import check_id
from perdure.core.records import Namespace
from perdure.store import namespaces as store
from perdure.store.database import Database

DEFAULT = "default"


class Namespaces:
    def __init__(self, database: Database) -> None:
        self._database = database
        self._by_name: dict[str, Namespace] = {}
        self._by_id: dict[int, Namespace] = {}
        self.on_change: list[Callable[[], None]] = []

    @property
    def known(self) -> Iterable[Namespace]:
        """As last read, deleted ones included."""
        return self._by_id.values()

    async def named(self, name: str) -> Namespace:
        return self._by_name.get(name) or await self.look_up(name)

    async def look_up(self, name: str, uuid: str = "") -> Namespace:
        """Like `named`, but as the database has it now, and by name or else by UUID."""
        wanted = check_id("namespace", name or uuid)
        usable = [namespace for namespace in await self.refresh() if not namespace.deleted_at]
        for namespace in usable:
            if wanted == (namespace.name if name else namespace.uuid):
                return namespace
        message = f"Namespace {wanted} is not found."
        for namespace in usable:
            if namespace.name.casefold() == wanted.strip().casefold():
                message += f" Did you mean {namespace.name!r}?"
        raise NotFound(message, NamespaceNotFoundFailure(namespace=wanted))

    async def by_id(self, namespace_id: int) -> Namespace:
        if namespace_id not in self._by_id:
            await self.refresh()
        if namespace := self._by_id.get(namespace_id):
            return namespace
        raise NotFound("the task's namespace is not found")

    async def refresh(self) -> list[Namespace]:
        found = await self._database.read(store.load_all())
        # Merged, so that a slow read cannot hide a namespace that a later one has seen.
        self._by_id |= {namespace.id: namespace for namespace in found}
        self._by_name = {each.name: each for each in self.known if not each.deleted_at}
        return found

    async def change(
        self, namespace: Namespace, rule: Callable[[Namespace], Namespace]
    ) -> Namespace:
        changed = await self._database.write(store.update(namespace.id, rule))
        for callback in self.on_change:
            callback()
        await self.refresh()
        return changed

    async def register(self, namespace: Namespace) -> None:
        """Add a namespace under the next free ID."""
        while True:
            existing = await self.refresh()
            if namespace.name in self._by_name:
                raise AlreadyExists("Namespace already exists.", NamespaceAlreadyExistsFailure())
            if any(each.name == namespace.name and each.deleted_at for each in existing):
                # A process that still knew the old one would put the new one's work in it.
                raise FailedPrecondition(
                    f"the namespace {namespace.name!r} is being deleted; try again in 30 seconds"
                )
            namespace = msgspec.structs.replace(
                namespace, id=existing[-1].id + 1 if existing else 1
            )
            if await self._database.write(store.insert(namespace)):
                return
