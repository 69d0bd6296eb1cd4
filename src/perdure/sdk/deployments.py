"""`client.deployments`: which build of a deployment's workers gets new work."""

from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Literal, cast

from temporalio.api.deployment.v1 import WorkerDeploymentInfo
from temporalio.api.enums.v1 import WorkerDeploymentVersionStatus
from temporalio.api.workflow.v1 import VersioningOverride
from temporalio.api.workflowservice import v1 as rpc

from perdure.sdk.connection import Connection
from perdure.sdk.options import number, text

BuildStatus = Literal["inactive", "current", "ramping", "draining", "drained"]


@dataclass(frozen=True)
class Build:
    id: str
    status: BuildStatus
    """The workers of a build that is "draining" are still needed."""
    created_at: datetime


@dataclass(frozen=True)
class DeploymentDescription:
    name: str
    current: str | None
    ramping: str | None
    ramp_percent: float
    builds: tuple[Build, ...]
    """Newest first."""


class Deployments:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection

    async def names(self) -> list[str]:
        request = rpc.ListWorkerDeploymentsRequest(namespace=self._connection.namespace)
        pages = self._connection.pages(request, rpc.ListWorkerDeploymentsResponse)
        return [each.name async for page in pages for each in page.worker_deployments]

    async def describe(self, name: str) -> DeploymentDescription:
        request = rpc.DescribeWorkerDeploymentRequest(
            namespace=self._connection.namespace, deployment_name=text("name", name)
        )
        reply = await self._connection.call(request, rpc.DescribeWorkerDeploymentResponse)
        info = reply.worker_deployment_info
        routing = info.routing_config
        return DeploymentDescription(
            name=info.name,
            current=routing.current_deployment_version.build_id or None,
            ramping=routing.ramping_deployment_version.build_id or None,
            ramp_percent=round(routing.ramping_version_percentage, 4),
            builds=tuple(map(_build, info.version_summaries)),
        )

    async def set_current(self, name: str, build_id: str | None, *, force: bool = False) -> None:
        """Send new and auto-upgrading runs to this build, or with None to unversioned workers.

        Without `force`, its workers must have polled every busy queue of the current build.
        """
        request = rpc.SetWorkerDeploymentCurrentVersionRequest()
        self._address(request, name, build_id, force)
        await self._connection.call(request, rpc.SetWorkerDeploymentCurrentVersionResponse)

    async def set_ramping(
        self, name: str, build_id: str | None, percent: float, *, force: bool = False
    ) -> None:
        """Send a share of them to this build instead. `None` at 0 percent ends the ramp."""
        request = rpc.SetWorkerDeploymentRampingVersionRequest(
            percentage=number("percent", percent)
        )
        self._address(request, name, build_id, force)
        await self._connection.call(request, rpc.SetWorkerDeploymentRampingVersionResponse)

    async def delete_build(self, name: str, build_id: str) -> None:
        """Forget a build that has no workers, and that no run needs any more."""
        request = rpc.DeleteWorkerDeploymentVersionRequest(
            namespace=self._connection.namespace, identity=self._connection.identity
        )
        request.deployment_version.deployment_name = text("name", name)
        request.deployment_version.build_id = text("build_id", build_id)
        await self._connection.call(request, rpc.DeleteWorkerDeploymentVersionResponse)

    async def delete(self, name: str) -> None:
        """Forget a deployment that has no builds left."""
        request = rpc.DeleteWorkerDeploymentRequest(
            namespace=self._connection.namespace, deployment_name=text("name", name)
        )
        await self._connection.call(request, rpc.DeleteWorkerDeploymentResponse)

    async def pin(self, name: str, build_id: str, *, workflow_id: str) -> None:
        """Move one running workflow to this build, and keep it there until `unpin`."""
        override = VersioningOverride()
        override.pinned.behavior = VersioningOverride.PINNED_OVERRIDE_BEHAVIOR_PINNED
        override.pinned.version.deployment_name = text("name", name)
        override.pinned.version.build_id = text("build_id", build_id)
        await self._override(workflow_id, override)

    async def unpin(self, *, workflow_id: str) -> None:
        """Undo `pin`. The run is again as the last worker to run it asked."""
        await self._override(workflow_id, None)

    async def _override(self, workflow_id: str, override: VersioningOverride | None) -> None:
        request = rpc.UpdateWorkflowExecutionOptionsRequest(
            namespace=self._connection.namespace, identity=self._connection.identity
        )
        request.workflow_execution.workflow_id = text("workflow_id", workflow_id)
        request.update_mask.paths.append("versioning_override")
        request.workflow_execution_options.SetInParent()
        if override is not None:
            request.workflow_execution_options.versioning_override.CopyFrom(override)
        await self._connection.call(request, rpc.UpdateWorkflowExecutionOptionsResponse)

    def _address(
        self,
        request: rpc.SetWorkerDeploymentCurrentVersionRequest
        | rpc.SetWorkerDeploymentRampingVersionRequest,
        name: str,
        build_id: str | None,
        force: bool,
    ) -> None:
        request.namespace, request.identity = self._connection.namespace, self._connection.identity
        request.deployment_name = text("name", name)
        if build_id is not None:
            request.build_id = text("build_id", build_id)
        request.allow_no_pollers = request.ignore_missing_task_queues = force


def _build(summary: WorkerDeploymentInfo.WorkerDeploymentVersionSummary) -> Build:
    status = WorkerDeploymentVersionStatus.Name(summary.status).rpartition("_")[2].lower()
    return Build(
        summary.deployment_version.build_id,
        cast(BuildStatus, status),
        summary.create_time.ToDatetime(UTC),
    )
