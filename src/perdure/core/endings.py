"""How a run ends, and what follows it: a retry, a cron tick, its continuation, or nothing."""

from temporalio.api.command.v1 import Command
from temporalio.api.common.v1 import Payloads
from temporalio.api.enums.v1 import RetryState
from temporalio.api.failure.v1 import Failure
from temporalio.api.history.v1 import HistoryEvent
from temporalio.api.workflowservice.v1 import TerminateWorkflowExecutionRequest

from perdure.api import enums
from perdure.core import (
    cron,
    fields,
    letters,
    queries,
    retries,
    runs,
    updates,
    versioning,
    workflow_tasks,
)
from perdure.core.commands import Apply, BadCommand, Completion
from perdure.core.marks import OF_ENDING
from perdure.core.records import (
    TO_SCHEDULE,
    Activity,
    Buffered,
    Child,
    ChildClosed,
    FirstTaskDelay,
    ParentClosed,
    RunTimeout,
    ScheduledRunClosed,
    Timer,
    WorkflowTask,
)
from perdure.core.time import put
from perdure.core.workflow import Workflow

ENDS_WITH_THE_RUN = (WorkflowTask, Activity, Timer, Child, FirstTaskDelay, RunTimeout)


def plan_complete(completion: Completion, command: Command) -> Apply:
    asked = command.complete_workflow_execution_command_attributes
    fields.check_size("the workflow's result", asked.result)
    _plan_close(completion)

    def apply() -> None:
        workflow = completion.workflow
        event = completion.record(enums.EVENT_TYPE_WORKFLOW_EXECUTION_COMPLETED, command)
        completed = event.workflow_execution_completed_event_attributes
        completed.workflow_task_completed_event_id = completion.event_id
        fields.copy_fields(asked, completed, "result")
        if successor := _next_tick(workflow):
            started = successor.workflow_execution_started_event_attributes
            started.ClearField("continued_failure")
            started.last_completion_result.CopyFrom(asked.result)
            completed.new_execution_run_id = _run_id_of(successor)
        _close(workflow, enums.WORKFLOW_EXECUTION_STATUS_COMPLETED, event, successor)

    return apply


def plan_fail(completion: Completion, command: Command) -> Apply:
    asked = command.fail_workflow_execution_command_attributes
    if not asked.HasField("failure"):
        raise BadCommand(
            enums.WORKFLOW_TASK_FAILED_CAUSE_BAD_FAIL_WORKFLOW_EXECUTION_ATTRIBUTES,
            "failure is not set",
        )
    fields.cut_causes(asked.failure)
    fields.check_size("the workflow's failure", asked.failure)
    _plan_close(completion)

    def apply() -> None:
        workflow = completion.workflow
        event = completion.record(enums.EVENT_TYPE_WORKFLOW_EXECUTION_FAILED, command)
        failed = event.workflow_execution_failed_event_attributes
        failed.workflow_task_completed_event_id = completion.event_id
        failed.failure.CopyFrom(asked.failure)
        failed.retry_state, successor = _after_failure(workflow, asked.failure)
        failed.new_execution_run_id = _run_id_of(successor)
        _close(workflow, enums.WORKFLOW_EXECUTION_STATUS_FAILED, event, successor)

    return apply


def plan_cancel(completion: Completion, command: Command) -> Apply:
    asked = command.cancel_workflow_execution_command_attributes
    fields.check_size("the cancellation's details", asked.details)
    _plan_close(completion)

    def apply() -> None:
        event = completion.record(enums.EVENT_TYPE_WORKFLOW_EXECUTION_CANCELED, command)
        canceled = event.workflow_execution_canceled_event_attributes
        canceled.workflow_task_completed_event_id = completion.event_id
        fields.copy_fields(asked, canceled, "details")
        _close(completion.workflow, enums.WORKFLOW_EXECUTION_STATUS_CANCELED, event)

    return apply


