"""A worker completes a workflow task: its commands apply together, or the task fails."""

from collections.abc import Callable

from temporalio.api.command.v1 import Command
from temporalio.api.enums.v1 import CommandType, WorkflowTaskFailedCause
from temporalio.api.taskqueue.v1 import StickyExecutionAttributes
from temporalio.api.workflowservice.v1 import (
    RespondWorkflowTaskCompletedRequest,
    RespondWorkflowTaskCompletedResponse,
    RespondWorkflowTaskFailedRequest,
)

from perdure.api import enums
from perdure.api.errors import InvalidArgument, Unimplemented
from perdure.core import (
    activity_commands,
    children,
    contracts,
    endings,
    externals,
    fields,
    history,
    leases,
    limits,
    properties,
    queries,
    retries,
    timers,
    updates,
    versioning,
    workflow_tasks,
)
from perdure.core.commands import Apply, BadCommand, Completion
from perdure.core.leases import Grant, Holder
from perdure.core.records import NO_VERSIONING, Buffered, Query, Update, WorkflowTask
from perdure.core.time import SECOND, Nanos, nanos
from perdure.core.tokens import Token
from perdure.core.workflow import Workflow

DEFAULT_STICKY_TIMEOUT = 5 * SECOND

type Planner = Callable[[Completion, Command], Apply]

