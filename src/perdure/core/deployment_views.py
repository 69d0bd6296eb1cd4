"""Deployments and their versions, as the protocol describes them."""

from collections.abc import Collection
from typing import NamedTuple

from google.protobuf.timestamp_pb2 import Timestamp
from temporalio.api.deployment.v1 import (
    RoutingConfig,
    VersionMetadata,
    WorkerDeploymentInfo,
    WorkerDeploymentVersionInfo,
)
from temporalio.api.taskqueue.v1 import TaskQueueVersioningInfo
from temporalio.api.workflowservice.v1 import ListWorkerDeploymentsResponse

from perdure.api import enums
from perdure.core import versions
from perdure.core.deployments import DRAINAGE_GRACE
from perdure.core.records import QueueKind
from perdure.core.routing import Build, Deployment, Route, version_of
from perdure.core.time import MILLISECOND, Instant, put

# The other processes on a database look for changes more often than this.
SPREADS_IN = 500 * MILLISECOND

QUEUE_TYPES = {
    QueueKind.WORKFLOW: enums.TASK_QUEUE_TYPE_WORKFLOW,
    QueueKind.ACTIVITY: enums.TASK_QUEUE_TYPE_ACTIVITY,
    QueueKind.NEXUS: enums.TASK_QUEUE_TYPE_NEXUS,
}

VersionSummary = WorkerDeploymentInfo.WorkerDeploymentVersionSummary


class View(NamedTuple):
    deployment: Deployment
    # The versions to which open runs are pinned.
    in_use: Collection[str]
    now: Instant

    def is_draining(self, build_id: str) -> bool:
        deactivated_at = self.deployment.builds[build_id].deactivated_at
        return deactivated_at > 0 and (
            self.now < deactivated_at + DRAINAGE_GRACE
            or version_of(self.deployment.name, build_id) in self.in_use
        )


def describe(view: View, info: WorkerDeploymentInfo) -> None:
    deployment = view.deployment
    info.name = deployment.name
    info.last_modifier_identity = deployment.modifier
    info.manager_identity = deployment.manager
    changed_at = max(
        deployment.current_changed_at,
        deployment.ramping_changed_at,
        deployment.percentage_changed_at,
    )
    info.routing_config_update_state = (
        enums.ROUTING_CONFIG_UPDATE_STATE_IN_PROGRESS
        if view.now < changed_at + SPREADS_IN
        else enums.ROUTING_CONFIG_UPDATE_STATE_COMPLETED
    )
    put(info.create_time, deployment.created_at)
    _describe_routing(deployment, info.routing_config)
    for build_id in reversed(deployment.builds):
        _summarise_version(view, build_id, info.version_summaries.add())


def summarise(view: View, summary: ListWorkerDeploymentsResponse.WorkerDeploymentSummary) -> None:
    deployment = view.deployment
    summary.name = deployment.name
    put(summary.create_time, deployment.created_at)
    _describe_routing(deployment, summary.routing_config)
    for build_id, described in (
        (next(reversed(deployment.builds), ""), summary.latest_version_summary),
        (deployment.current, summary.current_version_summary),
        (deployment.ramping, summary.ramping_version_summary),
    ):
        if build_id:
            _summarise_version(view, build_id, described)


def describe_version(view: View, build_id: str, info: WorkerDeploymentVersionInfo) -> None:
    deployment = view.deployment
    build = deployment.builds[build_id]
    _describe_standing(view, build_id, info)
    info.deployment_name = deployment.name
    info.last_modifier_identity = build.modifier
    _put_time(info.routing_changed_time, build.routing_changed_at)
    if build_id == deployment.ramping:
        info.ramp_percentage = deployment.percentage
    for kind, name in build.queues:
        info.task_queue_infos.add(name=name, type=QUEUE_TYPES[kind])
    describe_metadata(build, info.metadata)


def describe_metadata(build: Build, metadata: VersionMetadata) -> None:
    for key, payload in build.metadata.items():
        metadata.entries[key].MergeFromString(payload)


def describe_route(route: Route, info: TaskQueueVersioningInfo) -> None:
    _describe_targets(route.current, route.ramping, route.percentage, info)
    _put_time(info.update_time, route.changed_at)


def ramping_version(deployment: Deployment) -> str | None:
    has_ramp = deployment.ramping or deployment.percentage
    return version_of(deployment.name, deployment.ramping) if has_ramp else None


def _describe_routing(deployment: Deployment, config: RoutingConfig) -> None:
    current = version_of(deployment.name, deployment.current)
    _describe_targets(current, ramping_version(deployment), deployment.percentage, config)
    config.revision_number = deployment.revision
    _put_time(config.current_version_changed_time, deployment.current_changed_at)
    _put_time(config.ramping_version_changed_time, deployment.ramping_changed_at)
    _put_time(config.ramping_version_percentage_changed_time, deployment.percentage_changed_at)


def _describe_targets(
    current: str,
    ramping: str | None,
    percentage: float,
    info: RoutingConfig | TaskQueueVersioningInfo,
) -> None:
    info.current_version = versions.legacy(current)
    versions.put(info.current_deployment_version, current)
    if ramping is not None:
        info.ramping_version = versions.legacy(ramping)
        info.ramping_version_percentage = percentage
        versions.put(info.ramping_deployment_version, ramping)


def _summarise_version(view: View, build_id: str, summary: VersionSummary) -> None:
    _describe_standing(view, build_id, summary)
    summary.drainage_status = summary.drainage_info.status
    _put_time(summary.routing_update_time, view.deployment.builds[build_id].routing_changed_at)


def _describe_standing(
    view: View, build_id: str, info: VersionSummary | WorkerDeploymentVersionInfo
) -> None:
    deployment = view.deployment
    build, version = deployment.builds[build_id], version_of(deployment.name, build_id)
    info.version = versions.legacy(version)
    versions.put(info.deployment_version, version)
    put(info.create_time, build.created_at)
    _put_time(info.first_activation_time, build.activated_at)
    _put_time(info.last_current_time, build.last_current_at)
    _put_time(info.last_deactivation_time, build.deactivated_at)
    if build_id == deployment.current:
        info.status = enums.WORKER_DEPLOYMENT_VERSION_STATUS_CURRENT
        put(info.current_since_time, deployment.current_changed_at)
    elif build_id == deployment.ramping:
        info.status = enums.WORKER_DEPLOYMENT_VERSION_STATUS_RAMPING
        put(info.ramping_since_time, deployment.ramping_changed_at)
    elif not build.deactivated_at:
        info.status = enums.WORKER_DEPLOYMENT_VERSION_STATUS_INACTIVE
    elif view.is_draining(build_id):
        info.status = enums.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINING
        info.drainage_info.status = enums.VERSION_DRAINAGE_STATUS_DRAINING
        put(info.drainage_info.last_changed_time, build.deactivated_at)
        put(info.drainage_info.last_checked_time, view.now)
    else:
        info.status = enums.WORKER_DEPLOYMENT_VERSION_STATUS_DRAINED
        info.drainage_info.status = enums.VERSION_DRAINAGE_STATUS_DRAINED
        put(info.drainage_info.last_checked_time, view.now)


def _put_time(field: Timestamp, instant: Instant) -> None:
    if instant:
        put(field, instant)
