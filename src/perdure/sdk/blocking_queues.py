"""`client.queues` and `client.deployments` for code that has no event loop."""

from collections.abc import Mapping
from typing import TYPE_CHECKING

from perdure.sdk.deployments import DeploymentDescription
from perdure.sdk.queues import QueueDescription, WorkerSummary

if TYPE_CHECKING:
    from perdure.sdk.blocking import BlockingClient


class BlockingQueues:
    def __init__(self, client: "BlockingClient") -> None:
        self._call = client.call

    def describe(self, name: str) -> QueueDescription:
        return self._call(lambda c: c.queues.describe(name))

    def limit_rate(self, name: str, per_second: float | None) -> None:
        self._call(lambda c: c.queues.limit_rate(name, per_second))

    def limit_key_rate(self, name: str, per_second: float | None) -> None:
        self._call(lambda c: c.queues.limit_key_rate(name, per_second))

    def set_weights(self, name: str, weights: Mapping[str, float | None]) -> None:
        self._call(lambda c: c.queues.set_weights(name, weights))

    def workers(self, filter: str = "") -> list[WorkerSummary]:
        return self._call(lambda c: c.queues.workers(filter))


class BlockingDeployments:
    def __init__(self, client: "BlockingClient") -> None:
        self._call = client.call

    def names(self) -> list[str]:
        return self._call(lambda c: c.deployments.names())

    def describe(self, name: str) -> DeploymentDescription:
        return self._call(lambda c: c.deployments.describe(name))

    def set_current(self, name: str, build_id: str | None, *, force: bool = False) -> None:
        self._call(lambda c: c.deployments.set_current(name, build_id, force=force))

    def set_ramping(
        self, name: str, build_id: str | None, percent: float, *, force: bool = False
    ) -> None:
        self._call(lambda c: c.deployments.set_ramping(name, build_id, percent, force=force))

    def delete_build(self, name: str, build_id: str) -> None:
        self._call(lambda c: c.deployments.delete_build(name, build_id))

    def delete(self, name: str) -> None:
        self._call(lambda c: c.deployments.delete(name))

    def pin(self, name: str, build_id: str, *, workflow_id: str) -> None:
        self._call(lambda c: c.deployments.pin(name, build_id, workflow_id=workflow_id))

    def unpin(self, *, workflow_id: str) -> None:
        self._call(lambda c: c.deployments.unpin(workflow_id=workflow_id))