def plan_continue(completion: Completion, command: Command) -> Apply:
    workflow, run = completion.workflow, completion.workflow.run
    asked = command.continue_as_new_workflow_execution_command_attributes
    successor = runs.draft(workflow, asked, run.execution_timeout, like=run)
    backoff = fields.check_span("backoff_start_interval", asked.backoff_start_interval)
    fields.check_enum(asked, "initial_versioning_behavior")
    fields.cut_causes(asked.failure)
    _plan_close(completion)

    def apply() -> None:
        started = successor.workflow_execution_started_event_attributes
        started.initiator = asked.initiator or enums.CONTINUE_AS_NEW_INITIATOR_WORKFLOW
        fields.copy_fields(asked, started, "last_completion_result")
        fields.copy_fields(command, successor, "user_metadata")
        if asked.HasField("failure"):
            started.continued_failure.CopyFrom(asked.failure)
        if backoff:
            put(started.first_workflow_task_backoff, backoff)
        if run.priority:
            started.priority.MergeFromString(run.priority)
        if run.parent:
            runs.name_lineage(workflow, successor, run.parent, run.root)
        versioning.hand_to_continuation(workflow, started, asked)
        _link(workflow, successor)

        event = completion.record(enums.EVENT_TYPE_WORKFLOW_EXECUTION_CONTINUED_AS_NEW, command)
        continued = event.workflow_execution_continued_as_new_event_attributes
        continued.workflow_task_completed_event_id = completion.event_id
        continued.new_execution_run_id = _run_id_of(successor)
        continued.initiator = asked.initiator
        continued.initial_versioning_behavior = asked.initial_versioning_behavior
        if asked.HasField("backoff_start_interval"):
            put(continued.backoff_start_interval, backoff)
        fields.copy_fields(
            started,
            continued,
            *("workflow_type", "task_queue", "input", "header", "memo", "search_attributes"),
            *("workflow_run_timeout", "workflow_task_timeout", "last_completion_result"),
        )
        _close(workflow, enums.WORKFLOW_EXECUTION_STATUS_CONTINUED_AS_NEW, event, successor)

    return apply


def terminate_asked(workflow: Workflow, request: TerminateWorkflowExecutionRequest) -> None:
    fields.check_size("the termination's details", request.details)
    fields.check_length("identity", request.identity)
    first_run_id = request.first_execution_run_id
    workflow.open_run("" if first_run_id else request.workflow_execution.run_id, first_run_id)
    details = request.details if request.HasField("details") else None
    terminate(workflow, request.reason, request.identity, details).links.extend(request.links)


def terminate(
    workflow: Workflow,
    reason: str,
    identity: str,
    details: Payloads | None = None,
    *,
    superseded: bool = False,
) -> HistoryEvent:
    """A run that is `superseded` by a reset leaves its parent and its callers to the new run."""
    _interrupt(workflow)
    event = workflow.append(enums.EVENT_TYPE_WORKFLOW_EXECUTION_TERMINATED)
    terminated = event.workflow_execution_terminated_event_attributes
    terminated.reason = reason
    terminated.identity = identity
    if details is not None:
        terminated.details.CopyFrom(details)
    _close(workflow, enums.WORKFLOW_EXECUTION_STATUS_TERMINATED, event, superseded=superseded)
    return event


def time_out(workflow: Workflow) -> None:
    _interrupt(workflow)
    event = workflow.append(enums.EVENT_TYPE_WORKFLOW_EXECUTION_TIMED_OUT)
    timed_out = event.workflow_execution_timed_out_event_attributes
    timed_out.retry_state, successor = enums.RETRY_STATE_TIMEOUT, None
    if not 0 < workflow.run.execution_expires_at <= workflow.now:
        failure = Failure(message="workflow timeout", source="Server")
        failure.timeout_failure_info.timeout_type = enums.TIMEOUT_TYPE_START_TO_CLOSE
        timed_out.retry_state, successor = _after_failure(workflow, failure)
        timed_out.new_execution_run_id = _run_id_of(successor)
    _close(workflow, enums.WORKFLOW_EXECUTION_STATUS_TIMED_OUT, event, successor)


def _plan_close(completion: Completion) -> None:
    if completion.workflow.all(Buffered):  # The workflow must see these before it may end.
        raise BadCommand(enums.WORKFLOW_TASK_FAILED_CAUSE_UNHANDLED_COMMAND, "")
    completion.closes = True


