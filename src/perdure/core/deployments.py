"""The rules of a worker deployment: its versions, and which of them are current and ramping.

Each takes the stored deployment, or None, and returns what is to be stored instead.
"""

from collections.abc import Collection
from typing import NamedTuple

from temporalio.api.workflowservice import v1 as api

from perdure.api.errors import (
    AlreadyExists,
    FailedPrecondition,
    InvalidArgument,
    NotFound,
    ResourceExhausted,
)
from perdure.core import limits
from perdure.core.records import Queue, QueueKind
from perdure.core.routing import Build, Deployment, version_of
from perdure.core.time import Instant

# From this many versions on, each new one replaces the oldest that nothing needs any more.
KEPT_VERSIONS = 100
MOST_VERSIONS = 1000
QUEUES_PER_VERSION = 1000
METADATA_BYTES = 64 * 1024
# A workflow task that was handed out before its version was replaced may yet pin a run to it.
DRAINAGE_GRACE = limits.LONGEST_TASK_TIMEOUT

SetVersion = (
    api.SetWorkerDeploymentCurrentVersionRequest | api.SetWorkerDeploymentRampingVersionRequest
)


class Edit(NamedTuple):
    """Which deployment is being changed, when and by whom."""

    namespace_id: int
    name: str
    identity: str
    now: Instant
    # The next conflict token.
    token: int


def found(deployment: Deployment | None, name: str) -> Deployment:
    if deployment is None:
        raise NotFound(f"no Worker Deployment is named {name!r}; has a worker of it polled yet?")
    return deployment


def build_of(deployment: Deployment, build_id: str) -> Build:
    if build_id not in deployment.builds:
        raise NotFound(f"build ID {build_id!r} not found in Worker Deployment {deployment.name!r}")
    return deployment.builds[build_id]


def token_of(deployment: Deployment) -> bytes:
    return deployment.token.to_bytes(8, signed=True)


def is_active(deployment: Deployment, build_id: str) -> bool:
    return build_id in (deployment.current, deployment.ramping)


def create(deployment: Deployment | None, edit: Edit, request_id: str) -> Deployment:
    if deployment is None:
        deployment = _new(edit)
        deployment.request_id = request_id
    elif not request_id or request_id != deployment.request_id:
        raise AlreadyExists(f"the Worker Deployment {edit.name!r} already exists")
    return deployment


def register(deployment: Deployment | None, edit: Edit, build_id: str, queue: Queue) -> Deployment:
    """A worker of this version has polled the queue."""
    deployment = deployment or _new(edit)
    queues = _add_build(deployment, build_id, edit.now).queues
    if (queue.kind, queue.name) not in queues:
        if len(queues) >= QUEUES_PER_VERSION:
            raise ResourceExhausted(f"a version can have {QUEUES_PER_VERSION} task queues at most")
        queues.append((queue.kind, queue.name))
    return deployment


def set_current(
    deployment: Deployment | None,
    edit: Edit,
    request: SetVersion,
    build_id: str,
    busy: Collection[tuple[QueueKind, str]],
) -> Deployment:
    """`busy` are the current version's queues that have had tasks lately."""
    if deployment and (deployment.current, deployment.modifier) == (build_id, edit.identity):
        return deployment  # Perhaps a retry, whose token is the one from before.
    deployment = _admit(deployment, edit, request, build_id, busy)
    before = (deployment.current, deployment.ramping)
    if deployment.current != build_id:
        deployment.current, deployment.current_changed_at = build_id, edit.now
    if deployment.ramping == build_id:
        _ramp(deployment, "", 0.0, edit.now)
    return _rerouted(deployment, edit, before)


def set_ramping(
    deployment: Deployment | None,
    edit: Edit,
    request: api.SetWorkerDeploymentRampingVersionRequest,
    build_id: str,
    busy: Collection[tuple[QueueKind, str]],
) -> Deployment:
    """Without a build ID, ramp to the unversioned workers. That at 0% is no ramp at all."""
    percentage = request.percentage
    if not 0 <= percentage <= 100:
        raise InvalidArgument("percentage must be between 0 and 100")
    if deployment:
        asked = (build_id, percentage, edit.identity)
        if (deployment.ramping, deployment.percentage, deployment.modifier) == asked:
            return deployment
        if build_id == deployment.ramping:
            busy = ()
    deployment = _admit(deployment, edit, request, build_id, busy)
    if build_id == deployment.current and (build_id or percentage):
        version = version_of(deployment.name, build_id) or "unversioned"
        raise FailedPrecondition(f"the ramping version {version!r} is already current")
    before = (deployment.current, deployment.ramping)
    _ramp(deployment, build_id, percentage, edit.now)
    return _rerouted(deployment, edit, before)