# Each command's planner, and the cause that history gives when the planner refuses it.
PLANNERS: dict[int, tuple[Planner, WorkflowTaskFailedCause.ValueType]] = {
    enums.COMMAND_TYPE_SCHEDULE_ACTIVITY_TASK: (
        activity_commands.plan_schedule,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_SCHEDULE_ACTIVITY_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_REQUEST_CANCEL_ACTIVITY_TASK: (
        activity_commands.plan_cancel,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_REQUEST_CANCEL_ACTIVITY_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_START_TIMER: (
        timers.plan_start,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_START_TIMER_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_CANCEL_TIMER: (
        timers.plan_cancel,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_CANCEL_TIMER_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_COMPLETE_WORKFLOW_EXECUTION: (
        endings.plan_complete,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_COMPLETE_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_FAIL_WORKFLOW_EXECUTION: (
        endings.plan_fail,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_CANCEL_WORKFLOW_EXECUTION: (
        endings.plan_cancel,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_CANCEL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_CONTINUE_AS_NEW_WORKFLOW_EXECUTION: (
        endings.plan_continue,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_CONTINUE_AS_NEW_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_START_CHILD_WORKFLOW_EXECUTION: (
        children.plan_start,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_START_CHILD_EXECUTION_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_SIGNAL_EXTERNAL_WORKFLOW_EXECUTION: (
        externals.plan_signal,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_SIGNAL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION: (
        externals.plan_cancel,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_REQUEST_CANCEL_EXTERNAL_WORKFLOW_EXECUTION_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_RECORD_MARKER: (
        properties.plan_marker,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_RECORD_MARKER_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_MODIFY_WORKFLOW_PROPERTIES: (
        properties.plan_memo,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_MODIFY_WORKFLOW_PROPERTIES_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_UPSERT_WORKFLOW_SEARCH_ATTRIBUTES: (
        properties.plan_search_attributes,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_SEARCH_ATTRIBUTES,
    ),
    enums.COMMAND_TYPE_PROTOCOL_MESSAGE: (
        updates.plan_command,
        enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_UPDATE_WORKFLOW_EXECUTION_MESSAGE,
    ),
}


def complete(
    workflow: Workflow, token: Token, request: RespondWorkflowTaskCompletedRequest, holder: Holder
) -> tuple[RespondWorkflowTaskCompletedResponse, list[Grant]] | InvalidArgument:
    task = workflow_tasks.held_by(workflow, token)
    run = workflow.run
    sticky = ("", 0)
    if request.HasField("sticky_attributes"):
        sticky = _read_sticky(request.sticky_attributes.SerializeToString())
    if request.versioning_behavior:
        versioning.check_report(request, holder.version)
    completion = Completion(workflow, request, run.details, task.started_id + 1)
    try:
        steps = _plan(completion)
    except BadCommand as refusal:
        return _refuse(workflow, task, refusal, holder.identity)

    reply = RespondWorkflowTaskCompletedResponse()
    if _comes_to_nothing(workflow, task, request):
        reply.reset_history_event_id = run.seen_event_id
    else:
        _record_completed(workflow, task, request, holder)
    run.sticky_queue, run.sticky_timeout = sticky
    workflow.touch_run()
    completion.buffered = workflow.take_buffer()
    workflow.remove(task)
    if request.query_results or not run.has_contract:
        contracts.take_declaration(workflow, request)
    if workflow.all(Query):
        for name, result in request.query_results.items():
            if name in workflow.all(Query):
                queries.answer(workflow, name, result)
    for apply in steps:
        apply()
    if completion.closes:
        return reply, []
    if completion.unfired:
        completion.buffered = [
            event
            for event in completion.buffered
            if event.timer_fired_event_attributes.timer_id not in completion.unfired
        ]
    if completion.buffered:
        workflow_tasks.flush(workflow, completion.buffered)
    workflow.seal()
    if reason := history.excess(workflow):
        endings.terminate(workflow, reason, "history-service")
        return InvalidArgument(reason)
    return reply, _carry_on(completion, task, holder, reply)


def fail(workflow: Workflow, token: Token, request: RespondWorkflowTaskFailedRequest) -> None:
    task = workflow_tasks.held_by(workflow, token)
    fields.cut_causes(request.failure)
    failure = request.failure if request.HasField("failure") else None
    if failure and failure.ByteSize() > limits.PAYLOAD_BYTES:
        failure = retries.server_failure(f"Failure exceeds size limit: {failure.message[:1000]}")
    workflow_tasks.fail(workflow, task, request.cause, failure, request.identity)


@fields.remembered
def _read_sticky(data: bytes) -> tuple[str, Nanos]:
    sticky = StickyExecutionAttributes.FromString(data)
    queue = fields.check_id("sticky queue", sticky.worker_task_queue.name, required=False)
    timeout = nanos(sticky.schedule_to_start_timeout)
    return queue, timeout if timeout > 0 else DEFAULT_STICKY_TIMEOUT


def _plan(completion: Completion) -> list[Apply]:
    request = completion.request
    steps: list[Apply] = []
    if request.messages:
        completion.messages = {message.id: message for message in request.messages}
    completion.command_event_id = completion.event_id
    cause = enums.WORKFLOW_TASK_FAILED_CAUSE_UNSPECIFIED
    try:
        for command in request.commands:
            if command.command_type not in PLANNERS:
                raise Unimplemented(f"Perdure does not support {_name(command.command_type)}")
            planner, cause = PLANNERS[command.command_type]
            if completion.closes:
                raise InvalidArgument("no command may follow the one that closes the workflow")
            completion.command_event_id += 1
            steps.append(planner(completion, command))
        cause = enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_UPDATE_WORKFLOW_EXECUTION_MESSAGE
        # Messages that no command names, such as rejections, go last but before any close.
        for message in completion.messages.values():
            steps.insert(len(steps) - completion.closes, updates.plan_message(completion, message))
    except BadCommand:
        raise
    except InvalidArgument as error:
        raise BadCommand(cause, str(error)) from None
    except Unimplemented as error:
        raise BadCommand(enums.WORKFLOW_TASK_FAILED_CAUSE_FEATURE_DISABLED, str(error)) from None
    return steps


def _name(command_type: CommandType.ValueType) -> str:
    known = command_type in CommandType.values()
    return CommandType.Name(command_type) if known else f"the command type {command_type}"


def _refuse(
    workflow: Workflow, task: WorkflowTask, refusal: BadCommand, identity: str
) -> InvalidArgument:
    # SDKs match the cause's name in this form, and "UnhandledCommand" exactly.
    name = WorkflowTaskFailedCause.Name(refusal.cause).removeprefix("WORKFLOW_TASK_FAILED_CAUSE_")
    message = ": ".join(filter(None, (name.title().replace("_", ""), str(refusal))))
    failure = retries.server_failure(message, retryable=True)
    workflow_tasks.fail(workflow, task, refusal.cause, failure, identity)
    return InvalidArgument(message)


def _comes_to_nothing(
    workflow: Workflow, task: WorkflowTask, request: RespondWorkflowTaskCompletedRequest
) -> bool:
    """Whether the task only rejected updates, and its worker is able to forget it."""
    return (
        task.transient
        and task.attempt == 1
        and not (request.commands or request.force_create_new_workflow_task)
        and not workflow.all(Buffered)
        and all(updates.is_rejection(message) for message in request.messages)
        and (
            request.capabilities.discard_speculative_workflow_task_with_events
            or task.scheduled_id == workflow.run.seen_event_id + 2
        )
    )


def _record_completed(
    workflow: Workflow,
    task: WorkflowTask,
    request: RespondWorkflowTaskCompletedRequest,
    holder: Holder,
) -> None:
    run = workflow.run
    workflow_tasks.write_unwritten(workflow, task)
    workflow.seal()
    workflow.forget_tail()  # The worker has seen all of it.
    run.seen_event_id = task.started_id
    run.closing = False
    if run.task_failures:
        workflow_tasks.forget_failures(workflow)
    event = workflow.append(enums.EVENT_TYPE_WORKFLOW_TASK_COMPLETED)
    completed = event.workflow_task_completed_event_attributes
    completed.scheduled_event_id = task.scheduled_id
    completed.started_event_id = task.started_id
    completed.identity = request.identity
    if checksum := request.binary_checksum:
        completed.binary_checksum = completed.worker_version.build_id = checksum
    fields.copy_fields(request, completed, "sdk_metadata", "metering_metadata")
    if request.HasField("worker_version_stamp"):
        completed.worker_version.CopyFrom(request.worker_version_stamp)
    elif request.HasField("deployment_options"):
        completed.worker_version.build_id = request.deployment_options.build_id
    if request.versioning_behavior or run.versioning is not NO_VERSIONING:
        versioning.record_report(workflow, completed, request.versioning_behavior, holder.version)


def _carry_on(
    completion: Completion,
    ended: WorkflowTask,
    holder: Holder,
    reply: RespondWorkflowTaskCompletedResponse,
) -> list[Grant]:
    """Schedule what the run needs next, and hand this worker whatever it asked to keep."""
    workflow, request = completion.workflow, completion.request
    grants = [
        leases.lease_activity(workflow, activity, holder, reply.activity_tasks.add())
        for activity in completion.eager
        if leases.may_take_eagerly(workflow, activity, holder)
    ]
    forced = request.force_create_new_workflow_task
    if workflow.all(Update) and not forced:
        updates.reject_ignored(workflow, ended)
    if forced or completion.buffered:
        task = workflow_tasks.schedule(workflow)
    elif workflow.all(Update) and updates.undecided(workflow):
        task = workflow_tasks.schedule(workflow, transient=True)
    else:
        queries.release_waiting(workflow)
        return grants
    # A forced task waits for local activities, which an upgrade would only make run again.
    # It only carries on the lease that has just ended, so no gate stops it either.
    if (
        request.return_new_workflow_task
        and ((forced and not workflow.run.pin) or leases.is_meant_for(workflow, task, holder))
        and (forced or leases.needs_no_permit(workflow, task, holder))
    ):
        task.sticky = True  # Whatever its queue, this worker has just seen the earlier events.
        grants.append(leases.lease_workflow_task(workflow, task, holder, reply.workflow_task))
    return grants
