"""A client changes the options of an open run: its versioning override, or its priority."""

from temporalio.api.common.v1 import Priority
from temporalio.api.workflow.v1 import WorkflowExecutionOptions
from temporalio.api.workflowservice.v1 import UpdateWorkflowExecutionOptionsRequest

from perdure.api import enums
from perdure.api.errors import FailedPrecondition, InvalidArgument, Unimplemented
from perdure.core import activities, fields, history, versioning, workflow_tasks
from perdure.core.ranks import rank_of
from perdure.core.records import Activity, Override, Queue, QueueKind, Rank, Run, WorkflowTask
from perdure.core.routing import Routing
from perdure.core.workflow import Workflow


def update(
    workflow: Workflow, request: UpdateWorkflowExecutionOptionsRequest
) -> WorkflowExecutionOptions:
    run = workflow.open_run(request.workflow_execution.run_id)
    override, priority = read(workflow, run, request)
    moves, ranks = override != run.versioning.override, priority.SerializeToString() != run.priority
    if moves or ranks:
        history.check_room(workflow)
        event = workflow.arrive(enums.EVENT_TYPE_WORKFLOW_EXECUTION_OPTIONS_UPDATED)
        event.worker_may_ignore = True
        updated = event.workflow_execution_options_updated_event_attributes
        updated.identity = request.identity
        if moves:
            updated.unset_versioning_override = override is None
            versioning.put_override(updated.versioning_override, override)
            versioning.set_override(workflow, override)
            workflow_tasks.unstick(workflow)
        if ranks:
            updated.priority.CopyFrom(priority)
            _set_priority(workflow, priority.SerializeToString())

    options = WorkflowExecutionOptions(priority=priority if run.priority else None)
    versioning.put_override(options.versioning_override, override)
    return options


def read(
    workflow: Workflow, run: Run, request: UpdateWorkflowExecutionOptionsRequest
) -> tuple[Override | None, Priority]:
    """Check the request, and return the options that it would leave the run with."""
    asked = request.workflow_execution_options
    override, priority = run.versioning.override, Priority.FromString(run.priority)
    for path in request.update_mask.paths:
        match path.split("."):
            case ["versioning_override", *_]:
                override = versioning.read_override(asked.versioning_override, run)
                queue = Queue(workflow.namespace.id, QueueKind.WORKFLOW, run.queue)
                check_target(workflow.environment.routing(), queue, override)
            case ["priority"]:
                priority.CopyFrom(asked.priority)
            case ["priority", "priority_key" | "fairness_key" | "fairness_weight" as name]:
                setattr(priority, name, getattr(asked.priority, name))
            case ["time_skipping_config", *_]:
                raise Unimplemented("Perdure does not support time_skipping_config")
            case _:
                raise InvalidArgument(f"update_mask names {path!r}, which is not an option")
    fields.check_priority(priority)
    fields.check_length("identity", request.identity)
    return override, priority


def check_target(routing: Routing, queue: Queue, override: Override | None) -> None:
    """A mistyped version would leave the run waiting for workers that never come."""
    if override and override.version and override.version not in routing.route(queue).members:
        raise FailedPrecondition(
            f"Pinned version {override.version!r} is not present in task queue {queue.name!r}:"
            " no worker of that version has polled it for workflow tasks"
        )


def _set_priority(workflow: Workflow, priority: bytes) -> None:
    workflow.run.priority = priority
    workflow.touch_run()
    if workflow.task:
        _move(workflow, workflow.task, rank_of(priority))
    for activity in workflow.all(Activity).values():
        own = activities.definition_of(activity).priority.SerializeToString()
        _move(workflow, activity, rank_of(priority + own))


def _move(workflow: Workflow, task: WorkflowTask | Activity, rank: Rank) -> None:
    if task.rank != rank:
        task.rank = rank
        workflow.touch(task)
        if task.ready_at:
            workflow.make_ready(task)