def set_manager(
    deployment: Deployment | None, edit: Edit, request: api.SetWorkerDeploymentManagerRequest
) -> Deployment:
    """The manager guards against mistakes, not against people: anyone may replace it."""
    if request.WhichOneof("new_manager_identity") is None:
        raise InvalidArgument("set either manager_identity or self")
    deployment = found(deployment, edit.name)
    manager = edit.identity if request.self else request.manager_identity
    if (deployment.manager, deployment.modifier) != (manager, edit.identity):
        _check_token(deployment, request.conflict_token)
        deployment.manager, deployment.modifier = manager, edit.identity
        deployment.token = edit.token
    return deployment


def update_metadata(
    deployment: Deployment | None,
    edit: Edit,
    build_id: str,
    request: api.UpdateWorkerDeploymentVersionMetadataRequest,
) -> Deployment:
    deployment = found(deployment, edit.name)
    build = build_of(deployment, build_id)
    for key, payload in request.upsert_entries.items():
        build.metadata[key] = payload.SerializeToString()
    for key in request.remove_entries:
        build.metadata.pop(key, None)
    size = sum(len(key.encode()) + len(value) for key, value in build.metadata.items())
    if size > METADATA_BYTES:
        raise InvalidArgument(f"the metadata would be {size} bytes; the limit is {METADATA_BYTES}")
    build.modifier = edit.identity
    return deployment


def check_removable(deployment: Deployment, build_id: str) -> None:
    if is_active(deployment, build_id):
        version = version_of(deployment.name, build_id)
        raise FailedPrecondition(f"version {version!r} is current or ramping, so cannot be deleted")


def delete_version(deployment: Deployment | None, build_id: str) -> Deployment | None:
    if deployment:
        check_removable(deployment, build_id)
        deployment.builds.pop(build_id, None)
    return deployment


def delete(deployment: Deployment | None) -> None:
    if deployment and deployment.builds:
        raise FailedPrecondition(
            f"the Worker Deployment {deployment.name!r} has versions; delete those first"
        )


def check_manager(deployment: Deployment, identity: str) -> None:
    if deployment.manager and deployment.manager != identity:
        raise FailedPrecondition(
            f"the ManagerIdentity of {deployment.name!r} is {deployment.manager!r}, not"
            f" {identity!r}; change or remove it first"
        )


def _new(edit: Edit) -> Deployment:
    return Deployment(edit.namespace_id, edit.name, edit.now, edit.token)


def _add_build(deployment: Deployment, build_id: str, now: Instant) -> Build:
    if build_id not in deployment.builds and len(deployment.builds) >= MOST_VERSIONS:
        raise ResourceExhausted(f"a deployment can have {MOST_VERSIONS} versions at most")
    return deployment.builds.setdefault(build_id, Build(now))


def _check_token(deployment: Deployment, token: bytes) -> None:
    if token and token != token_of(deployment):
        raise FailedPrecondition("conflict token mismatch: the deployment has changed meanwhile")


def _admit(
    deployment: Deployment | None,
    edit: Edit,
    request: SetVersion,
    build_id: str,
    busy: Collection[tuple[QueueKind, str]],
) -> Deployment:
    """The guards on sending tasks to a version."""
    if request.allow_no_pollers:
        deployment = deployment or _new(edit)
    deployment = found(deployment, edit.name)
    _check_token(deployment, request.conflict_token)
    check_manager(deployment, edit.identity)
    if not build_id:
        return deployment
    if request.allow_no_pollers:
        _add_build(deployment, build_id, edit.now)
    queues = build_of(deployment, build_id).queues
    missing = sorted({name for kind, name in busy if (kind, name) not in queues})
    if missing and not request.ignore_missing_task_queues:
        raise FailedPrecondition(
            f"version {version_of(deployment.name, build_id)!r} is missing active task queues of"
            f" the current version ({', '.join(missing)}), which would become unversioned"
        )
    return deployment


def _ramp(deployment: Deployment, build_id: str, percentage: float, now: Instant) -> None:
    if build_id != deployment.ramping:
        deployment.ramping, deployment.ramping_changed_at = build_id, now
    if percentage != deployment.percentage:
        deployment.percentage, deployment.percentage_changed_at = percentage, now


def _rerouted(deployment: Deployment, edit: Edit, active_before: tuple[str, str]) -> Deployment:
    for build_id in {*active_before, deployment.current, deployment.ramping} - {""}:
        build = deployment.builds[build_id]
        build.routing_changed_at = edit.now
        build.activated_at = build.activated_at or edit.now
        build.deactivated_at = 0 if is_active(deployment, build_id) else edit.now
        if build_id == deployment.current:
            build.last_current_at = deployment.current_changed_at
    deployment.revision += 1
    deployment.modifier, deployment.token = edit.identity, edit.token
    return deployment