def _interrupt(workflow: Workflow) -> None:
    if workflow.task and workflow.task.started_id:
        workflow_tasks.abort(workflow, workflow.task)


def _after_failure(
    workflow: Workflow, failure: Failure
) -> tuple[RetryState.ValueType, HistoryEvent | None]:
    run = workflow.run
    state, successor = enums.RETRY_STATE_RETRY_POLICY_NOT_SET, None
    event = HistoryEvent.FromString(run.details.start)
    started = event.workflow_execution_started_event_attributes
    if started.HasField("retry_policy"):
        state, delay = retries.next_attempt(
            started.retry_policy, run.attempt, failure, workflow.now, run.execution_expires_at
        )
        if state == enums.RETRY_STATE_IN_PROGRESS:
            started.initiator = enums.CONTINUE_AS_NEW_INITIATOR_RETRY
            started.attempt = run.attempt + 1
            put(started.first_workflow_task_backoff, delay)
            versioning.hand_to_repeat(workflow, started, retry=True)
            successor = _link(workflow, event)
    if successor := successor or _next_tick(workflow):
        successor.workflow_execution_started_event_attributes.continued_failure.CopyFrom(failure)
    return state, successor


def _next_tick(workflow: Workflow) -> HistoryEvent | None:
    run = workflow.run
    if not run.details.start:
        return None
    event = HistoryEvent.FromString(run.details.start)
    started = event.workflow_execution_started_event_attributes
    if not started.cron_schedule:
        return None
    started.initiator = enums.CONTINUE_AS_NEW_INITIATOR_CRON_SCHEDULE
    started.attempt = 1
    tick = cron.next_tick(started.cron_schedule, run.executes_at, workflow.now)
    put(started.first_workflow_task_backoff, tick - workflow.now)
    versioning.hand_to_repeat(workflow, started, retry=False)
    return _link(workflow, event)


def _link(workflow: Workflow, successor: HistoryEvent) -> HistoryEvent:
    """Make a drafted first event the next of the current run's chain."""
    run = workflow.run
    started = successor.workflow_execution_started_event_attributes
    started.original_execution_run_id = workflow.environment.new_run_id(workflow.now)
    started.continued_execution_run_id = run.run_id
    started.first_execution_run_id = run.first_run_id
    started.eager_execution_accepted = False
    if run.execution_expires_at:
        put(started.workflow_execution_expiration_time, run.execution_expires_at)
    return successor


def _run_id_of(successor: HistoryEvent | None) -> str:
    if successor is None:
        return ""
    return successor.workflow_execution_started_event_attributes.original_execution_run_id


def _close(
    workflow: Workflow,
    status: int,
    event: HistoryEvent,
    successor: HistoryEvent | None = None,
    *,
    superseded: bool = False,
) -> None:
    run, continues = workflow.run, superseded or successor is not None
    run.status, run.closed_at = status, workflow.now
    workflow.changes.marks.append((OF_ENDING[status], run.queue, 0))
    run.sticky_queue, run.sticky_timeout, run.closing = "", 0, False
    for item in [item for item in workflow.items.values() if isinstance(item, ENDS_WITH_THE_RUN)]:
        workflow.remove(item)
        if type(item) is Child and item.close_policy != enums.PARENT_CLOSE_POLICY_ABANDON:
            notice = ParentClosed(
                item.close_policy, target=item.workflow_id, run_id=run.run_id, event_id=item.id
            )
            letters.post(workflow, notice)
    if run.parent and not continues:
        report = ChildClosed(
            run.parent,
            run.first_run_id,
            event.SerializeToString(),
            target=run.parent.workflow_id,
            run_id=run.run_id,
            event_id=event.event_id,
        )
        letters.post(workflow, report)
    if run.origin and not continues:
        outcome = ScheduledRunClosed(
            run.origin,
            run.first_run_id,
            status,
            event.SerializeToString(),
            target=TO_SCHEDULE,
            run_id=run.run_id,
            event_id=event.event_id,
        )
        letters.post(workflow, outcome)
    updates.end_with_run(workflow, continues=continues)
    if successor:
        runs.begin(workflow, successor, _run_id_of(successor))
        workflow_tasks.wake(workflow)
    queries.end_with_run(workflow, run)
