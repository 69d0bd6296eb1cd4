"""Versioned workers, and the calls that steer them, operated by hand."""

from copy import copy
from dataclasses import dataclass
from datetime import timedelta

from tests.workflows.wire import Wire

DEPLOYMENT = "shop"
# Long enough for a task that is wrongly on offer to be taken.
GLANCE = timedelta(milliseconds=80)
POLLS = {"workflow": "PollWorkflowTaskQueue", "activity": "PollActivityTaskQueue"}


@dataclass
class Build:
    """A worker. Without an ID it is unversioned."""

    wire: Wire
    id: str = ""
    behavior: str = "PINNED"
    deployment: str = DEPLOYMENT

    @property
    def options(self):
        if not self.id:
            return None
        return {
            "deployment_name": self.deployment,
            "build_id": self.id,
            "worker_versioning_mode": "WORKER_VERSIONING_MODE_VERSIONED",
        }

    @property
    def version(self):
        return {"deployment_name": self.deployment, "build_id": self.id}

    @property
    def override(self):
        return {"pinned": {"behavior": "PINNED_OVERRIDE_BEHAVIOR_PINNED", "version": self.version}}

    async def join(self, *kinds):
        for kind in kinds or POLLS:
            await self.ask(kind, timedelta(0))
        return self

    async def ask(self, kind="workflow", timeout=GLANCE, **fields):
        """Poll briefly, and return the task if one came."""
        fields = {
            "task_queue": {"name": self.wire.queue},
            "deployment_options": self.options,
            "worker_instance_key": f"worker-{self.id}",
            **fields,
        }
        task = await self.wire.call(POLLS[kind], timeout=timeout, **fields)
        return task if task.task_token else None

    async def take(self, kind="workflow", **fields):
        task = await self.ask(kind, timedelta(seconds=30), **fields)
        assert task, f"no {kind} task came"
        return task

    async def respond(self, task, *commands, **fields):
        if self.id:
            fields["versioning_behavior"] = f"VERSIONING_BEHAVIOR_{self.behavior}"
        return await self.wire.respond(task, *commands, deployment_options=self.options, **fields)

    async def step(self, *commands, **fields):
        task = await self.take()
        await self.respond(task, *commands, **fields)
        return task

    async def stop(self):
        await self.wire.call("ShutdownWorker", worker_instance_key=f"worker-{self.id}")

    async def make_current(self, **fields):
        return await self._set("SetWorkerDeploymentCurrentVersion", **fields)

    async def ramp(self, percentage, **fields):
        return await self._set("SetWorkerDeploymentRampingVersion", percentage=percentage, **fields)

    async def describe(self, **fields):
        return await self.wire.call(
            "DescribeWorkerDeploymentVersion", deployment_version=self.version, **fields
        )

    async def delete(self, **fields):
        await self.wire.call(
            "DeleteWorkerDeploymentVersion", deployment_version=self.version, **fields
        )

    async def _set(self, method, **fields):
        return await self.wire.call(
            method, deployment_name=self.deployment, build_id=self.id, **fields
        )


async def two_builds(wire, behavior="PINNED"):
    """Both have polled, and the first is current."""
    old, new = await Build(wire, "1", behavior).join(), await Build(wire, "2", behavior).join()
    await old.make_current()
    return old, new


def on_queue(wire, queue):
    other = copy(wire)
    other.queue = queue
    return other


async def describe_queue(wire, kind="ACTIVITY", **fields):
    return await wire.call(
        "DescribeTaskQueue",
        task_queue={"name": wire.queue},
        task_queue_type=f"TASK_QUEUE_TYPE_{kind}",
        report_stats=True,
        report_config=True,
        **fields,
    )


async def configure(wire, kind="ACTIVITY", **fields):
    return await wire.call(
        "UpdateTaskQueueConfig",
        task_queue=wire.queue,
        task_queue_type=f"TASK_QUEUE_TYPE_{kind}",
        **fields,
    )


async def set_options(run, *paths, **options):
    return await run.wire.call(
        "UpdateWorkflowExecutionOptions",
        workflow_execution=run.execution,
        workflow_execution_options=options,
        update_mask={"paths": paths},
    )
