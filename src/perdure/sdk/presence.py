"""What a worker tells the engine about itself: its build, its slots, and that it is alive."""

import asyncio
import logging
import os
import socket
from collections.abc import Callable
from typing import Literal, NamedTuple

from temporalio.api.deployment.v1 import WorkerDeploymentOptions
from temporalio.api.enums.v1 import VersioningBehavior, WorkerStatus, WorkerVersioningMode
from temporalio.api.worker.v1 import WorkerHeartbeat
from temporalio.api.workflowservice import v1 as rpc

from perdure.api.contracts import SDK_NAME
from perdure.api.errors import InvalidArgument, ServiceError
from perdure.api.release import VERSION
from perdure.core import versions
from perdure.sdk.activity_tasks import REPORT_S
from perdure.sdk.connection import Connection
from perdure.sdk.errors import DefinitionError
from perdure.sdk.options import choice, text

log = logging.getLogger("perdure.worker")

Versioning = Literal["pinned", "auto_upgrade"]

# The first report waits a little, so as not to hold up a new worker's first tasks.
FIRST_REPORT_S, NEXT_REPORT_S = 0.5, 60.0
_BEHAVIORS = {
    "pinned": VersioningBehavior.VERSIONING_BEHAVIOR_PINNED,
    "auto_upgrade": VersioningBehavior.VERSIONING_BEHAVIOR_AUTO_UPGRADE,
}


class Release(NamedTuple):
    build_id: str
    deployment: str | None
    versioning: Versioning | None

    def check(self) -> Release:
        if self.deployment is None:
            if self.versioning is not None:
                raise DefinitionError("versioning applies only to a worker with a deployment")
            return self
        try:  # The engine would refuse each poll, which a worker can only log.
            versions.checked(text("deployment", self.deployment), text("build_id", self.build_id))
        except InvalidArgument as error:
            raise DefinitionError(str(error)) from None
        choice("versioning", self.versioning or "pinned", _BEHAVIORS)
        return self

    @property
    def options(self) -> WorkerDeploymentOptions | None:
        if self.deployment is None:
            return None
        return WorkerDeploymentOptions(
            deployment_name=self.deployment,
            build_id=self.build_id,
            worker_versioning_mode=WorkerVersioningMode.WORKER_VERSIONING_MODE_VERSIONED,
        )

    def stamp(self, completion: rpc.RespondWorkflowTaskCompletedRequest) -> None:
        if (options := self.options) is not None:
            completion.deployment_options.CopyFrom(options)
            completion.versioning_behavior = _BEHAVIORS[self.versioning or "pinned"]
        elif self.build_id:
            completion.worker_version_stamp.build_id = self.build_id


async def report(
    connection: Connection,
    key: str,
    queue: str,
    release: Release,
    slots: Callable[[], WorkerHeartbeat],
) -> None:
    """Keep the worker on the engine's list, until cancelled."""
    request = rpc.RecordWorkerHeartbeatRequest(
        namespace=connection.namespace, identity=connection.identity
    )
    heartbeat = request.worker_heartbeat.add(
        worker_instance_key=key,
        worker_identity=connection.identity,
        task_queue=queue,
        sdk_name=SDK_NAME,
        sdk_version=VERSION,
        status=WorkerStatus.WORKER_STATUS_RUNNING,
    )
    heartbeat.start_time.GetCurrentTime()
    await asyncio.sleep(FIRST_REPORT_S)
    heartbeat.host_info.host_name = socket.gethostname()
    heartbeat.host_info.process_id = str(os.getpid())
    heartbeat.deployment_version.deployment_name = release.deployment or ""
    heartbeat.deployment_version.build_id = release.build_id
    while True:
        heartbeat.heartbeat_time.GetCurrentTime()
        now = slots()
        heartbeat.workflow_task_slots_info.CopyFrom(now.workflow_task_slots_info)
        heartbeat.activity_task_slots_info.CopyFrom(now.activity_task_slots_info)
        try:
            await connection.service.call(
                request, rpc.RecordWorkerHeartbeatResponse, timeout_s=REPORT_S
            )
        except ServiceError as error:
            log.debug("the engine did not hear that this worker is alive: %s", error)
        await asyncio.sleep(NEXT_REPORT_S)
