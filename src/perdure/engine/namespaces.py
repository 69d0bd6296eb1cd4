"""The namespaces, all held in memory and read again whenever one is not found."""

import msgspec
from temporalio.api.errordetails.v1 import NamespaceAlreadyExistsFailure, NamespaceNotFoundFailure

from perdure.api.errors import AlreadyExists, NotFound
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

    async def named(self, name: str) -> Namespace:
        if name not in self._by_name:
            check_id("namespace", name)
            await self.refresh()
        if namespace := self._by_name.get(name):
            return namespace
        raise NotFound(f"Namespace {name} is not found.", NamespaceNotFoundFailure(namespace=name))

    async def by_id(self, namespace_id: int) -> Namespace:
        if namespace_id not in self._by_id:
            await self.refresh()
        if namespace := self._by_id.get(namespace_id):
            return namespace
        raise NotFound("the task's namespace is not found")

    async def refresh(self) -> list[Namespace]:
        found = await self._database.read(store.load_all())
        # Merged, so that a slow read cannot hide a namespace that a later one has seen.
        self._by_name |= {namespace.name: namespace for namespace in found}
        self._by_id |= {namespace.id: namespace for namespace in found}
        return found

    async def register(self, namespace: Namespace) -> None:
        """Add a namespace under the next free ID."""
        while True:
            existing = await self.refresh()
            if namespace.name in self._by_name:
                raise AlreadyExists("Namespace already exists.", NamespaceAlreadyExistsFailure())
            namespace = msgspec.structs.replace(
                namespace, id=existing[-1].id + 1 if existing else 1
            )
            if await self._database.write(store.insert(namespace)):
                return
