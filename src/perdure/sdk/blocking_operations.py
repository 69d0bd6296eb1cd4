"""Batches, namespaces and pending activities for code that has no event loop."""

from typing import TYPE_CHECKING, Any, Literal, Unpack

from perdure.sdk.batches import BatchOptions, BatchProgress
from perdure.sdk.messages import Signal
from perdure.sdk.namespaces import NamespaceDescription, NamespaceOptions
from perdure.sdk.repairs import ActivityChanges, PendingActivities

if TYPE_CHECKING:
    from perdure.sdk.blocking import BlockingClient


class BlockingBatches:
    def __init__(self, client: "BlockingClient") -> None:
        self._call = client.call

    def cancel(self, query: str, *, reason: str, **options: Unpack[BatchOptions]) -> str:
        return self._call(lambda c: c.batches.cancel(query, reason=reason, **options))

    def terminate(self, query: str, *, reason: str, **options: Unpack[BatchOptions]) -> str:
        return self._call(lambda c: c.batches.terminate(query, reason=reason, **options))

    def delete(self, query: str, *, reason: str, **options: Unpack[BatchOptions]) -> str:
        return self._call(lambda c: c.batches.delete(query, reason=reason, **options))

    def signal(
        self,
        query: str,
        signal: Signal[Any] | str,
        value: object = None,
        *,
        reason: str,
        **options: Unpack[BatchOptions],
    ) -> str:
        return self._call(
            lambda c: c.batches.signal(query, signal, value, reason=reason, **options)
        )

    def reset(
        self,
        query: str,
        *,
        to: Literal["first", "last"],
        reason: str,
        reapply: bool = True,
        **options: Unpack[BatchOptions],
    ) -> str:
        return self._call(
            lambda c: c.batches.reset(query, to=to, reason=reason, reapply=reapply, **options)
        )

    def progress(self, id: str) -> BatchProgress:
        return self._call(lambda c: c.batches.progress(id))

    def wait(self, id: str) -> BatchProgress:
        return self._call(lambda c: c.batches.wait(id))

    def stop(self, id: str, *, reason: str) -> None:
        self._call(lambda c: c.batches.stop(id, reason=reason))


class BlockingNamespaces:
    def __init__(self, client: "BlockingClient") -> None:
        self._call = client.call

    def register(self, name: str, **options: Unpack[NamespaceOptions]) -> None:
        self._call(lambda c: c.namespaces.register(name, **options))

    def update(self, name: str, **options: Unpack[NamespaceOptions]) -> None:
        self._call(lambda c: c.namespaces.update(name, **options))

    def list(self) -> list[NamespaceDescription]:
        return self._call(lambda c: c.namespaces.list())


class BlockingActivities:
    def __init__(self, client: "BlockingClient", activities: PendingActivities) -> None:
        self._call = client.call
        self._activities = activities

    def pause(self, reason: str = "") -> None:
        self._call(lambda _: self._activities.pause(reason))

    def unpause(self) -> None:
        self._call(lambda _: self._activities.unpause())

    def reset(self, *, keep_progress: bool = True) -> None:
        self._call(lambda _: self._activities.reset(keep_progress=keep_progress))

    def change(self, **changes: Unpack[ActivityChanges]) -> None:
        self._call(lambda _: self._activities.change(**changes))
